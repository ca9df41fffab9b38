import pytest

from cfgx.base.findings import CfgxError
from tests.jobs import checked, read, roles, values
from tests.translator.huggingface import jobs
from tests.translator.huggingface.jobs import ALL_AUTO, BATCH, USUAL, ZERO_2, accelerated, job, launched

ARGUMENTS = """\
model_name_or_path: some/model
finetuning_type: lora
deepspeed: ds.json
per_device_train_batch_size: 2
gradient_accumulation_steps: 4
learning_rate: 1.0e-4
bf16: true
do_train: true
"""
SCRIPT = """
from transformers import Trainer, TrainingArguments

def main():
    args = TrainingArguments("out", per_device_train_batch_size=2, gradient_accumulation_steps=2 * 2,
                             learning_rate=1e-4, bf16=True, deepspeed="ds.json")
    Trainer(model, args).train()

main()
"""
FLAGS = f"{USUAL} --learning_rate=1e-4 --bf16 --deepspeed ds.json"
HEREDOC = """cat > ds.json <<EOF
{"train_micro_batch_size_per_gpu": "auto", "gradient_accumulation_steps": "auto",
 "zero_optimization": {"stage": $((1+1))}}
EOF
"""


@pytest.mark.parametrize(
    "files",
    [
        {"run.sh": f"deepspeed --num_gpus 4 train.py {FLAGS}"},
        {"run.sh": f"python train.py {FLAGS.replace('_', '-')}"},
        {"run.sh": f"{HEREDOC}torchrun --nproc_per_node 4 train.py {FLAGS}", "ds.json": "{}"},
        {"run.sh": f"accelerate launch --num_processes 4 train.py {FLAGS}"},
        {"run.sh": "NPROC_PER_NODE=4 llamafactory-cli train sft.yaml", "sft.yaml": ARGUMENTS},
        {"run.sh": "llamafactory-cli train sft.yaml bf16=true",
         "sft.yaml": ARGUMENTS.replace("true", "false", 1)},
        {"run.sh": "torchrun --nproc_per_node 4 sft.py --config sft.yaml", "sft.yaml": ARGUMENTS},
        {"run.sh": "torchrun --nproc_per_node 4 train.py", "train.py": SCRIPT},
        {"sft.yaml": ARGUMENTS},
        {"args.json": {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 4,
                       "learning_rate": 1e-4, "bf16": True, "deepspeed": BATCH | ZERO_2}},
        {"flags.txt": FLAGS},
        {"train.py": SCRIPT},
    ],
)  # fmt: skip
def test_each_form_of_one_job(files):
    reading = read(files | {"ds.json": BATCH | ZERO_2} | files, world_size=4)
    expected = {"batch.global": 32, "precision.dtype": "bf16", "sharding.stage": 2, "optimizer.lr": 1e-4}
    assert (reading.dialect, values(reading, expected)) == ("huggingface", expected)
    assert not [found for found in reading.findings if found.severity != "info"]


@pytest.mark.parametrize(
    "line",
    [
        "main.py --per_device_train_batch_size 4 --max_steps 9 --num_warmup_steps 0 --deepspeed",
        "train.py --deepspeed --deepspeed_config ds.json --learning_rate 1e-4 --max_steps 9",
    ],
)
def test_a_loop_with_borrowed_names_is_no_trainer(line):
    assert read({"run.sh": f"deepspeed {line}", "ds.json": ZERO_2}).dialect == "deepspeed"


