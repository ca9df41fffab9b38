import json

import pytest

from cfgx.translator.write import write_job
from tests.jobs import read


@pytest.mark.parametrize(("kind", "stage", "warnings"), [("Adam", 1, []), ("Lamb", 0, ["stage-0-defect"])])
def test_only_an_elementwise_optimizer_is_moved_off_stage_0(kind, stage, warnings):
    config = {"train_batch_size": 8, "fp16": {"enabled": True}, "optimizer": {"type": kind, "params": {}}}
    output = write_job(read({"ds.json": config}, world_size=2), "deepspeed")
    assert json.loads(output.files["ds_config.json"])["zero_optimization"]["stage"] == stage
    assert [finding.code for finding in output.findings] == warnings
