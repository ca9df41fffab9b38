"""The edit helpers, through small migrations written here."""

from textwrap import dedent

import pytest

from cfgx.codemods.engine.applying import apply
from cfgx.codemods.engine.changes import CodeChange, code, operand
from cfgx.codemods.engine.nodes import parent, statement_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.schedulers import SCHEDULES
from cfgx.job.scanning import scan


def edited(folder, data, *edits):
    """Each of `edits` is a job of its own, and is called for every call of `old`."""
    path = folder / "a.py"
    path.write_bytes(data if isinstance(data, bytes) else dedent(data).encode())
    project = Project(str(folder), scan(str(folder)))
    calls = project.module(str(path)).calls["old"]
    changes = [CodeChange(project, calls[0]) for _ in edits]
    for change, edit in zip(changes, edits, strict=True):
        for call in calls:
            edit(change, call)
    files, findings = apply(project, changes)
    after = files[0].after if files else path.read_bytes()
    return after if isinstance(data, bytes) else after.decode(), [finding.code for finding in findings]


def two_lines(change, call):
    change.replace_statement(call, "if x:\n    print(1)")


def halve(change, call):
    change.replace(call, f"abs({operand(call.args[0])} / 2)")


def keywords(change, call):
    change.edit_call(call, "dict", rename={1: "b"}, drop=["c"], put={"d": "4"})


CASES = [
    (halve, "y = old(a + b)  # why\n", "y = abs((a + b) / 2)  # why\n"),
    (halve, "é = 'ü'; y = old(old(a))\n", "é = 'ü'; y = abs(abs(a / 2) / 2)\n"),
    (halve, "y = f'{old(a):.2f}'\n", "y = f'{abs(a / 2):.2f}'\n"),
    (halve, "y = old((a, b))\n", "y = abs(((a, b)) / 2)\n"),
    (two_lines, "if x: old()\n", "if x:\n    if x:\n        print(1)\n"),
    (two_lines, "x = 1; old()  # why\n", "x = 1\n# why\nif x:\n    print(1)\n"),
    (two_lines, "while x:\n\t# why\n\told()\n", "while x:\n\t# why\n\tif x:\n\t\tprint(1)\n"),
    (CodeChange.remove, "if x:\n    old()\ny = 1\n", "if x:\n    pass\ny = 1\n"),
    (CodeChange.remove, "x = 1\n# why\nold()\ny = 1\n", "x = 1\n# why\ny = 1\n"),
    (CodeChange.remove, "from m import old, other\nold()\nx = 1\n", "from m import other\nx = 1\n"),
    (keywords, "old(a, 2, c=3)\n", "dict(a, b=2, d=4)\n"),
    (keywords, "old(\n    a,\n    2,  # two\n)\n", "dict(\n    a,\n    b=2,  # two\n    d=4,\n)\n"),
    (lambda c, n: c.unwrap(parent(n)), "if old():\n    x = 1\n    y = 2\n", "x = 1\ny = 2\n"),
    (
        lambda c, n: c.insert_before(n, "y = 0"),
        "if x:\n    pass\nelif old():\n    pass\n",
        "if x:\n    pass\nelse:\n    y = 0\n    if old():\n        pass\n",
    ),
    (
        lambda c, n: c.replace(n, f"{c.symbol(n, 'm.new')}({code(n)}, {c.package(n, 'os')})"),
        '"""Doc."""\nimport m\n\nnew = old(m)\n',
        '"""Doc."""\n\nimport os\n\nimport m\nfrom m import new as new_2\n\nnew = new_2(old(m), os)\n',
    ),
]


@pytest.mark.parametrize(("edit", "before", "after"), CASES)
def test_an_edit_keeps_what_it_does_not_touch(tmp_path, edit, before, after):
    assert edited(tmp_path, before, edit) == (after, [])


@pytest.mark.parametrize(
    ("head", "end"),
    [
        (b"\xef\xbb\xbf# \xc3\xa9", b"\n"),
        (b"# coding: latin-1 \xe9", b"\r\n"),
        (b"# coding: gbk \xd6\xd0", b"\n"),
    ],
)
def test_encodings_and_line_ends_stay(tmp_path, head, end):
    before = end.join([head, b"x  =  1", b"old()", b"y = 2"])
    after = end.join([head, b"x  =  1", b"if x:", b"    print(1)", b"y = 2"])
    assert edited(tmp_path, before, two_lines) == (after, [])


def test_a_helper_brings_what_it_needs_under_names_that_are_free(tmp_path):
    def edit(change, call):
        change.edit_call(call, change.helper(call, SCHEDULES, "warmup_lr"))

    text, codes = edited(tmp_path, "import torch\nmath = 1\nold(math)\n", edit)
    assert not codes
    assert "import math as math_2\n" in text and "math_2.log(" in text and text.count("import torch") == 1
    assert text.endswith("\n\n\nmath = 1\nwarmup_lr(math)\n")


@pytest.mark.parametrize(
    ("edits", "codes"),
    [
        ([lambda c, n: c.replace(n, "nowhere()")], ["edit-failed"]),
        ([lambda c, n: c.replace(n, "1 +")], ["edit-failed"]),
        ([halve, lambda c, n: c.replace(n, "0")], ["shared-code"]),
        (
            [halve, lambda c, n: (c.claim(n), c.block(statement_of(n), "no", "no", "No."))],
            ["shared-code", "no"],
        ),
    ],
)
def test_a_job_that_cannot_be_applied_whole_gets_only_its_todo(tmp_path, edits, codes):
    text, found = edited(tmp_path, "y = old(a)\n", *edits)
    assert found == codes
    assert text.startswith(f"# TODO(cfgx) {codes[0]}: ") and text.endswith("\ny = old(a)\n")
