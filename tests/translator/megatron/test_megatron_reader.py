"""The Megatron reader. Rates of old releases and of Megatron-DeepSpeed are from their own schedulers."""

import json

import pytest

from cfgx.base.findings import CfgxError
from tests.translator.megatron.jobs import (
    BATCH,
    JOB,
    SHAPE,
    codes,
    rates,
    read_flags,
    read_script,
    roles,
    values,
)

FSDP = "--use-megatron-fsdp --ckpt-format fsdp_dtensor"
RAMPUP = "--rampup-batch-size 2 2 20"

PLANS = [
    (
        "--micro-batch-size 2 --num-layers 2 --train-iters 5",
        {"batch.global": 16, "precision.dtype": "fp32", "optimizer.clip_norm": 1.0, "optimizer.lr": "?"}
        | {"optimizer.weight_decay": 0.01, "schedule.decay": "linear", "model.hidden_dropout": 0.1},
    ),
    (f"{JOB} --lr=0.5 --train-iters 1_000", {"optimizer.lr": 0.5, "run.steps": 1000}),
    (f"{JOB} --tensor_model_parallel_size 2", {"parallel.data": 4}),
    (f"{JOB} --mine --my-list a b --fp16", {"precision.loss_scale": 2**32, "precision.gradients": "half"}),
    (f"{JOB} --fp16 --loss-scale 128", {"precision.dynamic_scale": False, "precision.hysteresis": None}),
    (f"{JOB} --bf16 --loss-scale 128", {"precision.gradients": "fp32", "precision.loss_scale": None}),
    (f"{JOB} --sequence-parallel --num-query-groups 2", {"parallel.sequence": False, "model.kv_heads": 8}),
    (f"{JOB} --num-experts 8 --expert-model-parallel-size 4", {"parallel.data": 8, "parallel.expert": 4}),
    (
        f"{JOB} --pipeline-model-parallel-size 2 --pipeline-model-parallel-layout 'Et|(t|)*4t|tL|'",
        {"parallel.chunks": 4},
    ),
    (f"{JOB} --data-parallel-sharding-strategy optim_grads", {"sharding.stage": 0}),
    (f"{JOB} {FSDP}", {"sharding.stage": 3}),
    (f"{JOB} --use-custom-fsdp", {"sharding.stage": 0}),
    (f"{JOB} --use-torch-fsdp2", {"sharding.stage": 3}),
    (f"{JOB} --checkpoint-activations --mock-data", {"recompute.mode": "full"}),
    (f"{JOB} --activations-checkpoint-method block", {"recompute.mode": "full"}),
    (f"{JOB} --recompute-granularity full --recompute-activations", {"recompute.mode": "selective"}),
    (f"{JOB} --hidden-size 4096 --swiglu", {"model.ffn": 10880, "model.activation": "swiglu"}),
    (f"{JOB} --vocab-size 50257 --tensor-model-parallel-size 4", {"model.vocab": 50688}),
    (f"{JOB} --data-impl mmap --tensor-model-parallel-size 16", {"parallel.tensor": 8}),
    (f"{SHAPE} --batch-size 4 --model-parallel-size 2 --train-it 9", {"batch.global": 16, "run.steps": 9}),
    (f"{JOB} --lr $RATE --train-iters 1e3", {"optimizer.lr": "?", "run.steps": "?", "batch.global": 8}),
    (f'{JOB} --bf16 $EXTRA_ARGS "$@"', {"precision.dtype": "bf16", "batch.global": 8}),
    (f"{JOB} --$DTYPE", {"precision.dtype": "?", "batch.global": 8}),
    (f"{JOB} --yaml-cfg absent.yaml", {"precision.dtype": "?", "batch.micro": "?"}),
]  # fmt: skip


@pytest.mark.parametrize(("flags", "expected"), PLANS)
def test_plan(flags, expected):
    assert values(read_flags(flags), expected) == expected


