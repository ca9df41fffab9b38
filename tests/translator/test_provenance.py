import pytest

from cfgx.base.files import Files
from cfgx.translator.provenance import is_unedited
from cfgx.translator.round_trip import read_back
from cfgx.translator.write import write_job
from tests.jobs import read
from tests.translator.random_jobs import deepspeed_job, megatron_job

TARGETS = ("deepspeed", "colossalai", "colossalai-gpc")


def written(make, seed, target):
    files, _, world = make(seed)
    return write_job(read(files, world_size=world), target)


def counts_as_generated(output):
    files = Files({f"out/{name}": text for name, text in output.files.items()}, disk=False)
    return is_unedited(read_back(output, "out"), files)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("make", [megatron_job, deepspeed_job])
@pytest.mark.parametrize("seeds", [range(8), pytest.param(range(8, 25), marks=pytest.mark.thorough)], ids=str)
def test_fresh_output_is_recognised(make, target, seeds):
    assert [seed for seed in seeds if not counts_as_generated(written(make, seed, target))] == []


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("WORLD_SIZE = ", "# a remark\nA_NOTE = 'x'\nWORLD_SIZE = ", True),
        ("WORLD_SIZE = ", "print('mine')\nWORLD_SIZE = ", False),
        ("WORLD_SIZE = ", "SIZE = open('mine', 'w')\nWORLD_SIZE = ", False),
        ("WORLD_SIZE = ", "dict = print\nWORLD_SIZE = ", False),
        ("def setup(model):", "def setup(model, mine=None):", False),
    ],
)
def test_only_constants_may_change(old, new, expected):
    output = written(megatron_job, 3, "colossalai")
    assert old in output.files["train_setup.py"]
    output.files["train_setup.py"] = output.files["train_setup.py"].replace(old, new)
    assert counts_as_generated(output) is expected
