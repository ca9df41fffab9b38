"""Each library's scheduler, as it is read and as it is written out again, against the real class."""

import json
import subprocess
from pathlib import Path

import pytest

from cfgx.translator.comparison import first_different_step
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import read

LR, STEPS = 0.1, 44
DEEPSPEED, COLOSSALAI = "deepspeed.runtime.lr_schedules.", "colossalai.nn.lr_scheduler."
TORCH = "torch.optim.lr_scheduler."
SCHEDULERS = [
    DEEPSPEED + "WarmupLR(optimizer, warmup_num_steps=7)",
    DEEPSPEED + "WarmupLR(optimizer, 0.01, 0.3, 1, 'linear')",
    DEEPSPEED + "WarmupDecayLR(optimizer, 40, warmup_num_steps=6)",
    DEEPSPEED + "WarmupDecayLR(optimizer, 30, 0.02, 0.2, 9, 'linear')",
    DEEPSPEED + "WarmupDecayLR(optimizer, 5, 0.02, 0.2, 9, 'linear')",
    DEEPSPEED + "WarmupCosineLR(optimizer, 30, warmup_num_steps=5)",
    DEEPSPEED + "WarmupCosineLR(optimizer, 40, 0.2, 8, 0.1, 'linear')",
    DEEPSPEED + "OneCycle(optimizer, 0.01, 0.2, cycle_first_step_size=9, cycle_momentum=False)",
    DEEPSPEED + "OneCycle(optimizer, 0.01, 0.2, cycle_first_step_size=5, cycle_second_step_size=20)",
    DEEPSPEED + "LRRangeTest(optimizer, 0.05, 4, 0.5)",
    COLOSSALAI + "LinearWarmupLR(optimizer, 44, 6)",
    COLOSSALAI + "LinearWarmupLR(optimizer, total_steps=40)",
    COLOSSALAI + "CosineAnnealingLR(optimizer, 30, eta_min=0.01)",
    COLOSSALAI + "CosineAnnealingWarmupLR(optimizer, 44, 5, 0.02)",
    COLOSSALAI + "CosineAnnealingWarmupLR(optimizer, 44, 1)",
    COLOSSALAI + "CosineAnnealingWarmupLR(optimizer, 44)",
    COLOSSALAI + "FlatAnnealingLR(optimizer, 44)",
    COLOSSALAI + "FlatAnnealingWarmupLR(optimizer, 44, 4, 0.3, 0.01)",
    COLOSSALAI + "PolynomialLR(optimizer, 30, power=2)",
    COLOSSALAI + "PolynomialWarmupLR(optimizer, 40, 5, 0.01, 0.5)",
    COLOSSALAI + "MultiStepLR(optimizer, 40, [3, 20], 0.5)",
    COLOSSALAI + "MultiStepWarmupLR(optimizer, 40, 4, [2, 9, 20])",
    COLOSSALAI + "MultiStepWarmupLR(optimizer, 40, 4, [4, 20])",
    COLOSSALAI + "StepLR(optimizer, 40, 7, 0.5)",
    COLOSSALAI + "ExponentialLR(optimizer, 40, 0.9)",
    TORCH + "CosineAnnealingLR(optimizer, T_max=44)",
    TORCH + "PolynomialLR(optimizer, 20, 2.0)",
    TORCH + "LinearLR(optimizer, total_iters=10)",
    TORCH + "LinearLR(optimizer, 1.0, 0.2, 30)",
    TORCH + "MultiStepLR(optimizer, [5, 5, 30])",
    TORCH + "StepLR(optimizer, 10)",
    TORCH + "ExponentialLR(optimizer, 0.95)",
    "transformers.get_constant_schedule(optimizer)",
    "transformers.get_constant_schedule_with_warmup(optimizer, 5)",
    "transformers.get_linear_schedule_with_warmup(optimizer, 5, 40)",
    "transformers.get_cosine_schedule_with_warmup(optimizer, 0, 30)",
    "transformers.get_cosine_schedule_with_warmup(optimizer, 4, 40, num_cycles=1.5)",
    "transformers.get_polynomial_decay_schedule_with_warmup(optimizer, 4, 40, 0.01, 2)",
    "transformers.get_scheduler('cosine', optimizer, 4, 44)",
    (
        "transformers.get_scheduler(name='polynomial', optimizer=optimizer, num_warmup_steps=3, "
        "num_training_steps=30)"
    ),
]


def job_with(scheduler):
    script = f"""
        import colossalai, deepspeed, torch, transformers
        from my_models import model

        optimizer = torch.optim.AdamW(model.parameters(), lr={LR})
        config = {{"train_batch_size": 8, "gradient_clipping": 1.0}}
        deepspeed.initialize(model=model, optimizer=optimizer, lr_scheduler={scheduler}, config=config)
    """
    return read({"train.py": script}, dialect="deepspeed", world_size=2)


