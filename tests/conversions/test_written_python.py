"""`convert` does not run the rules for Python files on what it writes, so these tests do."""

import pytest

import cfgx
from tests.conversions.cells import SOURCE_LACKS, Cell
from tests.conversions.features import FEATURES
from tests.conversions.running import convert

TARGETS = ("deepspeed", "colossalai", "colossalai-gpc")
CELLS = [Cell("megatron", target, feature) for target in TARGETS for feature in FEATURES]
CELLS += [Cell("deepspeed", "megatron", feature) for feature in FEATURES]


def faults_in_python(folder):
    findings = cfgx.check(folder).findings
    return [f.code for f in findings if f.severity != "info" and f.position.path.endswith(".py")]


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell.expected[0] != SOURCE_LACKS], ids=str)
def test_check_finds_no_fault_in_written_python(tmp_path, cell):
    convert(cell.job, cell.target, tmp_path)
    assert faults_in_python(tmp_path / cell.target) == []


@pytest.mark.parametrize("engine", [None, "deepspeed", "fsdp2"])
def test_nor_in_a_trainers(tmp_path, engine):
    cfgx.convert("examples/megatron", "huggingface", output=tmp_path, engine=engine, verify=False)
    assert faults_in_python(tmp_path) == []


def test_an_import_that_the_release_lacks_would_be_found(tmp_path):
    cfgx.convert("examples/megatron", "colossalai", output=tmp_path, verify=False)
    with (tmp_path / "train_setup.py").open("a") as setup:
        setup.write("from colossalai.core import global_context\n")
    assert faults_in_python(tmp_path) == ["missing-import"]
