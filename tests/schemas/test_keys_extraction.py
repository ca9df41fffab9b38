import subprocess
from pathlib import Path

import pytest

from cfgx.schemas import keys
from scripts.schema_extraction import megatron_flags, tables
from scripts.schema_extraction.deepspeed_tracer import Part, Tracer
from scripts.schema_extraction.program import Program
from scripts.schema_extraction.trees import Repository


def tagged(folder, files):
    for path, text in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text)
    git = ["git", "-C", folder, "-c", "user.name=t", "-c", "user.email=t@t", "-c", "commit.gpgsign=false"]
    for command in (
        ["init", "-q"],
        ["add", "."],
        ["commit", "-qm", "t"],
        ["update-ref", "refs/tags/v1", "HEAD"],
    ):
        subprocess.run([*git, *command], check=True)
    return Program(Repository(str(folder)).revision("v0", "v1"))


@pytest.mark.parametrize("name", keys.NAMES)
def test_history_survives_a_regeneration_without_clones(name):
    assert tables.fold(name, tables.unfold(keys.schema(name))) == Path(keys.DATA, f"{name}.tsv").read_text()


def test_a_changed_default_changes_the_table_and_keeps_the_old_one():
    by_release = tables.unfold(keys.schema("deepspeed"))
    by_release["0.20.3"] = [
        entry._replace(default=7) if entry.spellings == ("fp16.hysteresis",) else entry
        for entry in by_release["0.20.3"]
    ]
    committed = Path(keys.DATA, "deepspeed.tsv").read_text().splitlines()
    (row,) = set(tables.fold("deepspeed", by_release).splitlines()) - set(committed)
    assert row.split("\t")[6] == "7"
    assert '"0.3.0..0.19.5":{"default":2}' in row


def test_flags_are_read_from_calls_dataclasses_and_entry_points(tmp_path):
    arguments = """
from .shapes import Shape
def parse_args():
    more(parser)
def more(parser):
    parser.add_argument("--width", type=int, default=2**4, help="Deprecated.")
    ArgumentGroupFactory(Shape, exclude=["private"])
"""
    shapes = "class Shape:\n    tied: bool = True\n    sizes: list[int] | None = None\n    private: int = 0\n"
    program = "def extra(parser):\n    parser.add_argument('--colour', choices=['red'])\n"
    files = {"megatron/arguments.py": arguments, "megatron/shapes.py": shapes, "tasks/paint.py": program}
    entries = megatron_flags.from_source(tagged(tmp_path, files))
    assert {(entry.spellings, entry.type, entry.nargs, entry.default, entry.marks) for entry in entries} == {
        (("--width",), "int", None, 16, ("deprecated",)),
        (("--no-tied", "--disable-tied"), "bool", 0, True, ()),
        (("--sizes",), "int", "+", None, ()),
        (("--colour",), "str", None, None, ("entry-point",)),
    }


def test_the_tracer_follows_a_section_through_helpers_and_models(tmp_path):
    source = """
from .names import *
class Inner(BaseModel):
    model_config = ConfigDict(extra="forbid")
    size: int = Field(3, alias="old_size")
def scalar(section, key, default):
    return section.get(key, default)
def parse(whole):
    section = whole[OUTER] if OUTER in whole else {}
    scalar(section, "rate", RATE)
    Inner(**section.get("inner", {}))
"""
    program = tagged(tmp_path, {"p/config.py": source, "p/names.py": "OUTER = 'outer'\nRATE = 1 / 2\n"})
    tracer = Tracer(program)
    tracer.call(program.find("p.config", "parse"), [Part("")], {})
    assert {
        (entry.spellings, entry.type, entry.default, entry.marks) for entry in tracer.entries.values()
    } == {
        (("outer",), "section", None, ()),
        (("outer.rate",), "float", 0.5, ()),
        (("outer.inner",), "section", None, ("strict",)),
        (("outer.inner.old_size", "outer.inner.size"), "int", 3, ()),
    }
