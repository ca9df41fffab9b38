from pathlib import Path

import pytest

import cfgx
from tests.jobs import checked

AMP = "from colossalai.amp import AMP_TYPE\n"
ZERO = "zero = dict(model_config=dict(shard_strategy=strategy(), {}))\n"


def found(text, release=None):
    dialect = f"colossalai-gpc@{release}" if release else "colossalai-gpc"
    return {
        (each.code, each.severity) for each in checked({"config.py": text}, dialect=dialect, world_size=8)
    }


@pytest.mark.parametrize(
    ("text", "release", "code", "severity"),
    [
        ("fp16 = dict(initial_scale=4)", "0.2.5", "fp16-section", "error"),
        ("fp16 = dict(initial_scale=4)", None, "fp16-section", "warning"),
        ("fp16 = dict(**shared())", "0.2.5", "fp16-section", None),
        ("fp16 = dict(mode='naive')", "0.2.5", "fp16-section", "error"),
        (AMP + "fp16 = dict(mode=AMP_TYPE.NAIVE)\nzero = dict()", None, "fp16-with-zero", "error"),
        (AMP + "fp16 = dict(mode=AMP_TYPE.TORCH)", "0.2.5", "amp-needs-torch-1", None),
        ("parallel = dict(tensor=2)", None, "invalid-setting", "error"),
        ("parallel = dict(tensor=dict(size=8, mode='2.5d'))", None, "tensor-mode-size", "error"),
        ("parallel = dict(pipeline=2)", "0.2.5", "num-micro-batches", "warning"),
        ("from base import *\nLR = 1\nparallel = dict(pipeline=2)", "0.2.5", "num-micro-batches", None),
        ("zero = dict(level=2)", "0.2.5", "zero-section", "error"),
        ("zero = dict(level=2)", None, "zero-section", None),
        (ZERO.format("offload_config=dict(device='cpu')"), "0.1.2", "zero-section", None),
        (ZERO.format("offload_config=dict(device='cpu')"), "0.1.5", "zero-section", "error"),
        (ZERO.format("offload_config=dict(device='cpu')"), "0.2.5", "zero-section", "warning"),
    ],
)
def test_a_config(text, release, code, severity):
    assert [each for name, each in found(text, release) if name == code] == ([severity] if severity else [])


@pytest.mark.parametrize(
    "value", ["None", "0", "-1", "'two'", "2.5", "[1]", "dict(a=1)", "dict(**f())", "f()", "1e999", "10**400"]
)
def test_an_odd_value_never_crashes_a_rule(value):
    for text in (
        "parallel = {0}\nfp16 = {0}\nzero = {0}\ngradient_handler = {0}\ngradient_accumulation = {0}",
        "parallel = dict(pipeline=2, tensor=dict(size={0}, mode={0}))\nNUM_MICRO_BATCHES = {0}",
        "parallel = dict(pipeline={0}, tensor=dict(size=8, mode='2.5d', depth={0}))",
        "fp16 = dict(mode={0})\ngradient_handler = [{0}, dict(type={0})]",
        "zero = dict(model_config=dict(tensor_placement_policy={0}), optimizer_config=dict(min_scale={0}))",
        "zero = dict(model_config={0}, optimizer_config={0})",
    ):
        assert ("missing-import", "error") in found(AMP + text.format(value), "0.5.0")


def test_story_1_reports_the_data_size_as_never_read():
    path = Path(__file__).parents[3] / "examples/stories/1-megatron-to-gpc/hand_port.py"
    messages = [finding.message for finding in cfgx.check(path, world_size=8).findings]
    assert any(message.startswith("parallel.data is never read") for message in messages)


@pytest.mark.parametrize(
    ("config", "code"),
    [
        ("parallel = dict(pipeline=0)\n", "invalid-setting"),
        ('parallel = dict(tensor=dict(size=2, mode="1d", foo=1))\n', "invalid-setting"),
        (
            "from colossalai.legacy.amp import AMP_TYPE\nfp16 = dict(mode=AMP_TYPE.NAIVE, foo=1)\n",
            "fp16-section",
        ),
    ],
)
def test_a_rule_that_explains_a_setting_replaces_the_general_warning(config, code):
    codes = {code for code, _ in found(config, "0.5.0")}
    assert code in codes
    assert not codes & {"unknown-setting", "invalid-value"}
