"""Where the rules must keep quiet or hold back, and the forms that their examples do not show."""

import json

import pytest

import cfgx
from cfgx.checks.rules.deepspeed._examples import (
    ADAMW,
    BATCH,
    LATEST,
    LOOP,
    START,
    UPDATE,
    script,
    section,
    zero,
)
from tests.jobs import checked

OFFLOAD = zero(2, offload_optimizer={"device": "cpu"})
PASSING = START.replace("config=", "optimizer=optimizer, config=")
STEPPED = "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)\n"
OWN = "optimizer = torch.optim.AdamW(model.parameters())\n"


def severities(files, code, **options):
    return [finding.severity for finding in checked(files, **options) if finding.code == code]


@pytest.mark.parametrize(
    ("keys", "release", "code", "expected"),
    [
        (zero(3, stage3_prefetch_bucket_size=1.5), "0.14.5", "refused-value", []),
        (zero(3, stage3_prefetch_bucket_size=1.5), "0.15.0", "refused-value", ["error"]),
        (zero(3, stage3_prefetch_bucket_size=1.5), None, "refused-value", ["warning"]),
        (zero(4), None, "refused-value", ["error"]),
        ({"train_batch_size": "GLOBAL_BATCH"}, "0.20.3", "refused-value", []),
        ({"gradient_clipping": "auto"}, "0.20.3", "unfilled-auto", []),
        ({"amp": {"enabled": False}}, None, "removed-key", ["warning"]),
        ({"amp": {"enabled": False}}, "0.19.5", "removed-key", []),
        ({"aio": {"thread_count": 1}}, "0.20.3", "removed-key", ["warning"]),
        (zero(3, cpu_offload_params=True), "0.8.3", "removed-key", ["error"]),
        ({"torch_autocast": {"enabled": True}}, "0.16.0", "key-too-new", ["warning"]),
        ({"bf16": {"enabled": True}}, "0.5.7", "key-too-new", ["warning"]),
        ({"bf16": {"enabled": True, "loss_scale": 0}}, "0.17.0", "unknown-setting", ["warning"]),
        ({"bf16": {"enabled": True, "loss_scale": 0}}, "0.17.1", "unknown-setting", ["error"]),
        ({"_comment": "ours"}, "0.20.3", "unknown-setting", []),
        ({"fp16": {"enabled": "false"}}, "0.16.0", "false-as-text", ["warning"]),
        ({"fp16": {"enabled": "false"}}, "0.20.3", "false-as-text", []),
        ({"fp16": {"loss_scale": 0}}, None, "overridden-key", ["warning"]),
        ({"bfloat16": {"enabled": True}, "bf16": {"enabled": False}}, None, "overridden-key", ["warning"]),
        (section("optimizer", "OneBitAdam"), "0.19.5", "unknown-optimizer", []),
        (section("optimizer", "OneBitAdam"), "0.20.3", "unknown-optimizer", ["error"]),
        (section("scheduler", "WarmupCosineLR"), "0.12.2", "unknown-scheduler", ["error"]),
        (section("scheduler", "WarmupLR", warmup_num_steps=0), "0.19.2", "scheduler-argument", []),
        (section("scheduler", "WarmupLR", warmup_type="cosine"), None, "log-warmup", ["warning"]),
        (ADAMW | section("scheduler", "WarmupLR"), "0.17.1", "scheduler-overrides-rate", ["warning"]),
        (ADAMW | section("scheduler", "WarmupLR"), "0.17.2", "scheduler-overrides-rate", []),
        (zero(2, offload_optimizer={"device": "nvme"}), None, "nvme-offload", ["warning"]),
        ({"activation_checkpointing": {"cpu_checkpointing": False}}, None, "checkpointing-unused", []),
    ],
)
def test_a_config_is_judged_by_its_release(keys, release, code, expected):
    dialect = f"deepspeed@{release}" if release else None
    assert severities({"ds.json": BATCH | keys}, code, dialect=dialect, world_size=2) == expected


