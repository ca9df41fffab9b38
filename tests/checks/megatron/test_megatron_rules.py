import pytest

from cfgx.checks.registry import rules_in
from cfgx.checks.rules.megatron._examples import deepspeed_example, script
from cfgx.schemas.keys import schema
from tests.jobs import checked

TP, PP = "--tensor-model-parallel-size", "--pipeline-model-parallel-size"
GROUPS = f"{TP} 4 --group-query-attention --num-query-groups 2"
LONG_ROPE = "--position-embedding-type rope --seq-length 2048"


def findings(flags, release=None, without="", files=None, **options):
    job = {"train.sh": script(flags, without), **(files or {})}
    return checked(job, dialect=release and f"megatron@{release}", **options)


def severities(found, code):
    return {finding.severity for finding in found if finding.code == code}


def test_every_flag_that_a_rule_names_exists():
    named = {name for rule in rules_in("megatron") for name in rule.settings}
    assert not {name for name in named if name not in schema("megatron")}


@pytest.mark.parametrize("release", [None, "0.8.0", "0.12.0", "0.21.0"])
def test_a_plain_job_gets_no_finding(release):
    assert not findings("", release)


@pytest.mark.parametrize(
    ("flags", "release", "code", "severity"),
    [
        ("--fp16", None, "conflicting-flags", "error"),
        ("--fp16 --their-own-flag", None, "conflicting-flags", "warning"),
        ("--fp16 $EXTRA", "0.21.0", "conflicting-flags", "warning"),
        ("--fp16 --load $CHECKPOINT", "0.21.0", "conflicting-flags", "error"),
        (f"{TP} $TP", "0.21.0", "heads-not-divisible", None),
        (f"{TP} 8 --use-checkpoint-args --load base", "0.21.0", "heads-not-divisible", None),
        (GROUPS, "0.15.0", "query-groups-not-divisible", "error"),
        (GROUPS, "0.16.0", "query-groups-not-divisible", None),
        (LONG_ROPE, "0.19.0", "sequence-exceeds-positions", "error"),
        (LONG_ROPE, "0.21.0", "sequence-exceeds-positions", "warning"),
        (f"{PP} 8", "0.9.0", "layers-not-divisible", "warning"),
        (f"{PP} 8", None, "layers-not-divisible", "error"),
        ("--save out", "0.12.0", "checkpoint-flags-incomplete", "error"),
        ("--save out", "0.21.0", "checkpoint-flags-incomplete", "warning"),
        ("--recompute-granularity full --recompute-method block", "0.21.0", "recompute-incomplete", "error"),
        ("--train-iters 5 --lr-warmup-iters 5", None, "warmup-too-long", "error"),
        ("--train-iters 5 --lr-warmup-iters 5 --skip-train", None, "warmup-too-long", None),
        ("--checkpoint-activations", "0.21.0", "flag-not-in-release", "error"),
        ("--checkpoint-activations", None, "flag-not-in-release", "warning"),
        ("--checkpoint-activations --their-own-flag", None, "flag-not-in-release", None),
        ("--rampup-batch-size 16 16 100 --fp16", "0.21.0", "conflicting-flags", "error"),
        ("--weight-dec 0.1", "0.21.0", "unknown-setting", "error"),
        ("--weight-dec 0.1", None, "unknown-setting", "warning"),
        ("--gradient-accumulation-steps 4", "0.21.0", "unknown-setting", "error"),
        ("--our-lora --our-rank 8 --our-alpha 2", "0.21.0", "unknown-setting", "warning"),
        ("--swiglu true", "0.21.0", "stray-word", "error"),
        ("--swiglu true", None, "stray-word", "warning"),
        ("", "0.17.0", "missing-flag", "error"),
        ("--seed 1 --seed 01", None, "repeated-flag", None),
        (f"{TP} 1 --sequence-parallel", None, "flag-has-no-effect", "warning"),
    ],
)
def test_the_severity_follows_what_is_known(flags, release, code, severity):
    assert severities(findings(flags, release), code) == {severity} - {None}


@pytest.mark.parametrize(
    ("files", "severity"),
    [
        ({"pretrain_gpt.py": "def extra(parser):\n    parser.add_argument('--our-rank')\n"}, "info"),
        ({"pretrain_gpt.py": "from ours import extra\npretrain(extra_args_provider=extra)\n"}, "warning"),
        ({"pretrain_gpt.py": "pretrain()\n", "megatron/training/arguments.py": "x = 1\n"}, "warning"),
    ],
)
def test_a_flag_that_the_program_may_register_is_no_error(files, severity):
    assert severities(findings("--our-rank 8", "0.21.0", files=files), "unknown-setting") == {severity}


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (f"{TP} 8", "Use a tensor parallel size of 4, or 8 or 16 heads."),
        (f"{PP} 8", "Use a pipeline parallel size of 4, or 8 or 16 layers."),
        ("--context-parallel-size 4 --seq-length 1020", "Use a sequence length of 1016 or 1024."),
        (f"{PP} 4 --num-layers-per-virtual-pipeline-stage 1 --global-batch-size 24", "of 16 or 32."),
    ],
)
def test_arithmetic_shows_the_nearest_values(flags, words):
    assert any(words in finding.hint for finding in findings(flags, "0.21.0"))


@pytest.mark.parametrize(
    ("export", "gpu", "severity"),
    [("", None, "warning"), ("8", None, "warning"), ("8", "h100", "error"), ("8", "b200", None)],
)
def test_the_connections_depend_on_the_gpu(export, gpu, severity):
    job = script(f"{TP} 2").partition("\n")[2]
    text = f"export CUDA_DEVICE_MAX_CONNECTIONS={export}\n{job}" if export else job
    found = checked({"train.sh": text}, dialect="megatron@0.21.0", **({"gpu": gpu} if gpu else {}))
    assert severities(found, "device-connections") == {severity} - {None}


def test_zero_2_with_a_real_pipeline_names_both():
    job = deepspeed_example(f"--zero-stage 2 {PP} 2", "", '"zero_optimization": {"stage": 2}').bad
    (message,) = [f.message for f in checked({"train.sh": job}) if f.severity == "error"]
    assert "zero_optimization.stage" in message
    assert PP in message


@pytest.mark.parametrize(
    ("flags", "code", "setting"),
    [
        ("--micro-batch-size 0", "flag-out-of-range", "--micro-batch-size"),
        ("--tokenizer-type NullTokenizer --vocab-size 0", "tokenizer-incomplete", "--vocab-size"),
        ("--ours 1 --ours 2", "repeated-flag", "--ours"),
    ],
)
def test_a_finding_names_the_setting_that_it_explains(flags, code, setting):
    found = findings(flags, "0.21.0")
    assert any(finding.code == code and setting in finding.about for finding in found)
    assert not {finding.code for finding in found} & {"invalid-value", "unknown-setting"}