def test_naming_deepspeed_reads_the_trainer_with_a_note():
    reading = launched(USUAL, ALL_AUTO, dialect="deepspeed")
    assert reading.dialect == "huggingface"
    assert "read-as" in [found.code for found in reading.findings]


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (
            "",
            {
                "optimizer.clip_norm": 1,
                "optimizer.lr": 5e-5,
                "schedule.decay": "linear",
                "batch.loss_mean": "token",
            },
        ),
        ("--max_steps -1", {"run.epochs": 3, "run.steps": "?", "schedule.decay_end": "?"}),
        ("--warmup_ratio 0.031", {"schedule.warmup_end": 7}),
        ("--warmup_ratio 0.5 --warmup_steps 3", {"schedule.warmup_end": 3}),
        ("--evaluation_strategy no", {"batch.loss_mean": "micro-batch"}),
        ("--fsdp 'full_shard offload'", {"sharding.stage": 3, "offload.parameters": "cpu"}),
        ("--fsdp --use_cpu --fp16", {"sharding.stage": 0, "precision.dtype": "fp32"}),
        ("--fsdp --fsdp_config missing.json", {"sharding.stage": "?"}),
        ("--gradient_checkpointing --activation_checkpointing false", {"recompute.mode": "none"}),
        (
            "--optim sgd --optim_args momentum=0.9",
            {"optimizer.momentum": 0.9, "optimizer.decay_mode": "coupled"},
        ),
        (
            """--accelerator_config '{"split_batches": true}' --per_device_train_batch_size 8""",
            {"batch.global": 32},
        ),
        ("--bf16 $HALF --learning_rate $LR", {"precision.dtype": "?", "optimizer.lr": "?"}),
        ("--deepspeed missing.json", {"sharding.stage": "?", "schedule.decay": "?", "batch.global": 32}),
        ("--sequence_parallel_size 2", {"parallel.context": "?", "batch.global": "?"}),
        ("--gradient_accumulation 2", {"batch.accumulation": 2}),
    ],
)
def test_arguments(flags, expected):
    assert values(launched(f"{USUAL} {flags}"), expected) == expected


def test_a_given_length_settles_the_schedule_of_a_job_that_counts_epochs():
    reading = launched(f"{USUAL} --max_steps -1 --warmup_steps 0.1", ALL_AUTO, given={"run.steps": "50"})
    assert (reading.plan.schedule.warmup_end, reading.plan.schedule.decay_end) == (6, 51)


def test_what_the_config_takes_over_is_inert():
    config = {key: value for key, value in ALL_AUTO.items() if key != "gradient_clipping"}
    reading = launched(f"{USUAL} --max_grad_norm 0.1 --lr_scheduler_type cosine --optim sgd", config)
    assert [name for name, role in roles(reading).items() if role == "inert"] == [
        "--max_grad_norm",
        "--lr_scheduler_type",
        "--optim",
    ]


@pytest.mark.parametrize(
    ("flags", "options", "size"),
    [
        ("--model_name_or_path m", {}, 4096),
        ("", {"model": "m"}, 4096),
        ("--model_name_or_path hub/name", {}, None),
    ],
)
def test_bucket_sizes_need_the_models_width(flags, options, size):
    files = job(f"{USUAL} {flags}", ALL_AUTO) | {"m/config.json": {"model_type": "llama", "hidden_size": 64}}
    reading = read(files, **options)
    value = reading.dialect_job.deepspeed.config.value("zero_optimization.reduce_bucket_size")
    assert (value if isinstance(value, int) else None) == size
    assert any("hidden size" in found.message for found in reading.findings) == (size is None)


def test_the_scripts_own_flags_are_not_misspellings():
    reading = launched(
        f"{USUAL} --data_path d --lora_r 8 --mm_projector_lr 1e-5 --learning_rat 1 --weight_decy 1"
    )
    assert [found.hint for found in reading.findings if found.code == "unknown-setting"] == [
        "Did you mean --weight_decay?"
    ]
    assert [roles(reading)[name] for name in ("--data_path", "--lora_r", "--mm_projector_lr")] == [
        "outside",
        "model",
        "unknown",
    ]


def test_the_train_script_can_change_defaults_and_build_the_optimizer():
    script = """
    class Arguments(transformers.TrainingArguments):
        weight_decay: float = field(default=0.3)

    class Own(transformers.Trainer):
        def create_optimizer(self): return Lion(groups, weight_decay=self.args.weight_decay)
    """
    expected = {"optimizer.weight_decay": 0.3, "optimizer.name": "?"}
    assert values(read(job(USUAL, train_py=script)), expected) == expected


