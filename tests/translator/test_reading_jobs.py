"""Choosing the reader, and saying what a job leaves open."""

import pytest

from cfgx.base.findings import CfgxError
from cfgx.translator.dialects import TARGETS
from cfgx.translator.ledger import build_ledger
from cfgx.translator.write import write_job
from tests.jobs import codes, read, values

MEGATRON = """
    torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 4 --global-batch-size 64 \\
        --train-iters 100 --lr 1e-4 --weight-decay 0.1 --tensor-model-parallel-size 2 --fp16"""
CONFIG = {"train_micro_batch_size_per_gpu": 4, "fp16": {"enabled": True}, "optimizer": {"type": "Adam"}}
BOTH = {"run.sh": f"{MEGATRON} --deepspeed --deepspeed_config ds.json", "ds.json": CONFIG}


def test_megatron_deepspeed_keeps_its_flags_when_it_is_named_deepspeed():
    reading = read(BOTH, dialect="deepspeed")
    expected = {"parallel.tensor": 2, "optimizer.weight_decay": 0.1, "batch.global": 64}
    assert values(reading, expected) == expected
    assert "read-as" in codes(reading, "info")


@pytest.mark.parametrize(
    ("files", "named", "meant"),
    [
        ({"run.sh": MEGATRON}, "deepspeed", "megatron"),
        ({"run.sh": MEGATRON}, "colossalai", "megatron"),
        ({"ds.json": CONFIG}, "megatron", "deepspeed"),
    ],
)
def test_the_wrong_source_dialect_is_named(files, named, meant):
    with pytest.raises(CfgxError) as raised:
        read(files, dialect=named)
    assert raised.value.finding.code == "wrong-dialect"
    assert f"Name {meant} as the source" in raised.value.finding.hint


def test_a_deepspeed_release_named_for_a_megatron_job_pins_its_config():
    reading = read(BOTH, dialect="deepspeed@0.14.4")
    assert (reading.dialect, reading.job.release) == ("megatron", None)
    assert reading.dialect_job.deepspeed_config.pinned == "0.14.4"


@pytest.mark.parametrize("name", [0, None, [], "${OPTIMIZER}"])
def test_an_optimizer_type_that_is_no_name_is_unknown(name):
    reading = read({"ds.json": CONFIG | {"optimizer": {"type": name}}}, world_size=8)
    assert reading.is_unknown("optimizer.name")


def test_a_forks_adamw_is_adam():
    reading = read({"run.sh": f"{MEGATRON} --optimizer adamw"})
    assert (reading.plan.optimizer.name, reading.plan.optimizer.decay_mode) == ("adam", "decoupled")


def test_two_of_the_three_batch_numbers_are_asked_for():
    names = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    with pytest.raises(CfgxError) as raised:
        write_job(read({"ds.json": dict.fromkeys(names, "auto")}, world_size=8), "megatron")
    assert raised.value.finding.hint == "Add --set batch.micro=VALUE --set batch.accumulation=VALUE"


@pytest.mark.parametrize("asks", ["torch.distributed.get_world_size()", "int(os.getenv('WORLD_SIZE', '1'))"])
def test_a_script_that_asks_for_the_world_size_gets_the_launchers(asks):
    script = f"""
        import os, deepspeed, torch
        config = dict(train_micro_batch_size_per_gpu=4, train_batch_size=4 * 2 * {asks})
        deepspeed.initialize(model=model, config=config)
    """
    launched = read({"run.sh": "deepspeed --num_gpus 8 train.py", "train.py": script})
    assert (launched.plan.batch.global_, launched.plan.batch.accumulation) == (64, 2)
    assert read({"train.py": script}).origins["batch.global"].inputs == ("--world-size",)


@pytest.mark.parametrize(
    ("line", "release", "clip"),
    [
        ("deepspeed>=0.10.0,<=0.16.9", "0.16.9", 0),
        ("deepspeed >= 0.9, < 0.15", "0.14.5", 0),
        ("deepspeed>=0.9.0", None, 1),
        ("deepspeed<1.0", "0.20.3", 1),
    ],
)
def test_an_upper_bound_dates_the_job(line, release, clip):
    reading = read({"ds.json": CONFIG, "requirements.txt": line}, world_size=8)
    assert (reading.release, reading.plan.optimizer.clip_norm) == (release, clip)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("keys", "setting"),
    [
        ({"train_micro_batch_size_per_gpu": 8}, "two micro batches"),
        ({"fp16": {"enabled": False}, "bf16": {"enabled": True}}, "two precisions"),
    ],
)
def test_flags_and_json_that_disagree_do_not_convert_as_the_same_training(keys, setting, target):
    ledger = build_ledger(write_job(read(BOTH | {"ds.json": CONFIG | keys}), target))
    assert [row.fate for row in ledger if row.setting == setting] == ["changed"]
