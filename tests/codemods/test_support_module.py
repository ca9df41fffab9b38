"""Where the support module goes, and that each script imports it however it is started."""

import subprocess
import sys
from pathlib import Path

import pytest

from cfgx import codemods
from cfgx.base import writing
from cfgx.codegen.imports import imports_of
from cfgx.codegen.template import load
from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.support import module_text
from cfgx.job.scanning import scan
from tests.codemods.helpers import lay_out

TEMPLATE = '''"""Toy support."""

import json
import math


def root(x):
    return math.sqrt(x)


def first():
    return root(4)


def second():
    return json.dumps(root(9))
'''
REAL_TEMPLATES = [
    path
    for name in ("booster_setup.py", "deepspeed_support.py")
    for path in sorted(Path(codemods.__file__).parent.glob(f"*/templates/{name}"))
]
USE = "print(old.first())\n"
SCRIPT = 'import old\n\nif __name__ == "__main__":\n    print(old.first())\n'


def migrate(folder, template):
    """Each `old.NAME` becomes the support module's NAME. A file that says BLOCKED is left."""
    project = Project(str(folder), scan(str(folder)))
    changes = []
    for module in project.mentioning("old."):
        change = CodeChange(project, module.tree.body[0])
        for node, name in project.flow.references(module, "old"):
            change.replace(node, change.support(node, template, name.partition(".")[2]))
        change.blocked = "BLOCKED" in module.text
        changes.append(change)
    writing.write(apply(project, changes)[0])
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("toy*.py"))


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    path = tmp_path_factory.mktemp("templates") / "toy.py"
    path.write_text(TEMPLATE)
    return path


def printed(folder, command):
    return subprocess.check_output([sys.executable, "-BS", *command.split()], cwd=folder, text=True).split()


def ruff_findings(folder, rules="E4,F,I"):
    command = [sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", "--select", rules, "-q"]
    return subprocess.run(command, cwd=folder, text=True, capture_output=True).stdout


LAYOUTS = {
    "one script": ({"a/train.py": SCRIPT}, "a/toy.py", ["a/train.py"], False),
    "a loop below its script": (
        {"train.py": "import lib.loop  # noqa: F401\n" + SCRIPT, "lib/loop.py": "import old\n\n" + USE},
        "toy.py",
        ["train.py", "-m train"],
        False,
    ),
    "scripts in two folders": (
        {"a/train.py": SCRIPT, "b/c/train.py": SCRIPT},
        "toy.py",
        ["a/train.py", "b/c/train.py", "-m a.train", "-m b.c.train"],
        True,
    ),
    "started in both ways": (
        {"a/train.py": SCRIPT, "README.md": "Run `python -m a.train`.\n"},
        "a/toy.py",
        ["a/train.py", "-m a.train"],
        True,
    ),
    "only a package's file": (
        {"train.py": "import lib.loop  # noqa: F401\n", "lib/loop.py": "import old\n\n" + USE},
        "lib/toy.py",
        ["train.py"],
        False,
    ),
    "a package with no __init__": (
        {
            "a/train.py": "import lib.deep.loop  # noqa: F401\n" + SCRIPT,
            "lib/deep/loop.py": "import old\n\n" + USE,
        },
        "lib/toy.py",
        ["-m a.train"],
        False,
    ),
    "scripts that share a package": (
        {
            "lib/__init__.py": "",
            "lib/data.py": "",
            "a/train.py": "import old\n\nfrom lib import data  # noqa: F401\n\n" + USE,
            "lib/deep/__init__.py": "",
            "lib/deep/run.py": "import old\n\nfrom .. import data  # noqa: F401\n\n" + USE,
        },
        "lib/toy.py",
        ["-m a.train", "-m lib.deep.run"],
        False,
    ),
}


@pytest.mark.parametrize(("files", "home", "commands", "extends_path"), LAYOUTS.values(), ids=LAYOUTS)
def test_every_launch_finds_the_one_module(tmp_path, template, files, home, commands, extends_path):
    lay_out(tmp_path, files)
    assert migrate(tmp_path, template) == [home]
    for command in commands:
        assert set(printed(tmp_path, command)) == {"2.0"}
    assert any("sys.path" in Path(tmp_path, name).read_text() for name in files) == extends_path
    assert ruff_findings(tmp_path) == ""


def test_a_later_run_adds_to_the_users_copy(tmp_path, template):
    other = "import old\n\nprint(old.second())\n"
    lay_out(tmp_path, {"a/train.py": SCRIPT, "b/train.py": other + "BLOCKED\n"})
    assert migrate(tmp_path, template) == ["a/toy.py"]
    support = tmp_path / "a/toy.py"
    assert "second" not in support.read_text()
    support.write_text(support.read_text().replace("math.sqrt(x)", "-math.sqrt(x)"))
    lay_out(tmp_path, {"b/train.py": other})
    assert migrate(tmp_path, template) == ["a/toy.py"]
    assert printed(tmp_path, "a/train.py") + printed(tmp_path, "b/train.py") == ["-2.0", "-3.0"]
    assert ruff_findings(tmp_path) == ""


def test_a_name_that_is_taken_over_is_imported_before_its_first_use(tmp_path, template):
    lay_out(tmp_path, "from old import first\n\nprint(first())\n\nimport os\n")
    project = Project(str(tmp_path), scan(str(tmp_path)))
    (module,) = project.mentioning("old")
    change = CodeChange(project, module.calls["first"][0])
    change.support(change.anchor, template, "first", local="first")
    change.retire(module, "old")
    writing.write(apply(project, [change])[0])
    assert printed(tmp_path, "train.py") == ["2.0"]


def test_another_file_of_that_name_stays(tmp_path, template):
    lay_out(tmp_path, {"train.py": SCRIPT, "toy.py": "first = None\n"})
    assert migrate(tmp_path, template) == ["toy.py", "toy_2.py"]
    assert printed(tmp_path, "train.py") == ["2.0"]


@pytest.mark.parametrize("template", REAL_TEMPLATES, ids=lambda path: path.parts[-3])
def test_each_name_of_a_real_module_brings_all_that_it_reads(tmp_path, template):
    offered = load(template)
    own = [
        each.bound
        for statement in offered.tree.body
        for each in imports_of(statement)
        if each.module[0] == "."
    ]
    for name in (*offered.definitions, *own):
        (tmp_path / f"{name}.py").write_text(module_text(template, [name]))
    assert own and ruff_findings(tmp_path, "F821") == ""
