import json
from pathlib import Path

import pytest

import cfgx
from cfgx.cli.running import run
from cfgx.memory.estimating import estimate
from cfgx.memory.hardware import parse_hardware
from cfgx.memory.remedies import remedies, spell
from tests.jobs import checked, read

STORY = Path(__file__).parents[2] / "examples/stories/4-host-memory/run.sh"
GPT = """
    torchrun --nproc_per_node 8 pretrain_gpt.py --num-layers 32 --hidden-size 4096 --num-attention-heads 32 \\
      --seq-length 2048 --max-position-embeddings 2048 --vocab-size 50257 --bf16 --lr 1e-4 --train-iters 9 \\
      --global-batch-size 256 """


def megatron(flags):
    return read({"run.sh": f"{GPT}{flags}\n"})


def deepspeed(**zero):
    return {"ds.json": {"train_batch_size": 8, "bf16": {"enabled": True}, "zero_optimization": zero}}


def test_story_4_warns_of_a_risk_and_names_what_fits():
    report = cfgx.estimate_memory(STORY, parameters="9.88B", host_memory="64GB")
    (warning,) = report.findings
    assert (warning.code, warning.severity) == ("host-memory", "warning")
    assert "about 139 GB" in warning.message
    assert 'placement_policy="cuda"' in warning.hint
    assert "does not prove the cause" in warning.hint
    assert cfgx.estimate_memory(STORY, parameters="9.88B", host_memory="64GB", values={"WHERE": "cuda"}).fits


@pytest.mark.frameworks  # convert ends with a smoke run
def test_story_4_keeps_its_offload_when_upgraded(tmp_path, framework_python):
    given = ["--set", "batch.micro=4", "--set", "batch.accumulation=1"]
    assert run(["convert", "colossalai->colossalai", str(STORY), "-o", str(tmp_path / "new"), *given]) == 0
    report = cfgx.estimate_memory(tmp_path / "new", parameters="9.88B")
    assert (report.reading.plan.offload.optimizer, report.reading.plan.offload.parameters) == ("cpu", "cpu")
    assert report.estimate.host == 14 * 9_880_000_000


@pytest.mark.parametrize(
    ("flags", "gpu", "keys"),
    [
        ("--micro-batch-size 1 --tensor-model-parallel-size 8", "a100-80g", []),
        ("--micro-batch-size 32 --tensor-model-parallel-size 8", "a100-80g", ["batch.micro"]),
        ("--micro-batch-size 1", "a100-80g", ["sharding.stage"]),
        (
            "--micro-batch-size 2 --tensor-model-parallel-size 2",
            "rtx4090",
            ["recompute.mode", "sharding.stage", "offload.optimizer"],
        ),
    ],
)
def test_remedies_come_cheapest_first_and_keep_the_batch(flags, gpu, keys):
    reading, hardware = megatron(flags), parse_hardware(gpu)
    before = reading.plan.to_json()
    steps = remedies(reading, hardware)
    assert [next(iter(step.changes)) for step in steps][-len(keys) :] == keys
    assert reading.plan.to_json() == before
    for step in steps[-1:]:
        assert step.estimate.fits(hardware)
        assert step.plan.batch.micro * step.plan.batch.accumulation * step.plan.parallel.data == 256


def test_the_flags_that_a_remedy_names_give_its_estimate():
    flags, hardware = "--micro-batch-size 8 --tensor-model-parallel-size 2", parse_hardware("rtx4090")
    reading = megatron(flags)
    steps = remedies(reading, hardware)
    named = " ".join(spell(reading, step.changes).replace(",", "") for step in steps)
    assert estimate(megatron(f"{flags} {named}"), hardware).gpu == steps[-1].estimate.gpu


def test_no_remedy_changes_a_barred_key():
    reading = read(deepspeed(stage=0), world_size=8)
    steps = remedies(reading, parse_hardware("a100-80g", parameters="7B"), without={"sharding.stage"})
    assert not steps


def test_earlier_stages_keep_more_activations():
    found = estimate(megatron("--micro-batch-size 1 --pipeline-model-parallel-size 4"), parse_hardware())
    first, second, third, _ = (stage.gpu.activations for stage in found.stages)
    assert first / 4 == second / 3 == third / 2


def test_nvme_takes_the_optimizer_off_the_host():
    def with_device(device):
        files = deepspeed(stage=3, offload_optimizer={"device": device, "nvme_path": "/nvme"})
        return estimate(read(files, world_size=8), parse_hardware(parameters="70B"))

    assert with_device("nvme").host < with_device("cpu").host / 3
    assert with_device("nvme").disk == 16 * 70 * 10**9


@pytest.mark.parametrize(
    ("machine", "expected"),
    [
        ({}, []),
        ({"gpu": "a100-80g"}, ["info"]),
        ({"gpu": "a100-80g", "parameters": "1B"}, []),
        ({"gpu": "a100-80g", "parameters": "13B"}, ["warning"]),
    ],
)
def test_only_known_facts_raise_a_warning(machine, expected):
    findings = checked(deepspeed(stage=0), world_size=8, **machine)
    assert [found.severity for found in findings if found.code == "gpu-memory"] == expected


def test_a_missing_fact_is_status_2_and_says_what_to_give(capsys):
    assert run(["memory", str(STORY)]) == 2
    assert "--parameters" in capsys.readouterr().err


def test_the_chart_and_the_json(capsys):
    command = ["memory", str(STORY), "--parameters", "9.88B", "--host-memory", "64GB"]
    assert run(command) == 0
    text = capsys.readouterr().out
    assert text.isascii()
    assert all(word in text for word in ("OOOO", "does not fit", "Assumptions", "Activations are left out"))
    assert run([*command, "--format", "json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert (data["fits"], data["host"]["total"]) == (False, 14 * 9_880_000_000)
    assert [found["code"] for found in data["findings"]] == ["host-memory"]


@pytest.mark.parametrize(("optimizer", "shards"), [("rmsprop", True), ("lamb", False)])
def test_only_an_elementwise_optimizer_is_sharded(optimizer, shards):
    reading = read(deepspeed(stage=1), world_size=8, given={"optimizer.name": optimizer})
    steps = remedies(reading, parse_hardware(gpu="a100-40g", parameters="13B"))
    assert any("sharding.stage" in step.changes for step in steps) == shards
