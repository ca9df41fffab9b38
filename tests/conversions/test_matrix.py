"""A few cells of the smoke matrix, and the page that `scripts/smoke_matrix.py` writes for all of them."""

import re
from pathlib import Path

import pytest

from tests.conversions.cells import CELLS, PASSED, SOURCE_LACKS, Cell, run
from tests.conversions.features import DEFECTS, FEATURES
from tests.conversions.running import changed, convert

ROOT = Path(__file__).parents[2]
# Each dialect is a source and a target, and no two cells share a feature.
SAMPLE = [
    Cell("megatron", "colossalai", "tensor-2"),
    Cell("megatron", "colossalai-gpc", "pipeline-2"),
    Cell("deepspeed", "colossalai", "parameter-offload"),
    Cell("colossalai", "megatron", "zero-2"),
    Cell("colossalai", "colossalai-gpc", "fp16"),
    Cell("colossalai-gpc", "deepspeed", "zero-3"),
]


@pytest.mark.frameworks
@pytest.mark.thorough
@pytest.mark.parametrize("cell", SAMPLE, ids=str)
def test_the_whole_smoke_run_passes(conversions, tmp_path, cell):
    verdict, problems = run(cell, conversions, tmp_path)
    assert (verdict.status, problems) == ("passed", [])


@pytest.mark.parametrize("cell", [cell for cell in CELLS if cell.expected[0] != SOURCE_LACKS], ids=str)
def test_the_output_has_the_feature_where_the_page_says_so(tmp_path, cell):
    conversion, feature = convert(cell.job, cell.target, tmp_path), FEATURES[cell.feature]
    assert (conversion.ok, changed(conversion)) == (True, [])
    assert (conversion.source.dialect, conversion.source.plan.get(feature.key)) == (
        cell.source,
        feature.value,
    )
    assert (conversion.target.plan.get(feature.key) == feature.value) == (cell.expected[0] == PASSED)


def test_the_page_has_every_cell_passed_or_explained():
    page = (ROOT / "docs" / "smoke-matrix.md").read_text()
    matrix, _, repeats = page.partition("## Repeats")
    notes = dict(re.findall(r"^(\d+)\. (.+)$", matrix, re.MULTILINE))
    found = {}
    for source, target, row in re.findall(r"^\| (\S+) → (\S+) \| (.+) \|$", matrix, re.MULTILINE):
        for feature, text in zip(FEATURES, row.split(" | "), strict=True):
            state, _, note = text.removesuffix(")").partition(" (")
            found[Cell(source, target, feature)] = state, notes.get(note, "")
    assert found == {cell: cell.expected for cell in CELLS}
    counts = re.findall(r"\| (\d+) \| (\d+) \|$", repeats, re.MULTILINE)
    assert counts
    assert all(int(runs) >= 20 and failures == "0" for runs, failures in counts)


@pytest.mark.parametrize("defect", DEFECTS.values())
def test_each_upstream_defect_has_its_reproduction(defect):
    assert f"def {defect.test}(" in (ROOT / defect.file).read_text()
