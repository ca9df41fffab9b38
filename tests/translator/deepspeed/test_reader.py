import pytest

from tests.jobs import codes, read, roles, values

MICRO, TOTAL, STEPS = "train_micro_batch_size_per_gpu", "train_batch_size", "gradient_accumulation_steps"
ADAM = {"type": "Adam", "params": {"lr": 1e-4}}


def config(world_size=8, dialect=None, given=None, **keys):
    return read({"ds.json": keys}, world_size=world_size, dialect=dialect, given=given)


@pytest.mark.parametrize(
    ("keys", "world", "expected"),
    [
        ({TOTAL: 64, MICRO: 4}, 8, (4, 2, 64, 8)),
        ({TOTAL: 64, STEPS: 2}, 8, (4, 2, 64, 8)),
        ({MICRO: 4, STEPS: 2}, 8, (4, 2, 64, 8)),
        ({TOTAL: 64}, 8, (8, 1, 64, 8)),
        ({MICRO: 4}, 8, (4, 1, 32, 8)),
        ({TOTAL: 64, MICRO: 4, STEPS: 2}, None, (4, 2, 64, 8)),
        ({TOTAL: 64, MICRO: 4}, None, (4, "?", 64, "?")),
        ({STEPS: 2}, 8, ("?", 2, "?", 8)),
        ({TOTAL: "auto", MICRO: 4, STEPS: 2}, 8, (4, 2, 64, 8)),
        ({TOTAL: 8, "tensor_parallel": {"autotp_size": 2}}, 2, (4, 1, 4, 2)),
    ],
)
def test_batch(keys, world, expected):
    names = ("batch.micro", "batch.accumulation", "batch.global", "parallel.world")
    assert tuple(values(config(world, **keys), names).values()) == expected


def test_a_batch_that_does_not_divide_is_an_error_and_still_reads():
    reading = config(8, **{TOTAL: 72, MICRO: 4})
    assert codes(reading, "error") == ["batch-not-divisible"]
    assert not reading.consistent
    assert "64 or 96" in next(f.hint for f in reading.findings if f.severity == "error")


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (
            {},
            {"precision.dtype": "fp32", "sharding.stage": 0, "optimizer.clip_norm": 1.0, "optimizer.lr": "?"},
        ),
        ({"fp16": {"enabled": True}}, {"precision.dtype": "fp16", "precision.loss_scale": 2**16}),
        (
            {"fp16": {"enabled": True, "loss_scale": 128}},
            {"precision.loss_scale": 128, "precision.dynamic_scale": False},
        ),
        (
            {"fp16": {"enabled": False, "loss_scale": 128}},
            {"precision.dtype": "fp32", "precision.loss_scale": None},
        ),
        ({"bfloat16": {"enabled": True}}, {"precision.dtype": "bf16"}),
        ({"bfloat16": {"enabled": True}, "bf16": {"enabled": False}}, {"precision.dtype": "fp32"}),
        ({"fp16": {"enabled": "auto"}}, {"precision.dtype": "?"}),
        (
            {"torch_autocast": {"enabled": True, "dtype": "bfloat16"}},
            {"precision.dtype": "bf16", "precision.weights": "autocast"},
        ),
        ({"zero_optimization": True}, {"sharding.stage": 1}),
        ({"zero_optimization": {"stage": 2, "cpu_offload": True}}, {"offload.optimizer": "cpu"}),
        ({"zero_optimization": {"stage": 2, "offload_optimizer": {}}}, {"offload.optimizer": "none"}),
        (
            {"zero_optimization": {"stage": 2, "offload_param": {"device": "cpu"}}},
            {"offload.parameters": "none"},
        ),
        ({"zero_optimization": {"offload_optimizer": {"device": "cpu"}}}, {"offload.optimizer": "none"}),
        (
            {"zero_optimization": {"stage": 3, "offload_param": {"device": "nvme", "nvme_path": "/fast"}}},
            {"offload.parameters": "nvme", "offload.path": "/fast"},
        ),
        ({"activation_checkpointing": {"partition_activations": True}}, {"recompute.mode": "none"}),
        (
            {"optimizer": ADAM},
            {"optimizer.decay_mode": "decoupled", "optimizer.weight_decay": 0, "schedule.decay": "constant"},
        ),
        (
            {"optimizer": {"type": "adam", "params": {"adam_w_mode": False}}},
            {"optimizer.decay_mode": "coupled", "optimizer.lr": 1e-3},
        ),
        (
            {"optimizer": {"type": "AdamW", "params": {"adam_w_mode": False}}},
            {"optimizer.decay_mode": "decoupled"},
        ),
        ({"optimizer": {"type": "Adam", "params": {"torch_adam": True}}}, {"optimizer.weight_decay": 0.01}),
        (
            {"optimizer": {"type": "Adam", "params": {"lr": "auto"}}},
            {"optimizer.lr": "?", "schedule.decay": "?"},
        ),
        (
            {"optimizer": ADAM, "scheduler": {"type": "WarmupLR"}},
            {"optimizer.lr": 1e-4, "schedule.warmup": "log"},
        ),
        (
            {"optimizer": ADAM, "scheduler": {"type": "WarmupDecayLR", "params": {"total_num_steps": 9999}}},
            {"optimizer.lr": 1e-3},
        ),
    ],
)
def test_what_really_runs(keys, expected):
    assert values(config(**{MICRO: 4, **keys}), expected) == expected


