"""TRL's scripts and releases. test_recorded.py holds the values and refusals to the real classes."""

import pytest

import cfgx
from tests.jobs import checked, read, values

SFT = "trl sft --model_name_or_path acme/base --dataset_name acme/notes --num_processes 2"
GRPO = """from trl import GRPOConfig, GRPOTrainer

args = GRPOConfig(per_device_train_batch_size=1, gradient_accumulation_steps=2, num_generations=8, bf16=True)
GRPOTrainer(model="acme/base", args=args).train()
"""
PARSED = """from trl import ModelConfig, SFTConfig, SFTTrainer, TrlParser

args, model = TrlParser((SFTConfig, ModelConfig)).parse_args_and_config()
SFTTrainer(model=model.model_name_or_path, args=args).train()
"""
KEYS = ("optimizer.lr", "precision.dtype", "recompute.mode")


@pytest.mark.parametrize(
    ("flags", "pin", "expected"),
    [
        ("", "", (2e-5, "?", "?")),
        ("", "trl==0.11.4", (5e-5, "fp32", "none")),
        ("", "trl==0.18.0", (2e-5, "fp32", "none")),
        ("", "trl==0.20.0", (2e-5, "bf16", "none")),
        ("", "trl==1.8.0", (2e-5, "bf16", "full")),
        ("--dtype bfloat16", "", (2e-5, "bf16", "full")),
        ("--max_seq_length 512", "", (2e-5, "?", "none")),
        ("--accelerate_config zero2", "", (2e-5, "bf16", "?")),
        ("--fp16", "", (2e-5, "fp16", "?")),
    ],
)
def test_a_default_that_moved_is_known_only_where_something_dates_the_job(flags, pin, expected):
    reading = read({"run.sh": f"{SFT} {flags}", "requirements.txt": pin})
    assert tuple(values(reading, KEYS).values()) == expected


@pytest.mark.parametrize(
    ("ranks", "pin", "is_refused"),
    [(7, "", True), (8, "", False), (4, "", False), (4, "trl==0.16.1", True), (7, "trl==0.14.0", False)],
)
def test_num_generations_must_divide_the_batch(ranks, pin, is_refused):
    findings = checked({"train.py": GRPO, "requirements.txt": pin}, world_size=ranks)
    assert any("num_generations" in each.message for each in findings) == is_refused


@pytest.mark.parametrize(
    ("script", "lr"),
    [
        (PARSED, 2e-5),
        (PARSED.replace("SFTConfig", "DPOConfig"), 1e-6),
        (
            PARSED.replace("(SFTConfig,", "(Own,").replace(
                "\nargs,", "class Own(SFTConfig):\n    learning_rate: float = 0.5\nargs,"
            ),
            0.5,
        ),
        (
            PARSED.replace("(SFTConfig,", "(Own,").replace(
                "SFTTrainer(", "args = SFTConfig(learning_rate=0.25)\nSFTTrainer("
            ),
            0.25,
        ),
        (PARSED.replace("(SFTConfig,", "(TrainingArguments,"), 5e-5),
    ],
)
def test_a_script_gets_the_defaults_of_the_class_that_it_uses(script, lr):
    files = {
        "run.sh": "torchrun --nproc_per_node 2 train.py --config job.yaml --own_flag 3",
        "train.py": script,
    }
    files["job.yaml"] = "output_dir: out\nper_device_train_batch_size: 2\n"
    assert read(files).plan.optimizer.lr == lr
    assert [each for each in checked(files) if each.severity != "info"] == []


def test_the_command_takes_its_ranks_and_engine_from_either_launcher():
    files = {
        "run.sh": "trl dpo --config_file launch.yaml --config job.yaml",
        "job.yaml": "learning_rate: 0.5\n",
    }
    files["launch.yaml"] = (
        "distributed_type: DEEPSPEED\nnum_processes: 6\ndeepspeed_config:\n  zero_stage: 2\n"
    )
    expected = {"parallel.world": 6, "sharding.stage": 2, "optimizer.lr": 0.5, "objective.kind": "preference"}
    assert values(read(files), expected) == expected
    assert read(files | {"run.sh": "trl dpo --config job.yaml --nproc_per_node 3"}).plan.parallel.world == 3


def test_a_recipe_alone_is_known_by_its_keys_and_leaves_the_sharding_open():
    reading = read({"job.yaml": "model_name_or_path: acme/base\nnum_generations: 4\nbf16: true\n"})
    expected = {"optimizer.lr": 1e-6, "objective.kind": "reinforcement", "sharding.stage": "?"}
    assert values(reading, expected) == expected


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ("sft", "sft --packing"),
        ("sft", "sft --use_peft"),
        ("sft --use_peft", "sft --use_peft --lora_alpha 64"),
        ("sft", "sft --assistant_only_loss"),
        ("sft", "sft --dataset_config other"),
        ("dpo", "dpo --beta 0.5"),
        ("dpo", "kto"),
        ("grpo", "grpo --num_generations 4"),
    ],
)
def test_diff_never_says_same_across_what_changes_the_weights(tmp_path, left, right):
    (tmp_path / "requirements.txt").write_text("trl==1.8.0\n")
    for name, command in {"a.sh": left, "same.sh": f"{left} --run_name x", "b.sh": right}.items():
        (tmp_path / name).write_text(SFT.replace("sft", command, 1) + " --max_steps 10\n")
    assert cfgx.diff(tmp_path / "a.sh", tmp_path / "same.sh").same_training is True
    assert cfgx.diff(tmp_path / "a.sh", tmp_path / "b.sh").same_training is not True


@pytest.mark.parametrize(
    ("flags", "recipe", "ranks"),
    [
        ("--accelerate_config zero2", "", 8),
        ("--accelerate_config single_gpu", "", 1),
        ("", "num_processes: 3\n", 3),
        ("--num_processes 2", "accelerate_config: fsdp2\n", 2),
    ],
)
def test_the_launch_knows_the_ranks_that_a_preset_or_the_recipe_states(flags, recipe, ranks):
    reading = read({"run.sh": f"trl sft --config job.yaml {flags}", "job.yaml": f"seed: 1\n{recipe}"})
    assert (reading.plan.parallel.world, reading.job.chosen.world) == (ranks, ranks)


def test_arguments_that_are_not_found_leave_the_precision_unknown():
    reading = read({"run.sh": "trl sft --config missing.yaml --num_processes 2"})
    assert tuple(values(reading, KEYS).values()) == ("?", "?", "?")
