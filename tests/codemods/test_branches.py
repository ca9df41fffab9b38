"""Which code is off by default, and what becomes of an unsupported feature there."""

import subprocess
import sys

import pytest

from cfgx.base import writing
from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.job.scanning import scan
from tests.codemods.helpers import lay_out

HEAD = """import argparse
import os

import old

parser = argparse.ArgumentParser()
parser.add_argument("--moe", action="store_true")
parser.add_argument("--no-fuse", dest="fuse", action="store_false")
parser.add_argument("-e", "--num-experts", type=int, default=0)
parser.add_argument("--kind", default="dense")
parser.add_argument("--engine", action="store_true")
args = parser.parse_args()
"""


def found(folder, body, **others):
    lay_out(folder, {"train.py": HEAD + body} | {f"{name}.sh": text for name, text in others.items()})
    project = Project(str(folder), scan(str(folder)))
    module = project.module(str(folder / "train.py"))
    return project, module.calls["feature"][0], module.calls["print"][0]


@pytest.mark.parametrize(
    ("body", "option"),
    [
        ("old.feature()", None),
        ("if args.moe: old.feature()", "--moe"),
        ("if not args.moe: old.feature()", None),
        ("if args.fuse: old.feature()", None),
        ("x = 1 if args.fuse else old.feature()", "--no-fuse"),
        ("if args.num_experts > 1 and unknown: old.feature()", "--num-experts"),
        ("if args.moe or unknown: old.feature()", None),
        ("if args.kind in ('moe', 'pipe'): old.feature()", "--kind"),
        ("if getattr(args, 'moe', False): old.feature()", "--moe"),
        ("args.moe = unknown\nif args.moe: old.feature()", None),
        ("parser.set_defaults(moe=True)\nif args.moe: old.feature()", None),
        ("if os.environ.get('MOE') == '1': old.feature()", "MOE"),
        ("if int(os.environ.get('WORLD_SIZE', 1)) > 1: old.feature()", None),
        ("n = 0\nfor _ in x:\n    if n: old.feature()\n    n += 1", None),
        ("def f(n):\n    if not n: return\n    old.feature()\nf(args.num_experts)", "--num-experts"),
        ("def f(n):\n    if n: old.feature()\nf(args.num_experts)\nf(2)", None),
        ("def f(): old.feature()\nif args.moe: f()", "--moe"),
        ("def f(): old.feature()\nif args.moe: f()\nhooks = [f]", None),
        ("class A:\n    def forward(self): old.feature()\nif args.moe: A()", "--moe"),
        ("class A(old.feature()): pass\nif args.moe: A()", None),
        ("def spare(): old.feature()", ""),
        ("def spare(): old.feature()\nglobals()['spare']()", None),
        ("if args.engine:\n    print()\nif args.engine: old.feature()", None),
        ("def train():\n    print()\n    old.feature()", None),
    ],
)
def test_what_is_off_by_default(tmp_path, body, option):
    branch = off_by_default(*found(tmp_path, body + "\nprint()\n"))
    assert (branch and branch.option) == option


def test_a_branch_that_every_launch_takes_is_the_main_path(tmp_path):
    body = "if args.num_experts: old.feature()\nprint()\n"
    assert off_by_default(*found(tmp_path, body, moe="python train.py -e 2")) is None
    branch = off_by_default(*found(tmp_path, body, dense="python train.py --num-experts=0"))
    assert [start.job.source.path for start in branch.chosen_by] == [str(tmp_path / "moe.sh")]


def test_an_unsupported_branch_raises_only_when_it_is_chosen(tmp_path):
    project, feature, job = found(tmp_path, "if args.moe:\n    old.feature(1)\nprint('trained')\n")
    change = CodeChange(project, job)
    assert change.unsupported(feature, "config", "no such feature", "Port it.")
    files, findings = apply(project, [change])
    writing.write(files)
    assert [finding.severity for finding in findings] == ["warning"]
    plain, chosen = (
        subprocess.run(
            [sys.executable, "-S", "train.py", *flags], cwd=tmp_path, capture_output=True, text=True
        )
        for flags in ([], ["--moe"])
    )
    assert plain.stdout == "trained\n"
    assert "NotImplementedError: old.feature was not migrated" in chosen.stderr
