"""Each public function documents its arguments, result and errors, and its example holds."""

import doctest
import inspect
import re
import shutil
import sys
from pathlib import Path

import pytest

import cfgx
from cfgx.checkpoints.state import Progress
from tests.checkpoints.commands.saved_runs import save_for

FUNCTIONS = [name for name in cfgx.__all__ if name.islower()]
EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_arguments_result_and_errors_are_documented(name):
    function = getattr(cfgx, name)
    _, *parts = re.split(r"(?m)^(Args|Returns|Raises|Example):$", inspect.getdoc(function))
    sections = dict(zip(parts[::2], parts[1::2], strict=True))
    assert list(sections) == ["Args", "Returns", "Raises", "Example"]
    documented = re.findall(r"(?m)^    \*?(\w+): ", sections["Args"])
    assert documented == list(inspect.signature(function).parameters)


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.frameworks] if name == "verify" else []) for name in FUNCTIONS],
)
def test_the_example_holds(name, tmp_path, monkeypatch):
    shutil.copytree(EXAMPLES, tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    if name.endswith("_checkpoint"):
        monkeypatch.setenv("CFGX_FRAMEWORK_PYTHON", sys.executable)  # fp32 needs no torch
        save_for("examples/laptop", Path("checkpoints"), progress=Progress(20, 20, 20, 320))
    (example,) = doctest.DocTestFinder().find(getattr(cfgx, name), globs={})
    failed, attempted = doctest.DocTestRunner().run(example)
    assert attempted > 1 and not failed