FIRST = "--batch-size 2 --model-parallel-size 1 --train-iters 9 --lr-decay-iters 8 --warmup 0.25"
TOKENS = f"{BATCH} --no-pipeline-parallel --lr-decay-style cosine --min-lr 0.1"
RATES = [
    (f"{FIRST} --min-lr 0.3", [0, 0.5, 1, 0.875, 0.75, 0.625, 0.5, 0.5, 0.5]),
    (f"{FIRST} --lr-decay-style cosine", [0, 0.5, 1, 0.9619, 0.8536, 0.6913, 0.5, 0.5, 0.5]),
    (f"{FIRST} --lr-decay-style exponential", [0, 0.5, 1, 0.917, 0.8409, 0.7711, 0.7072, 0.7072, 0.7072]),
    (
        f"{TOKENS} --train-iters 100 --train-tokens 800 --lr-warmup-tokens 200 --lr-decay-tokens 600",
        [0, 0, 0.4, 0.8, 0.978, 0.8145, 0.55, 0.2855, 0.122, 0.1],
    ),
    (
        f"{TOKENS} --train-iters 8 --lr-warmup-iters 2 --lr-decay-tokens 480",
        [0, 0.5, 1, 0.9141, 0.6891, 0.4109, 0.1859, 0.1],
    ),
    (f"{TOKENS} --train-iters 8 --lr-warmup-tokens 160", [0, 0, 0.5, 1, 0.55, 0.3778, 0.2318, 0.1343]),
    (
        f"{TOKENS} --train-samples 50 {RAMPUP} --lr-warmup-samples 10",
        [0, 0.2, 0.4, 0.6, 0.8, 0.9945, 0.951, 0.8145, 0.55, 0.2855],
    ),
    (
        f"{TOKENS} --train-samples 15 --rampup-batch-size 2 2 40",
        [1, 0.9611, 0.8511, 0.6891, 0.503, 0.325, 0.1859, 0.1098, 0.1],
    ),
]


@pytest.mark.parametrize(("flags", "expected"), RATES)
def test_rates_of_other_releases(flags, expected):
    assert rates(read_flags(f"{SHAPE} --lr 1 {flags}", ranks=2).plan) == pytest.approx(expected, abs=6e-5)


@pytest.mark.parametrize(
    ("dialect", "ramp"),
    [(None, ((0, 2), (4, 4), (6, 6), (7, 8))), ("megatron@0.21.0", ())],
)
def test_rampup_counts_only_where_the_release_has_it(dialect, ramp):
    reading = read_flags(f"{SHAPE} {BATCH} --train-samples 50 {RAMPUP}", ranks=2, dialect=dialect)
    assert reading.plan.batch.ramp == ramp
    assert ("ramp-ignored" in codes(reading, "warning")) == (not ramp)


@pytest.mark.parametrize(
    ("flags", "release"),
    [
        (JOB, "0.21.0"),
        (f"{JOB} --data-impl mmap", "23.06"),
        (f"{JOB} --activations-checkpoint-method uniform", "2.6"),
        (f"{JOB} --lr-decay-tokens 100", "mds"),
        (f"{SHAPE} --batch-size 4 --train-iters 5", "1.1"),
    ],
)
def test_release_follows_the_spellings(flags, release):
    assert read_flags(flags).release == release


@pytest.mark.parametrize(
    ("flags", "code"),
    [
        ("--global-batch-size 12", "batch-not-divisible"),
        ("--tensor-model-parallel-size 16", "world-not-divisible"),
        ("--num-experts 16 --expert-model-parallel-size 16", "world-not-divisible"),
        ("--train-iters 1e3", "invalid-flag-value"),
        (f"--lr-warmup-iters {'9' * 400}", "invalid-flag-value"),
        ("--seed", "invalid-flag-value"),
    ],
)
def test_what_megatron_refuses_is_an_error(flags, code):
    assert code in codes(read_flags(f"{JOB} {flags}", dialect="megatron@0.21.0"), "error")


def test_a_fork_or_an_old_release_gets_no_error():
    assert not codes(read_flags(f"{JOB} --checkpoint-activations --mock-data"), "error")
    assert not codes(read_flags(f"{JOB} --rotary-base 1e6 --their-own-flag"), "error")


def test_flags_without_effect_are_inert():
    idle = "--sgd-momentum 0.5 --hysteresis 3 --moe-aux-loss-coeff 0.1 --fp8-margin 1 --rotary-percent 0.5"
    found = roles(read_flags(f"--lr 2 {JOB} --bf16 {idle} --their-own-flag 3"))
    assert {name for name, role in found.items() if role == "inert"} == {
        *idle.split()[::2],
        "--lr (overridden)",
    }
    assert found["--their-own-flag"] == "unknown"


def test_a_flag_under_an_unknown_test_hides_only_its_own_keys():
    script = f"""if [ "$(hostname)" = big ]; then MORE="--use-distributed-optimizer"; else MORE=""; fi
        torchrun --nproc_per_node 8 pretrain_gpt.py {JOB} $MORE --bf16 $EXTRA"""
    reading = read_script(script)
    assert [key for key in reading.unknown_keys() if key != "model.vocab"] == ["sharding.stage"]


def test_fine_tuning_counts_epochs():
    flags = f"{SHAPE} --task MNLI --micro-batch-size 8 --epochs 3 --lr 1 --lr-warmup-fraction 0.1"
    expected = {"run.epochs": 3, "run.steps": "?", "schedule.warmup_end": "?", "model.family": "bert"}
    assert values(read_flags(flags, program="tasks/main.py"), expected) == expected


