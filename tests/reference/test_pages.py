import re
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

from cfgx.checks.registry import all_rules
from cfgx.cli.running import run
from cfgx.codemods.migrations import directions
from cfgx.reference import json_schemas, places
from cfgx.reference.dialects import all_probes
from cfgx.reference.entries import keys_named
from cfgx.schemas.keys import schema
from scripts import regenerate

ROOT = Path(__file__).parents[2]
PAGES = ROOT / "docs" / "reference"


def texts(folder):
    return {path.relative_to(folder): path.read_text("utf-8") for path in folder.rglob("*.*")}


def test_the_key_types_and_the_schemas_are_not_stale():
    assert regenerate.KEY_TYPES.read_text("utf-8") == regenerate.key_types()
    schemas = {Path(f"{name}.schema.json"): json_schemas.schema_text(name) for name in json_schemas.NAMES}
    committed = texts(regenerate.SCHEMAS)
    assert [
        path for path in schemas.keys() | committed.keys() if schemas.get(path) != committed.get(path)
    ] == []


@pytest.mark.thorough
def test_nothing_generated_is_stale():
    command = [sys.executable, ROOT / "scripts" / "regenerate.py", "--check"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


def test_stale_missing_and_left_over_files_are_noticed_and_mended(tmp_path):
    for name in ("fresh.md", "stale.md", "left.md"):
        (tmp_path / name).write_text("old")
    wanted = {"fresh.md": "old", "stale.md": "new", "missing.md": "new"}
    assert regenerate.update(regenerate.folder(tmp_path, wanted), check=True) == 3
    assert regenerate.update(regenerate.folder(tmp_path, wanted), check=False) == 3
    assert {path.name: text for path, text in texts(tmp_path).items()} == wanted


def test_docs_writes_the_same_pages_and_overwrites_only_on_request(tmp_path):
    (tmp_path / "index.md").write_text("mine")
    assert run(["docs", "-o", str(tmp_path)]) == 2
    assert texts(tmp_path) == {Path("index.md"): "mine"}
    assert run(["docs", "-o", str(tmp_path), "--force"]) == 0
    written, committed = texts(tmp_path), texts(PAGES)
    assert [
        path for path in written.keys() | committed.keys() if written.get(path) != committed.get(path)
    ] == []


@pytest.mark.parametrize("table", places.TABLES)
def test_every_key_has_an_anchor_of_its_own(table):
    wanted = [places.key_place(key).split("#") for key in schema(table)]
    ids = {page: re.findall(r'<a id="(.*?)"', (PAGES / page).read_text("utf-8")) for page in dict(wanted)}
    assert [anchor for page, anchor in wanted if ids[page].count(anchor) != 1] == []


def test_every_setting_of_a_rule_is_a_key():
    strays = [(r.code, name) for r in all_rules() for name in r.settings if not list(keys_named(r, name))]
    assert strays == []


def test_every_probe_is_a_job_that_could_run():
    readings = [probe.read() for probe in all_probes()]
    assert all(reading.consistent for reading in readings)
    assert [(r.dialect, s.name) for r in readings for s in r.settings if s.role == "unknown"] == []


@pytest.mark.parametrize("direction", directions())
def test_a_codemod_really_migrates_its_example(direction):
    text = (PAGES / places.codemod_page(direction)).read_text("utf-8")
    assert re.search(r"(?m)^`.*` (changes|is new)", text)
    assert set(re.findall(r"(?m)^- error `(.*?)`", text)) <= {"data-hook"}


def test_the_gpc_page_sorts_keys_by_who_reads_them():
    sections = dict(
        part.split("\n", 1) for part in (PAGES / "colossalai-gpc.md").read_text("utf-8").split("\n## ")
    )
    assert "### `NUM_MICRO_BATCHES`" in sections["Read by the library"]
    assert "### `BATCH_SIZE`" in sections["Conventions of train scripts"]
    assert "### `parallel.data`" in sections["Never read"]
    assert "`parallel = dict(pipeline=2)` | 4 | 2 | 4 | 32 |" in sections["What is the global batch?"]


def test_the_picture_has_a_curve_for_each_scheduler_and_all_inside_it():
    picture = ElementTree.parse(PAGES / "schedulers.svg").getroot()
    panels = picture.findall("{*}g")
    curves = [line.get("points") for panel in panels for line in panel.findall(".//{*}polyline")]
    heights = [float(point.split(",")[1]) for curve in curves for point in curve.split()]
    assert len(curves) == 8
    assert 0 < min(heights) < max(heights) < int(picture.get("height")) / len(panels)
