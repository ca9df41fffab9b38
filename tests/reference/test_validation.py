import json

import pytest

import cfgx
from cfgx.api.verifying import verify_conversion
from cfgx.reference.validation import schema_faults
from tests.conversions.features import JOBS
from tests.conversions.sources import deepspeed, megatron, save, zero

TARGETS = ("deepspeed", "huggingface")


def converted(job, target, folder):
    return cfgx.convert(save(job, folder / "source"), target, output=folder / "out", verify=False)


def faults_with(conversion, **changes):
    (path,) = (path for path in conversion.files if path.endswith("ds_config.json"))
    config = json.loads(conversion.contents[path]) | changes
    return schema_faults(conversion.source, conversion.target.dialect, {path: json.dumps(config)})


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("feature", ["fp16", "zero-3", "optimizer-offload", "pipeline-2"])
def test_what_is_written_matches_its_schema(feature, target, tmp_path):
    conversion = converted(JOBS["megatron"][feature], target, tmp_path)
    assert schema_faults(conversion.source, target, conversion.contents) == []


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("planted", "said"),
    [
        ({"gradient_clipping": "0.5"}, "gradient_clipping: '0.5' is not"),
        ({"zero_optimization": {"stage": 1, "overlap": True}}, "'overlap' was unexpected"),
        ({"gradient_cliping": 0.5}, "Did you mean `gradient_clipping`?"),
        ({"optimizer": {"type": "Adam", "params": {"lr": [1]}}}, "optimizer.params.lr: [1] is not"),
    ],
)
def test_a_planted_value_is_caught(planted, said, target, tmp_path):
    (fault,) = faults_with(converted(deepspeed(zero(1)), target, tmp_path), **planted)
    assert fault.startswith("ds_config.json does not match the schema of deepspeed: ")
    assert said in fault


def test_what_the_source_held_is_no_fault_unless_its_value_changed(tmp_path):
    own = {"steps_per_print": "often", "fp16": {"enabled": True, "of_my_fork": [1, 2]}}
    conversion = converted(deepspeed(own), "deepspeed", tmp_path)
    assert faults_with(conversion, **own) == []
    assert len(faults_with(conversion, steps_per_print="seldom")) == 1


def test_auto_is_no_fault(tmp_path):
    conversion = converted(megatron(), "huggingface", tmp_path)
    assert faults_with(conversion, bf16="auto", zero_optimization={"stage": "auto"}) == []


def test_a_fault_fails_the_conversion_before_any_framework_starts(tmp_path):
    conversion = converted(megatron(), "deepspeed", tmp_path)
    (path,) = (path for path in conversion.files if path.endswith("ds_config.json"))
    conversion.contents[path] = '{"train_batch_size": "many"}'

    verdict = verify_conversion(conversion, (), False, ("no-python", "no-python"), print)

    assert verdict.status == "failed"
    assert verdict.faults[0].startswith("target: ds_config.json does not match")