@pytest.mark.parametrize(
    ("keys", "body", "code", "expected"),
    [
        ({"gradient_clipping": "auto"} | ADAMW, "library.fill(config)\n" + START, "unfilled-auto", []),
        ({"bf16": {"enabled": "auto"}} | ADAMW, START, "unfilled-auto", ["warning"]),
        (section("optimizer", "AdamW", lr="auto"), START, "unfilled-auto", ["error"]),
        (section("optimizer", "AdamW", lr="auto"), OWN + PASSING, "unfilled-auto", []),
        (section("optimizer", "Nothing"), OWN + PASSING, "unknown-optimizer", []),
        (OFFLOAD | {"zero_force_ds_cpu_optimizer": False}, OWN + PASSING, "offload-optimizer", []),
        (OFFLOAD, "optimizer = library.build(model)\n" + PASSING, "offload-optimizer", []),
        (OFFLOAD, "config.update(library.more())\n" + OWN + PASSING, "offload-optimizer", []),
        (zero(1), OWN.replace("AdamW", "SGD") + PASSING, "untested-optimizer", ["error"]),
        (zero(2), "config = {}\n" + START, "no-batch-size", []),
        (zero(3), START, "no-optimizer", []),
        (ADAMW | zero(2), START + STEPPED, "torch-scheduler-on-wrapper", ["error"]),
        (ADAMW, START + STEPPED, "torch-scheduler-on-wrapper", []),
        (zero(2), OWN + STEPPED + PASSING + LOOP + UPDATE, "scheduler-outside-engine", ["warning"]),
        (zero(2), OWN + PASSING + LOOP + "    optimizer.step()\n", "optimizer-stepped-by-hand", ["warning"]),
        (zero(3), START + LOOP + UPDATE, "no-optimizer", ["error"]),
        (ADAMW, START.replace("config=", "ds_config="), "initialize-call", ["error", "error"]),
        (ADAMW, START + LOOP + "    loss.backward()\n    engine.step()\n", "backward-outside-engine", []),
        (ADAMW, START + LOOP + "    optimizer.zero_grad()\n" + UPDATE, "gradients-zeroed-early", []),
        (
            ADAMW | {"gradient_accumulation_steps": 2},
            START
            + LOOP
            + UPDATE.replace("engine.step", "if engine.is_gradient_accumulation_boundary(): engine.step"),
            "accumulated-twice",
            ["warning"],
        ),
        (
            ADAMW | zero(3),
            START + "torch.save(model.state_dict(), 'out')\n",
            "weights-not-gathered",
            ["warning"],
        ),
        (ADAMW | zero(2), START + "torch.save(model.state_dict(), 'out')\n", "weights-not-gathered", []),
    ],
)
def test_a_script_is_judged_by_what_it_shows(keys, body, code, expected):
    files = {"train.py": "import library\n" + script(keys, body)}
    assert severities(files, code, dialect=LATEST, world_size=2) == expected


def test_a_config_that_is_given_twice():
    parse = "args = deepspeed.add_config_arguments(argparse.ArgumentParser()).parse_args()\n"
    files = {
        "run.sh": "deepspeed --num_gpus 2 train.py --deepspeed_config ds.json",
        "train.py": "import argparse\n" + script(ADAMW, parse + START.replace("model=", "args=args, model=")),
        "ds.json": BATCH,
    }
    assert severities(files, "initialize-call", dialect=LATEST) == ["error"]
    assert severities(files, "initialize-call", dialect="deepspeed@0.8.3") == []
    assert severities(files, "local-rank-not-accepted") == ["error"]


def test_a_config_without_a_batch_may_get_one_from_its_caller():
    assert severities({"ds.json": zero(2), "requirements.txt": "deepspeed==0.20.3"}, "no-batch-size") == []


def test_the_config_of_a_megatron_job_is_judged_by_its_own_pin():
    files = {
        "run.sh": "deepspeed --num_gpus 2 pretrain_gpt.py --num-layers 2 --hidden-size 64 "
        "--micro-batch-size 4 --num-attention-heads 4 --seq-length 8 --deepspeed --deepspeed_config ds.json",
        "ds.json": BATCH | {"sparse_gradients": False} | section("optimizer", "Unbuilt"),
    }
    for release, expected in (("0.20.3", ["error"]), ("0.19.5", [])):
        pinned = files | {"requirements.txt": f"deepspeed=={release}"}
        assert severities(pinned, "removed-key", dialect="megatron") == expected
        assert severities(pinned, "unknown-optimizer", dialect="megatron") == []


@pytest.mark.parametrize(
    ("keys", "mended"),
    [
        ({"gradient_accumulation_step": 2}, {"gradient_accumulation_steps": 2}),
        ({"zero_optimisation": {"stage": 2}}, zero(2)),
        (zero(2, aio={"block_size": 4096}), zero(2) | {"aio": {"block_size": 4096}}),
        (zero(2) | {"overlap_comm": True}, zero(2, overlap_comm=True)),
        ({"optimizer": {"type": "AdamW", "lr": 0.1}}, section("optimizer", "AdamW", lr=0.1)),
        ({"steps_per_print": "10"}, {"steps_per_print": 10}),
        ({"aio": {"enabled": True}}, {"aio": {"enabled": True}}),
        ({"stage": 2}, {"stage": 2}),
        ({"max_grad_norm": 2}, {"max_grad_norm": 2}),
        ({"fp8": {"enabled": True}}, {"fp8": {"enabled": True}}),
    ],
)
def test_only_a_sure_slip_is_mended(tmp_path, keys, mended):
    path = tmp_path / "ds.json"
    path.write_text(json.dumps(BATCH | keys, indent=1))
    cfgx.check(path, dialect=LATEST, fix=True)
    assert json.loads(path.read_text()) == BATCH | mended