def test_a_pinned_release_has_its_own_defaults():
    keys = {MICRO: 4, "fp16": {"enabled": True}, "optimizer": ADAM, "scheduler": {"type": "WarmupLR"}}
    expected = {
        "optimizer.clip_norm": 0,
        "precision.loss_scale": 2**32,
        "optimizer.lr": 1e-3,
        "schedule.first_lr": 1e-4,
    }
    assert values(config(dialect="deepspeed@0.7.7", **keys), expected) == expected
    pinned = read({"ds.json": keys, "requirements.txt": "torch\ndeepspeed==0.7.7  # old\n"}, world_size=8)
    assert values(pinned, expected) == expected


def test_a_removed_key_dates_the_config_and_is_no_error():
    reading = config(**{MICRO: 4, "curriculum_learning": {"enabled": False, "min_difficulty": 8}})
    assert reading.release == "0.19.5"
    assert codes(reading, "error") == []
    assert roles(reading)["curriculum_learning.min_difficulty"] == "inert"
    assert "curriculum_learning" not in reading.native["config"]


@pytest.mark.parametrize(
    ("keys", "dialect", "severity", "suggestion"),
    [
        ({"zero_optimisation": {"stage": 2}}, "deepspeed@0.20.3", "warning", "zero_optimization"),
        ({"zero_optimization": {"overlap_com": True}}, None, "warning", "zero_optimization.overlap_comm"),
        (
            {"zero_optimization": {"overlap_com": True}},
            "deepspeed@0.20.3",
            "error",
            "zero_optimization.overlap_comm",
        ),
    ],
)
def test_a_misspelt_key_gets_a_suggestion(keys, dialect, severity, suggestion):
    (finding,) = [
        f for f in config(dialect=dialect, **{MICRO: 4, **keys}).findings if f.code == "unknown-setting"
    ]
    assert (finding.severity, finding.hint) == (severity, f"Did you mean {suggestion}?")


def test_a_placeholder_names_the_input_that_fills_it():
    files = {"ds.json": '{\n"train_batch_size": GBSIZE,\n"zero_optimization": {"stage": ${STAGE}}\n}'}
    assert read(files, world_size=4).origins["batch.global"].inputs == ("GBSIZE",)
    reading = read(files, world_size=4, given={"GBSIZE": "32", "STAGE": "2"})
    assert (reading.plan.batch.micro, reading.plan.sharding.stage) == (8, 2)


def test_auto_is_filled_by_its_own_name_or_by_the_plans():
    keys = {MICRO: "auto", STEPS: "auto", TOTAL: "auto", "bf16": {"enabled": "auto"}}
    reading = config(given={MICRO: "2", "batch.accumulation": "4", "precision.dtype": "bf16"}, **keys)
    assert reading.plan.batch.global_ == 64
    assert reading.native["config"] == {
        MICRO: 2,
        STEPS: 4,
        "bf16": {"enabled": True},
        "fp16": {"enabled": False},
    }


SCRIPT = """
    import argparse, deepspeed, torch
    from my_models import model

    args = deepspeed.add_config_arguments(argparse.ArgumentParser()).parse_args()
    _, optimizer, _, _ = deepspeed.initialize(args=args, model=model, model_parameters=model.parameters())
"""


def launched(keys, script=SCRIPT, flags=""):
    launch = f"deepspeed --num_gpus 4 train.py --deepspeed_config ds.json {flags}"
    return read({"run.sh": launch, "ds.json": {MICRO: 4, "optimizer": ADAM, **keys}, "train.py": script})


def test_auto_that_nothing_fills():
    reading = launched({"bf16": {"enabled": "auto"}, "gradient_clipping": "auto"})
    assert reading.plan.precision.dtype == "fp32"
    assert reading.is_unknown("optimizer.clip_norm")


def test_a_rate_that_the_script_sets_is_not_constant():
    by_hand = SCRIPT + "    for step in range(9):\n        optimizer.param_groups[0]['lr'] = step / 9\n"
    assert launched({}).plan.schedule.decay == "constant"
    assert launched({}, by_hand).is_unknown("schedule.decay")


def test_a_dict_that_the_script_builds_and_changes():
    script = """
        import deepspeed
        from settings import base_config

        def main():
            config = base_config(stage=3)
            config["train_micro_batch_size_per_gpu"] = 2
            model = build()
            model.gradient_checkpointing_enable()
            deepspeed.initialize(model=model, config_params=config)
    """
    settings = (
        'def base_config(stage):\n    return {"train_batch_size": 32, "zero_optimization": {"stage": stage}}'
    )
    reading = read({"train.py": script, "settings.py": settings}, world_size=4)
    expected = {"batch.accumulation": 4, "sharding.stage": 3, "recompute.mode": "full"}
    assert values(reading, expected) == expected
    assert reading.origins["sharding.stage"].position.path == "settings.py"


def test_a_torchrun_launch_is_known_by_its_script():
    script = 'import deepspeed\ndeepspeed.initialize(model=model, config="ds.json")'
    reading = read({"run.sh": "torchrun --nproc_per_node 4 t.py", "t.py": script, "ds.json": {MICRO: 2}})
    assert (reading.dialect, reading.plan.batch.global_) == ("deepspeed", 8)


@pytest.mark.parametrize(
    ("loop", "steps"),
    [
        ("while engine.global_steps < 2 * 50:\n  engine.step()", 100),
        ("while engine.global_steps < 100:\n  engine.train_batch(data)", 100),
        ("while engine.global_steps < 100:\n  for batch in data: engine.step()", None),
        ("while engine.global_steps < 100:\n  engine.step()\n  if converged(): break", None),
        ("while engine.micro_steps < 100:\n  engine.step()", None),
    ],
)
def test_the_length_of_the_run(loop, steps):
    start = f"import deepspeed\nengine, *_ = deepspeed.initialize(model=model, config={{{MICRO!r}: 2}})\n"
    assert read({"train.py": start + loop}, world_size=2).plan.run.steps == steps