def test_the_program_fills_only_what_the_parser_leaves_open():
    program = """
parser.add_argument("--their-own-flag", type=int)
pretrain(args_defaults={"lr": 0.25, "clip_grad": 5.0, "micro_batch_size": 4})
"""
    flags = f"{SHAPE} {BATCH} --train-iters 6 --their-own-flag 1"
    reading = read_flags(flags, files={"pretrain_gpt.py": program})
    expected = {"optimizer.lr": 0.25, "optimizer.clip_norm": 1.0, "batch.micro": 1}
    assert values(reading, expected) == expected
    assert any("a flag of pretrain_gpt.py" in finding.message for finding in reading.findings)


FORMS = {
    "job.txt": "--micro-batch-size 2 --global-batch-size 32\n--train-iters 9 --bf16 --disable-bias-linear\n",
    "model_config.yaml": """
ENV_VARS: {BATCH: 32}
MODEL_ARGS:
  --micro-batch-size: 2
  --global-batch-size: ${BATCH}
  --train-iters: 9
  --bf16: true
  --fp16: false
  --disable-bias-linear:
  --save: ${CHECKPOINTS}/run
""",
    "gpt_config.yaml": """
language_model: {add_bias_linear: False, num_moe_experts: null}
model_parallel:
  tensor_model_parallel_size: 1
  bf16: True
micro_batch_size: 2
global_batch_size: 32
train_iters: 9
""",
    "fragment.sh": """
ARGS="--micro-batch-size 2 --global-batch-size 32 --train-iters 9
      --bf16 --disable-bias-linear"
""",
}


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_job(name):
    expected = {"batch.accumulation": 4, "run.steps": 9, "precision.dtype": "bf16", "model.bias": False}
    reading = read_script(FORMS[name], name=name, world_size=4)
    assert values(reading, expected) == expected
    assert not codes(reading, "warning")


def test_yaml_cfg_replaces_the_command_line():
    files = {"gpt_config.yaml": FORMS["gpt_config.yaml"]}
    assert read_flags("--yaml-cfg gpt_config.yaml --train-iters 5", files=files).plan.run.steps == 9


def test_a_script_that_starts_nothing_is_refused():
    with pytest.raises(CfgxError, match="starts no Megatron job"):
        read_script("echo hello", dialect="megatron")


ENGINE = {
    "train_micro_batch_size_per_gpu": 1,
    "gradient_clipping": 0.5,
    "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}},
    "fp16": {"enabled": True, "initial_scale_power": 11},
    "optimizer": {"type": "Adam", "params": {"lr": "auto"}},
}
ON_DEEPSPEED = f"{JOB} --fp16 --clip-grad 2 --deepspeed --deepspeed_config ds.json --zero-stage 1"


def test_the_json_wins_for_the_engine_and_the_flags_for_the_optimizer():
    heredoc = f"cat > ds.json <<EOF\n{json.dumps(ENGINE)}\nEOF\n"
    reading = read_script(f"{heredoc}deepspeed --num_gpus 8 pretrain_gpt.py {ON_DEEPSPEED}")
    expected = {"sharding.stage": 2, "offload.optimizer": "cpu", "optimizer.clip_norm": 0.5}
    expected |= {"precision.loss_scale": 2048, "optimizer.lr": 1}
    assert (reading.dialect, values(reading, expected)) == ("megatron", expected)
    assert {roles(reading)[name] for name in ("--clip-grad", "--zero-stage", "optimizer.params.lr")} == {
        "inert"
    }
    assert "--clip-grad 0.5 --loss-scale 0 --initial-loss-scale 2048" in " ".join(reading.native["argv"])
    assert any("DeepSpeed's engine" in gap for gap in reading.native["gaps"])


def test_a_missing_json_hides_only_what_it_decides():
    expected = {
        "sharding.stage": "?",
        "optimizer.clip_norm": "?",
        "precision.dtype": "fp16",
        "batch.global": 8,
    }
    assert values(read_flags(ON_DEEPSPEED), expected) == expected


def test_the_upgrade_names_what_it_cannot_carry():
    native = read_flags(
        f"{JOB} --layernorm-epsilon 1e-6 --data-impl mmap --their-own-flag --min-lr $LEAST"
    ).native
    assert native["argv"][-2:] == ["--norm-epsilon", "1e-6"]
    assert [gap.rpartition(" ")[2] for gap in native["gaps"]] == ["--their-own-flag", "--min-lr"]
    assert native["unknown"] == ["schedule"]