@pytest.mark.parametrize(
    ("yaml", "expected"),
    [
        (jobs.FSDP_1, {"sharding.stage": 2, "recompute.mode": "full", "precision.dtype": "bf16"}),
        (jobs.INLINE_DEEPSPEED, {"sharding.stage": 3, "offload.optimizer": "cpu", "precision.dtype": "bf16"}),
        (
            "distributed_type: DEEPSPEED\nmixed_precision: no\n",
            {"sharding.stage": 2, "precision.dtype": "fp32"},
        ),
        (
            "distributed_type: MULTI_GPU\nfsdp_config:\n  fsdp_offload_params: true\n",
            {"offload.optimizer": "none"},
        ),
        (
            "distributed_type: MEGATRON_LM\nmegatron_lm_config:\n  megatron_lm_tp_degree: 2\n",
            {"parallel.data": 2},
        ),
    ],
)
def test_an_accelerate_yaml_alone(yaml, expected):
    expected |= {"parallel.world": 4, "batch.micro": "?", "optimizer.lr": "?"}
    assert values(read({"default_config.yaml": f"num_processes: 4\n{yaml}"}), expected) == expected


def test_megatrons_micro_batches_are_the_accumulation():
    yaml = "distributed_type: MEGATRON_LM\nnum_processes: 4\nmegatron_lm_config:\n"
    yaml += "  megatron_lm_tp_degree: 2\n  megatron_lm_num_micro_batches: 3\n"
    launch = "accelerate launch --config_file a.yaml train.py --per_device_train_batch_size 4 --max_steps 9"
    assert read({"run.sh": f"{launch} --do_train", "a.yaml": yaml}).plan.batch.global_ == 2 * 4 * 3


@pytest.mark.parametrize(
    ("flags", "severity"),
    [
        ("--lr_scheduler_type cosin", "error"),
        ("--bf16 Ture", "error"),
        ("--max_steps 1e4", "error"),
        ("--lr_scheduler_type my_own_curve", "warning"),
        ("--max_steps STEPS", "warning"),
    ],
)
def test_a_bad_value_is_an_error_only_where_it_can_be_nothing_else(flags, severity):
    findings = checked(job(f"{USUAL} {flags}"))
    assert [found.severity for found in findings if found.code == "invalid-value"] == [severity]


def test_two_precisions_are_the_jobs_fault_and_no_missing_fact():
    assert not read(job(f"{USUAL} --fp16 --bf16")).consistent


def test_a_job_of_defaults_is_the_trainers_once_a_flag_or_the_user_says_so():
    assert read(job("--output_dir out --fp16", ALL_AUTO)).plan.batch.global_ == 8 * 4
    files = job("--fp16", ALL_AUTO)
    assert read(files).dialect == "deepspeed"
    assert read(files, dialect="huggingface").plan.batch.global_ == 8 * 4


@pytest.mark.parametrize("code", ["argparse.ArgumentParser().parse_known_args()", "loss.backward()"])
def test_a_script_with_a_parser_or_a_loop_of_its_own_is_not_the_trainer(code):
    with pytest.raises(CfgxError, match="holds no job"):
        read(job(USUAL, train_py=code))


def test_a_launcher_flag_beats_the_yaml():
    assert (
        read(accelerated(f"{USUAL} --bf16", jobs.INLINE_DEEPSPEED, "--zero_stage 1")).plan.sharding.stage == 1
    )


def test_a_script_that_starts_nothing_is_refused():
    with pytest.raises(CfgxError, match="starts no Python program"):
        read({"run.sh": "echo hello"}, dialect="huggingface")


@pytest.mark.parametrize("name", jobs.SOURCES)
def test_a_working_job_has_no_error(name):
    assert not [found for found in checked(jobs.SOURCES[name]) if found.severity == "error"]


@pytest.mark.parametrize(
    ("flags", "given", "steps"),
    [
        ("--max_steps 70", {}, 70),
        ("--max_steps 70", {"run.steps": "5"}, 5),
        ("--max_steps -1", {}, None),
        ("--max_steps $STEPS", {}, None),
    ],
)
def test_the_driver_is_sent_the_jobs_own_length(flags, given, steps):
    assert read(job(f"{USUAL} {flags}", ALL_AUTO), given=given).native["steps"] == steps
