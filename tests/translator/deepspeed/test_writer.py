import json

import pytest

from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import read

JOB = {
    "train_micro_batch_size_per_gpu": 4,
    "zero_optimization": {"stage": 2},
    "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
}


def rewritten(**keys):
    output = write_job(read({"ds.json": JOB | keys}, world_size=8), "deepspeed")
    return json.loads(output.files["ds_config.json"]), {row.setting: row.fate for row in build_ledger(output)}


def test_16_bit_optimizer_states_keep_the_master_weights_that_they_need():
    section = {"enabled": True, "bf16_master_weights_and_grads": True, "bf16_optimizer_states": True}
    assert rewritten(bf16=section)[0]["bf16"] == section


def test_its_own_tuning_is_written_through_in_current_spelling():
    zero = {"stage": 2, "cpu_offload": True, "reduce_bucket_size": 1000}
    config, fates = rewritten(zero_optimization=zero, steps_per_print=5)
    assert config["zero_optimization"]["offload_optimizer"]["device"] == "cpu"
    assert (config["zero_optimization"]["reduce_bucket_size"], config["steps_per_print"]) == (1000, 5)
    assert set(fates.values()) == {"exact"}


@pytest.mark.parametrize(("kind", "stage", "warnings"), [("Adam", 1, []), ("Lamb", 0, ["stage-0-defect"])])
def test_only_an_elementwise_optimizer_is_moved_off_stage_0(kind, stage, warnings):
    config = {"train_batch_size": 8, "fp16": {"enabled": True}, "optimizer": {"type": kind, "params": {}}}
    output = write_job(read({"ds.json": config}, world_size=2), "deepspeed")
    assert json.loads(output.files["ds_config.json"])["zero_optimization"]["stage"] == stage
    assert [finding.code for finding in output.findings] == warnings
