import pytest

import cfgx
from cfgx.base.findings import CfgxError
from cfgx.translator.dialects import TARGETS
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.jobs import checked, read, roles, values
from tests.translator.paddle.launches import (
    ERNIE,
    ERNIE_DYNAMIC,
    GPT,
    GPT_DYNAMIC,
    PRETRAINING,
    STORY,
    TRAINER,
    launch,
)

STORY_FILES = {name: (STORY / name).read_text() for name in ("run.sh", "run_pretrain_static.py")}
FORMERS = "stage: SFT\ntrain_dataset_prob: '1.0'\nper_device_train_batch_size: 2\nmax_steps: 9\n"
SHARDED = "--micro_batch_size 4 --global_batch_size 64 --dp_degree 2 --sharding_degree 4"


def batch(micro, accumulation, data):
    return {
        "batch.micro": micro,
        "batch.accumulation": accumulation,
        "parallel.data": data,
        "batch.global": micro * accumulation * data,
    }


CASES = {
    "story": (
        STORY_FILES,
        batch(16, 2, 1) | {"precision.dtype": "fp16", "run.steps": 4000, "model.layers": 12},
    ),
    "sharding ranks are data ranks": (
        launch(f"{ERNIE} {SHARDED} --use_sharding true", 8),
        batch(4, 2, 8) | {"sharding.stage": 3},
    ),
    "no switch, no merge": (
        launch(f"{ERNIE} {SHARDED} --max_steps 5", 8),
        batch(4, 1, 8) | {"sharding.stage": 0, "run.steps": 10},
    ),
    "rounded": (launch(f"{ERNIE} --micro_batch_size 32 --global_batch_size 96", 2), batch(32, 1, 2)),
    "bare switch": (launch(f"{ERNIE} --use_amp --seed 1"), {"precision.dtype": "fp32"}),
    "static recompute": (launch(f"{ERNIE} --use_recompute true"), {"recompute.mode": "none"}),
    "dynamic recompute": (
        launch(f"{ERNIE_DYNAMIC} --use_recompute 1 --use_amp y"),
        {"recompute.mode": "full", "precision.weights": "master"},
    ),
    "an update before the gate": (
        launch(f"{ERNIE_DYNAMIC} --global_batch_size 16")
        | {"run_pretrain.py": "optimizer.step()\nif n % args.accumulate_steps: pass"},
        batch(8, 1, 1) | {"schedule.hold": 2},
    ),
    "gpt never accumulates": (launch(f"{GPT_DYNAMIC} --global_batch_size 64", 2), batch(8, 1, 2)),
    "gpt hybrid": (
        launch(
            f"{GPT_DYNAMIC} --local_batch_size 16 --sharding_degree 2 --mp_degree 2 --sharding_stage 2", 4
        ),
        batch(8, 2, 2) | {"sharding.stage": 2},
    ),
    "degrees give the world": (
        launch(f"{GPT} --dp_degree 2 --mp_degree 2", launcher="--log_dir log"),
        {"parallel.world": 4},
    ),
    "more nodes": (launch(f"{ERNIE} --dp_degree 32", 8), {"parallel.world": 32}),
    "trainer": (
        launch(
            f"{TRAINER} --gradient_accumulation_steps 4 --sharding stage2 --tensor_parallel_degree 2 --bf16",
            8,
        ),
        batch(2, 4, 4)
        | {"sharding.stage": 2, "precision.dtype": "bf16", "optimizer.clip_norm": 1.0, "run.steps": "?"},
    ),
    "one rank drops degrees": (
        launch(f"{TRAINER} --sharding stage3 --tensor_parallel_degree 2"),
        {"sharding.stage": 0, "parallel.tensor": 1},
    ),
    "a group of one": (
        launch(f"{TRAINER} --sharding stage2 --sharding_parallel_degree 1", 4),
        {"sharding.stage": 0},
    ),
    "a ratio rounds down": (
        launch(f"{TRAINER} --max_steps 99 --warmup_ratio 0.1"),
        {"schedule.warmup_end": 9},
    ),
    "steps beat the ratio": (
        launch(f"{TRAINER} --max_steps 99 --warmup_ratio 0.1 --warmup_steps 3"),
        {"schedule.warmup_end": 3},
    ),
    "pretraining floor": (launch(f"{PRETRAINING} --max_steps 99"), {"schedule.min_lr": 1e-5}),
    "flags beat the file": (
        launch("train.py a.json --learning_rate 0.5", 2)
        | {"a.json": {"per_device_train_batch_size": 3, "learning_rate": 0.1, "recompute": 1}},
        batch(3, 1, 2) | {"optimizer.lr": 0.5, "recompute.mode": "full"},
    ),
    "a missing file": (launch("train.py a.json", 2), {"batch.micro": "?", "precision.dtype": "?"}),
    "formers shards by default": (
        launch(f"{TRAINER} --tensor_model_parallel_size 2 --recompute_granularity full", 4),
        {"sharding.stage": 1, "parallel.data": 2, "recompute.mode": "full"},
    ),
    "formers' command": (
        {"run.sh": "CUDA_VISIBLE_DEVICES=0,1 paddleformers-cli train a.yaml max_steps=7", "a.yaml": FORMERS},
        batch(2, 1, 2) | {"precision.dtype": "bf16", "run.steps": 7},
    ),
    "the program's own default": (
        launch(ERNIE) | {"run_pretrain_static.py": "p.add_argument('--micro_batch_size', default=3)"},
        {"batch.micro": 3},
    ),
    "the program's own optimizer": (
        launch(TRAINER) | {"run_finetune.py": "Trainer(optimizers=(adam, curve))"},
        {"optimizer.lr": "?", "schedule.decay": "?"},
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_job_reads_as_it_runs(name):
    files, expected = CASES[name]
    reading = read(files)
    assert (reading.dialect, values(reading, expected)) == ("paddle", expected)


@pytest.mark.parametrize(
    ("launcher", "world"),
    [
        ('--gpus "1"', 1),
        ("--gpus=4,5,6", 3),
        ("--devices 0,1 --nnodes 4 --master a:1", 8),
        ("--ips a,b --xpus 0,1,2", 6),
        ("--nproc_per_node 2", 2),
        ("--gpus $CARDS", "?"),
        ("--log_dir log", "?"),
    ],
)
def test_the_launcher_counts_device_ids(launcher, world):
    assert values(read(launch(TRAINER, launcher=launcher)), ["parallel.world"]) == {"parallel.world": world}


USUAL = "--per_device_train_batch_size 2 --do_train --output_dir out --fp16"


@pytest.mark.parametrize(
    ("files", "is_paddle"),
    [
        (launch(f"run.py {USUAL} --tensor_model_parallel_size 2 --pipeline_model_parallel_size 2", 4), True),
        ({"run.sh": f"fleetrun --gpus 0 run.py {USUAL}"}, True),
        ({"run.sh": f"python run.py {USUAL} --device gpu"}, True),
        ({"run.sh": f"python run.py {USUAL}", "run.py": "from paddlenlp.trainer import Trainer"}, True),
        ({"a.json": {"per_device_train_batch_size": 1, "sharding": "stage2", "do_train": True}}, True),
        (
            {
                "a.yaml": FORMERS
                + "tensor_model_parallel_size: 2\npipeline_model_parallel_size: 2\noutput_dir: a"
            },
            True,
        ),
        ({"run.sh": f"python run.py {USUAL} --fp16_opt_level O2"}, False),
        ({"run.sh": f"torchrun run.py {USUAL} --sharding stage2"}, False),
        (
            {"run.sh": "python pretrain_gpt.py --micro_batch_size 1 --global_batch_size 8 --train-iters 9"},
            False,
        ),
        ({"a.json": {"gradient_accumulation_steps": 2, "train_batch_size": 8}}, False),
    ],
)
def test_paddle_is_told_from_its_neighbours(files, is_paddle):
    try:
        dialect = read(files).dialect
    except CfgxError:
        dialect = None
    assert (dialect == "paddle") == is_paddle


def test_what_the_program_ignores_is_inert():
    found = roles(
        read(launch(f"{ERNIE} --use_amp true --scale_loss 8 --lr_decay_style cosine --eval_freq 9"))
    )
    assert [found[name] for name in ("--scale_loss", "--lr_decay_style", "--eval_freq")] == [
        "inert",
        "inert",
        "outside",
    ]


@pytest.mark.parametrize(
    ("files", "code"),
    [
        (launch(f"{ERNIE} --dp_degree 4", launcher="--gpus 4"), "world-not-divisible"),
        (launch(f"{ERNIE} --micro_batch_size 8 --global_batch_size 20"), "batch-not-divisible"),
        (launch(f"{ERNIE} --micro_batch_size 8 --global_batch_size 8", 2), "batch-not-divisible"),
        (launch(f"{TRAINER} --sharding stage1 --sharding_parallel_degree 3", 4), "world-not-divisible"),
        (launch(f"{TRAINER} --tensor_parallel_degree 3", 4), "world-not-divisible"),
        (launch(f"{TRAINER} --max_steps 1e4"), "invalid-value"),
        (launch(f"{TRAINER} --sharding offload", 2), "paddle-sharding-refused"),
        (launch(f"{TRAINER} --lr_scheduler_type inverse_sqrt"), "paddle-arguments-refused"),
        (STORY_FILES, "clone-after-minimize"),
    ],
)
def test_a_job_that_cannot_run_has_one_error(files, code):
    assert [finding.code for finding in checked(files) if finding.severity == "error"] == [code]


@pytest.mark.parametrize("value", ["0", "-1", "nan", "x", "$UNSET", "''", "9" * 30, ""])
@pytest.mark.parametrize(
    ("program", "flags"),
    [
        (ERNIE, "micro_batch_size global_batch_size sharding_degree pp_degree max_steps warmup_rate use_amp"),
        (
            f"{GPT_DYNAMIC} --use_pure_fp16 1",
            "micro_batch_size local_batch_size sharding_stage lr_decay_style",
        ),
        (
            f"{TRAINER} --sharding stage2",
            "sharding sharding_parallel_degree tensor_parallel_degree max_steps optim",
        ),
        (
            f"{PRETRAINING} --max_steps 9",
            "lr_scheduler_type decay_steps warmup_steps recompute model_type bf16",
        ),
    ],
)
def test_a_bad_value_is_never_a_crash(program, flags, value):
    for flag in flags.split():
        findings = checked(launch(f"{program} --{flag} {value}", 2))
        assert all(finding.message for finding in findings)


@pytest.mark.parametrize("target", TARGETS)
def test_the_story_converts(target):
    written = write_job(read(STORY_FILES), target)
    back = read_back(written, "out")
    assert not [found for found in unexplained(written, back) if found.weight == "training"]
    assert back.plan.batch.global_ == 32


def test_paddle_is_no_target():
    with pytest.raises(CfgxError, match="source only"):
        write_job(read(STORY_FILES), "paddle")


@pytest.mark.parametrize(("path", "severity"), [("", "error"), ("run_pretrain_static.py", "warning")])
def test_the_story_is_reported_once(path, severity):
    found = [f for f in cfgx.check(STORY / path).findings if f.severity != "info"]
    assert [(f.code, f.severity, f.position.line) for f in found] == [("clone-after-minimize", severity, 25)]


TUNER = """{"dp_degree": "auto", "micro_batch_size": "auto", "max_search_time": 900,
 "model_cfg": {"num_gpus": 8},
 "run_cmd": {"gradient_accumulation_steps": ["params.json", "gradient_accumulation_steps"]}}"""
WRAPPED = """python submit.py --gpus 8 -- torchrun --nproc_per_node 8 train.py --tensor_parallel_degree 2 \\
  --per_device_train_batch_size 2 --learning_rate 1e-5 --output_dir out"""


@pytest.mark.parametrize("files", [{"tuner.json": TUNER}, {"run.sh": WRAPPED}])
def test_what_only_borrows_paddles_names_is_no_job(files):
    with pytest.raises(CfgxError, match="holds no job"):
        read(files)