@pytest.fixture(scope="module")
def real_rates(framework_python):
    request = json.dumps({"lr": LR, "steps": STEPS, "schedulers": SCHEDULERS})
    probe = Path(__file__).with_name("rates_probe.py")
    done = subprocess.run([framework_python, probe], input=request, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


@pytest.mark.frameworks
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_the_plan_and_the_emitted_function_have_the_real_rates(scheduler, real_rates):
    reading = job_with(scheduler)
    real = pytest.approx(real_rates[scheduler], abs=1e-9)
    assert reading.unknown_keys("schedule.") == []
    assert [reading.plan.learning_rate(step) for step in range(STEPS)] == real

    back = read_back(write_job(reading, "colossalai"), "out")
    assert first_different_step(reading.plan, back.plan) is None
    if back.native["scheduler"] is not None:
        names = {}
        exec(back.native["scheduler"]["source"], names)
        assert [back.plan.optimizer.lr * names["factor"](step) for step in range(STEPS)] == real


@pytest.mark.parametrize(
    "scheduler",
    [
        TORCH + "ReduceLROnPlateau(optimizer)",
        TORCH + "LambdaLR(optimizer, lambda step: 1 / (step + 1))",
        DEEPSPEED + "LRRangeTest(optimizer, lr_range_test_staircase=True)",
        "transformers.get_scheduler('cosine_with_restarts', optimizer, 4, 44)",
        "model.make_scheduler(optimizer)",
    ],
)
def test_a_curve_with_no_general_form_is_unknown(scheduler):
    assert job_with(scheduler).is_unknown("schedule.decay")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("/ 2", "/ 3"),
        ("step < WARMUP_END", "step <= WARMUP_END"),
        ("learning_rate(step) /", "learning_rate(step + 1) /"),
    ],
)
def test_an_edited_schedule_reads_as_unknown(old, new):
    output = write_job(
        job_with("transformers.get_cosine_schedule_with_warmup(optimizer, 4, 40)"), "deepspeed"
    )
    assert not read_back(output, "out").is_unknown("schedule.decay")
    assert old in output.files["train_setup.py"]
    output.files["train_setup.py"] = output.files["train_setup.py"].replace(old, new)
    assert read_back(output, "out").is_unknown("schedule.decay")


def test_an_edited_constant_is_read_from_the_code():
    output = write_job(
        job_with("transformers.get_cosine_schedule_with_warmup(optimizer, 4, 40)"), "deepspeed"
    )
    output.files["train_setup.py"] = output.files["train_setup.py"].replace(
        "DECAY_END = 40", "DECAY_END = 90"
    )
    assert read_back(output, "out").plan.schedule.decay_end == 90


TRAINER_LAUNCH = (
    "torchrun --nproc_per_node 2 run_clm.py --output_dir out --do_train --learning_rate 1e-4 "
    "--per_device_train_batch_size 2 --max_steps 100 --deepspeed ds.json\n"
)


@pytest.mark.parametrize(
    ("release", "first_lr", "runs_on"), [("0.14.4", 1e-4, True), ("0.16.0", 0, True), ("0.19.3", 0, False)]
)
def test_a_deepspeed_pin_decides_the_curve_of_a_trainer_job(release, first_lr, runs_on):
    config = {
        "train_micro_batch_size_per_gpu": 2,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
        "scheduler": {"type": "WarmupCosineLR", "params": {"total_num_steps": 80, "warmup_num_steps": 10}},
    }
    beside = {"ds.json": json.dumps(config), "requirements.txt": f"deepspeed=={release}\n"}
    hosted = read({"run.sh": TRAINER_LAUNCH, **beside})
    assert hosted.dialect == "huggingface"
    assert (hosted.plan.schedule.first_lr, bool(hosted.plan.schedule.runs_on)) == (first_lr, runs_on)
    assert hosted.plan.schedule == read(beside, world_size=2).plan.schedule


@pytest.mark.parametrize("release", ["0.14.4", "0.16.0", "0.19.3"])
@pytest.mark.parametrize("length", ["--max_steps 100", "--num_train_epochs 3"])
@pytest.mark.parametrize(
    ("name", "params"),
    [
        ("WarmupLR", {}),
        ("WarmupLR", {"warmup_max_lr": "auto"}),
        ("WarmupDecayLR", {"warmup_max_lr": "auto", "total_num_steps": "auto"}),
        ("WarmupCosineLR", {"total_num_steps": 80}),
        ("WarmupCosineLR", {"total_num_steps": "auto"}),
    ],
)
def test_a_trainer_job_keeps_its_pinned_curve_when_it_is_rewritten(name, params, length, release):
    files = {
        "run.sh": TRAINER_LAUNCH.replace("--max_steps 100", length),
        "ds.json": {
            "train_micro_batch_size_per_gpu": "auto",
            "scheduler": {"type": name, "params": {"warmup_num_steps": 10, **params}},
        },
        "requirements.txt": f"deepspeed=={release}\n",
    }
    output = write_job(read(files), "huggingface")
    assert unexplained(output, read_back(output, "out")) == []
