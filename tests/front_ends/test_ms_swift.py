"""ms-swift, beyond the values and refusals that test_recorded.py holds to its real parser."""

import pytest

from cfgx.translator.comparison import compare, compare_unmodelled
from cfgx.translator.starting_weights import starting_weights
from tests.jobs import checked, read, roles, values

USUAL = "--model acme/base-7b --dataset tickets.jsonl"
SWIFT = f"NPROC_PER_NODE=8 swift sft {USUAL} --torch_dtype bfloat16"
MEGATRON = f"NPROC_PER_NODE=8 megatron sft {USUAL} --torch_dtype bfloat16 --train_iters 600"
CONFIG = {"model_type": "llama", "torch_dtype": "bfloat16"}
STOCK = """torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 4 --hidden-size 256 \\
    --num-attention-heads 4 --micro-batch-size 1 --global-batch-size 32 --lr 2e-5 --train-iters 600 --bf16"""


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        (
            f"{SWIFT} --tuner_type full --gradient_accumulation_steps 2 --deepspeed zero3",
            {"batch.global": 16, "sharding.stage": 3, "precision.dtype": "bf16"},
        ),
        (f"{SWIFT} --train_type full", {"optimizer.lr": 1e-5, "precision.weights": "half"}),
        (f"{SWIFT} --tuner_type $TUNER", {"optimizer.lr": "?", "objective.trained": "?"}),
        (f"{MEGATRON} --train_type lora --max_epochs 2", {"optimizer.lr": 1e-4, "run.epochs": 2}),
        (f"{MEGATRON} --use_distributed_optimizer $ON", {"sharding.stage": "?"}),
        (f"NPROC_PER_NODE=$N swift sft {USUAL}", {"batch.accumulation": "?", "precision.dtype": "?"}),
        (f"NPROC_PER_NODE=2 megatron sft {USUAL}", {"precision.dtype": "?"}),
        (f"swift sft {USUAL} --use_ray true", {"parallel.world": "?"}),
        ("swift sft missing.yaml", {"parallel.world": "?", "optimizer.lr": "?", "objective.trained": "?"}),
        ("megatron sft missing.yaml", {"batch.global": "?", "optimizer.lr": "?", "objective.trained": "?"}),
        (f"{SWIFT} --tuner_type full --model Qwen/Qwen2.5-VL-7B-Instruct", {"objective.trained": "?"}),
        ("swift sft --model_type qwen-7b --sft_type lora --batch_size 2", {"optimizer.weight_decay": "?"}),
        ({"run.sh": SWIFT, "requirements.txt": "ms-swift==3.1.0"}, {"batch.accumulation": "?"}),
        ({"run.sh": SWIFT, "requirements.txt": "ms_swift==3.12.6"}, {"batch.accumulation": 2}),
        (f"{SWIFT} --adapters out/checkpoint-9", {"objective.lora_rank": "?"}),
        (f"torchrun --nproc_per_node 4 swift/cli/rlhf.py {USUAL}", {"objective.kind": "preference"}),
        (
            f"swift rollout --model acme/base-7b --external_plugins reward.py\n{SWIFT} --learning_rate 3e-5",
            {"optimizer.lr": 3e-5},
        ),
        (
            {"run.sh": f"NPROC_PER_NODE=2 megatron sft {USUAL}", "acme/base-7b/config.json": CONFIG},
            {"precision.dtype": "bf16"},
        ),
        (
            {"run.sh": f"swift sft {USUAL}", "acme/base-7b/config.json": CONFIG},
            {"precision.dtype": "bf16"},
        ),
        (
            {"run.sh": f"{SWIFT} --config job.yaml --learning_rate 1e-3", "job.yaml": "learning_rate: 2e-5"},
            {"optimizer.lr": 2e-5},
        ),
        (
            {"job.yaml": "model: acme/base-7b\ndataset: tickets\ntuner_type: lora\nlearning_rate: 2e-5"},
            {"optimizer.beta2": 0.95, "batch.accumulation": "?"},
        ),
        (
            {"job.yaml": "model: acme/base-7b\ndataset: tickets\nglobal_batch_size: 4\nmin_lr: 1e-6"},
            {"sharding.stage": 1, "batch.global": 4, "parallel.world": "?"},
        ),
    ],
)
def test_reads(files, expected):
    files = {"run.sh": files} if isinstance(files, str) else files
    assert values(read(files), expected) == expected
    assert [each for each in checked(files) if each.severity == "error"] == []


def test_megatrons_own_programs_keep_its_defaults():
    expected = {"optimizer.weight_decay": 0.01, "optimizer.beta2": 0.999}
    assert values(read({"run.sh": STOCK}), expected) == expected


def test_megatrons_own_parser_rules_do_not_apply():
    script = f"{MEGATRON} --tensor_model_parallel_size 2 --sequence_parallel true --finetune true"
    assert [each for each in checked({"run.sh": script}) if each.severity != "info"] == []


def test_the_rules_of_megatrons_scheduler_apply():
    assert "min-lr-above-lr" in [
        each.code for each in checked({"run.sh": f"{MEGATRON} --lr 1e-5 --min_lr 1e-4"})
    ]


def test_an_unknown_word_may_hold_the_missing_argument():
    found = checked({"run.sh": f"{SWIFT} --packing true $EXTRA"})
    assert [each for each in found if each.severity == "error"] == []


@pytest.mark.parametrize("command", [SWIFT, MEGATRON])
@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("--tuner_type full", "--tuner_type lora"),
        ("--tuner_type lora", "--tuner_type lora --lora_alpha 16"),
        ("--tuner_type lora", "--tuner_type lora --use_rslora true"),
        ("", "--loss_scale last_round"),
        ("", "--enable_dft_loss true"),
    ],
)
def test_what_changes_the_weights_is_a_difference(command, left, right):
    a, b = (read({"run.sh": f"{command} {flags}"}) for flags in (left, right))
    assert any(
        each.certain and each.weight == "training" for each in compare(a, b) + compare_unmodelled(a, b)
    )


@pytest.mark.parametrize("command", [SWIFT, MEGATRON])
def test_spellings_and_restated_defaults_are_no_difference(command):
    a = read({"run.sh": f"{command} --tuner_type lora"})
    b = read({"run.sh": f"{command} --train_type lora --lora_alpha 32 --lora_rank 8 --dataset_num_proc 4"})
    assert compare(a, b) + compare_unmodelled(a, b) == []


def test_adapter_options_do_nothing_in_a_full_fine_tune():
    assert roles(read({"run.sh": f"{SWIFT} --tuner_type full --lora_rank 4"}))["--lora_rank"] == "inert"


def test_a_megatron_checkpoint_is_a_start_or_a_resume():
    starts = read({"run.sh": f"{MEGATRON} --mcore_model ckpt"})
    resumes = read({"run.sh": f"{MEGATRON} --load ckpt"})  # 3.x has --finetune off
    assert starting_weights(starts).value == "ckpt"
    assert [each.name for each in resumes.settings if each.loads == "run"] == ["--load"]
