"""axolotl's jobs beyond their values, which test_recorded.py holds to the real program."""

import pytest

import cfgx
from cfgx.schemas.plan_keys import DATASET_SIZE_INPUT
from tests.jobs import checked, read, values

JOB = """base_model: acme/base
datasets:
  - path: notes.jsonl
    type: completion
sequence_len: 2048
micro_batch_size: 2
gradient_accumulation_steps: 3
max_steps: 800
warmup_steps: 40
learning_rate: 3.0e-5
bf16: true
"""
LORA = "adapter: lora\nlora_r: 8\nlora_alpha: 16\nlora_target_linear: true\n"


def test_a_config_alone_is_read_with_its_own_names_and_defaults():
    expected = {
        "batch.micro": 2,
        "batch.global": 24,
        "precision.dtype": "bf16",
        "precision.weights": "half",
        "recompute.mode": "full",
        "schedule.decay": "cosine",
        "optimizer.lr": 3e-5,
        "objective.kind": "next-token",
    }
    reading = read({"job.yml": JOB + "gradient_checkpointing: true\n"}, world_size=4)
    assert values(reading, expected) == expected


@pytest.mark.parametrize(
    ("command", "text", "key"),
    [
        ("job.yml", JOB.replace("warmup_steps: 40", "warmup_ratio: 0.1"), "schedule.warmup_end"),
        ("job.yml", JOB + "lr_scheduler: rex\n", "schedule.decay"),
        ("job.yml", JOB + "optimizer: came_pytorch\n", "optimizer.name"),
        ("job.yml", JOB + "plugins: [acme.Plugin]\n", "objective.kind"),
        ("job.yml", JOB + "fsdp_config: {sharding_strategy: NO_SHARD}\n", "sharding.stage"),
        ("job.yml --sweep sweep.yml", JOB, "optimizer.lr"),
        ('job.yml --learning-rate "$LR"', JOB, "optimizer.lr"),
        ("missing.yml", JOB, "batch.micro"),
        ('"$CONFIG" -- --config_file launch.yml', JOB, "batch.micro"),
    ],
)
def test_what_the_job_does_not_decide_is_unknown(command, text, key):
    files = {"run.sh": f"axolotl train {command}", "job.yml": text}
    assert read(files, world_size=4).is_unknown(key)
    assert [each for each in checked(files, world_size=4) if each.severity == "error"] == []


def test_a_name_of_the_trainer_is_reported_with_axolotls():
    findings = checked({"job.yml": JOB + "lr_scheduler_type: linear\n"})
    assert [each.hint for each in findings if each.code == "unknown-setting"] == [
        "Its name for this is lr_scheduler."
    ]


@pytest.mark.parametrize(
    "other",
    [
        JOB,
        JOB + LORA.replace("16", "32"),
        JOB + LORA + "sample_packing: true\n",
        JOB + LORA + "rl: dpo\n",
        JOB + LORA + "train_on_inputs: true\n",
        JOB + LORA + "val_set_size: 0.1\n",
        JOB + LORA + "embedding_lr: 1.0e-6\n",
        JOB + LORA + "chat_template: chatml\n",
        JOB + LORA + "load_in_8bit: true\n",
        JOB.replace("notes", "other") + LORA,
        JOB.replace("acme/base", "acme/large") + LORA,
    ],
)
def test_diff_never_says_same_across_what_changes_the_weights(tmp_path, other):
    for name, text in {
        "a.yml": JOB + LORA,
        "same.yml": JOB + LORA + "wandb_name: x\n",
        "b.yml": other,
    }.items():
        (tmp_path / name).write_text(text)
    assert cfgx.diff(tmp_path / "a.yml", tmp_path / "same.yml", world_size=4).same_training is True
    assert cfgx.diff(tmp_path / "a.yml", tmp_path / "b.yml", world_size=4).same_training is not True


def test_each_stated_key_has_a_row_and_none_that_trains_is_left_to_the_user(tmp_path):
    text = JOB + LORA + "sample_packing: true\nwandb_name:\nfsdp_config:\n  offload_params: true\n"
    (tmp_path / "job.yml").write_text(text)
    fates = {
        row.setting: row.fate
        for row in cfgx.convert(
            tmp_path / "job.yml", "deepspeed", output=tmp_path / "out", world_size=4, verify=False
        ).ledger
    }
    assert fates.keys() >= {line.partition(":")[0] for line in text.splitlines() if line[0] != " "}
    assert "fsdp_config.offload_params" in fates
    assert {fates[name] for name in ("adapter", "lora_alpha", "sample_packing")} == {"changed"}
    assert fates["datasets"] != "manual"


def test_the_smoke_run_gets_axolotls_defaults():
    fields = read({"job.yml": JOB + "cosine_min_lr_ratio: 0.1\n"}, world_size=2).native["fields"]
    assert (fields["lr_scheduler_type"], fields["average_tokens_across_devices"]) == (
        "cosine_with_min_lr",
        False,
    )


@pytest.mark.parametrize(("keys", "steps"), [("", 50), ("sample_packing: true\n", "?")])
def test_epochs_are_rounded_up_together(keys, steps):
    """axolotl takes ceil(99 x 3 / 6) steps, where the Trainer would take 3 x 17."""
    job = JOB.replace("max_steps: 800", "num_epochs: 3") + keys
    reading = read({"job.yml": job}, world_size=1, given={DATASET_SIZE_INPUT: "99"})
    assert values(reading, ["run.steps"]) == {"run.steps": steps}
