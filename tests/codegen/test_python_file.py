import ast
import textwrap

import pytest

from cfgx.codegen.imports import Import, sort_imports
from cfgx.codegen.literals import literal
from cfgx.codegen.matching import TreeMatcher
from cfgx.codegen.python_file import PythonFile
from cfgx.codegen.rendering import HoleItem, render
from cfgx.codegen.template import UndecidedOption, defined_name, load
from cfgx.codegen.versions import every_version

HEAD = '''\
"""A file."""
import math
from typing import Literal

class When:
    a: bool
    b: bool
    kind: Literal["x", "y"]

@inline
def total(x):
    return x + 1 if When.a else x * 2

'''


@pytest.fixture
def template(tmp_path):
    def make(text):
        (tmp_path / "t.py").write_text(HEAD + textwrap.dedent(text))
        return load(tmp_path / "t.py")

    return make


BRANCHES = """
    def f(x):
        # Not written.
        if When.a:
            # Written.
            x += 1  # too
        elif When.kind == "y":
            if x:  # noqa: SIM102
                x -= 1
        else:
            x = g(
                x,
                b=1 if When.b else OMIT,
            )
        return x
    """


@pytest.mark.parametrize(
    ("options", "body"),
    [
        ({"a": True}, "    # Written.\n    x += 1  # too\n"),
        ({"a": False, "kind": "y"}, "    if x:\n        x -= 1\n"),
        ({"a": False, "kind": "x", "b": False}, "    x = g(\n        x,\n    )\n"),
        ({"a": False, "kind": "x", "b": True}, "    x = g(\n        x,\n        b=1,\n    )\n"),
    ],
)
def test_a_branch_is_written_with_its_comments_and_is_recognised(template, options, body):
    definition = template(BRANCHES).definitions["f"]

    code = render(definition, options, {})

    assert code == f"def f(x):\n{body}    return x"
    assert TreeMatcher(definition, {}).options_for(ast.parse(code).body[0]) == options


@pytest.mark.parametrize(
    ("expression", "a", "written"),
    [
        ("total(y) * 3", True, "(y + 1) * 3"),
        ("total(y) * 3", False, "y * 2 * 3"),
        ("3 / total(y)", False, "3 / (y * 2)"),
        ("3 - total(y)", True, "3 - (y + 1)"),
        ("total(y - 1)", False, "(y - 1) * 2"),
        ("total(y).real", True, "(y + 1).real"),
        ("abs(total(y))", True, "abs(y + 1)"),
    ],
)
def test_an_inline_function_keeps_its_arithmetic(template, expression, a, written):
    assert render(template(f"X = {expression}").definitions["X"], {"a": a}, {}) == f"X = {written}"


def test_a_definition_brings_in_only_what_its_branch_uses(template, tmp_path):
    (tmp_path / "other.py").write_text("import os\nimport sys\n\ndef g():\n    return os.sep\n")
    text = """
        from .other import g
        if When.b:
            from new import h
        else:
            from old import h

        def f(math):
            return h(
                g() if When.a else math.pi,
                **Hole.rest,
            )
        """
    file = PythonFile(template(text))
    file.choose(a=True, b=False)
    file.fill(rest=[HoleItem("k=K", "why")])
    file.constant("K", 1.5e-4)
    file.define("f")

    assert file.text() == (
        '"""A file."""\n\nimport os\n\nfrom old import h\n\nK = 1.5e-4\n\n\ndef g():\n    return os.sep\n\n\n'
        "def f(math):\n    return h(\n        g(),\n        k=K,  # why\n    )\n"
    )


@pytest.mark.parametrize(
    ("options", "error"), [({}, UndecidedOption), ({"kind": "z"}, ValueError), ({"kind": "x"}, ValueError)]
)
def test_a_missing_option_a_wrong_one_and_an_empty_hole_are_refused(template, options, error):
    file = PythonFile(template('X = Hole.x if When.kind == "x" else 0'))
    file.choose(**options)

    with pytest.raises(error):
        file.define("X")


def test_imports_are_sorted_into_groups():
    imports = [
        Import("mine"),
        Import("torch", "nn"),
        Import("torch", "Tensor"),
        Import("os"),
        Import("z", "", "y"),
    ]

    text = sort_imports(imports, local=["mine"]).text()

    assert text == "import os\n\nimport z as y\nfrom torch import Tensor, nn\n\nimport mine"


@pytest.mark.parametrize("as_given", [False, True])
@pytest.mark.parametrize("value", ['it\'s "é"\n', "'a' 'b'", (1,), [1e-8, None], {"a": (True, "b")}])
def test_a_literal_reads_back(value, as_given):
    assert ast.literal_eval(literal(value, as_given=as_given)) == value


@pytest.mark.parametrize("version", list(every_version()), ids=lambda version: version.folder.name)
def test_a_definition_is_parsed_alone_as_in_its_file(version):
    paths = list(version.folder.rglob(f"*{version.suffix}"))
    assert paths
    for each in map(load, paths):
        in_file = {
            ast.dump(node, include_attributes=True)
            for node in ast.walk(each.tree)
            if isinstance(node, ast.stmt)
        }
        assert {defined_name(node) for node in each.tree.body} - {"", "When", "Hole", "__all__"} <= set(
            each.definitions
        )
        for definition in each.definitions.values():
            assert ast.dump(definition.node, include_attributes=True) in in_file
