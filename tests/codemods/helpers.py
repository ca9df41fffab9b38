"""Before-and-after checks on text. Each also holds the output to the rules that every codemod must keep."""

import ast
import tempfile
from pathlib import Path
from textwrap import dedent

from cfgx import codemod
from cfgx.codemods.engine.applying import undefined_names


def lay_out(folder, files):
    """Write `files`, which is one train.py or a dict of paths."""
    named = {"train.py": files} if isinstance(files, str) else files
    texts = {name: dedent(text).lstrip("\n") for name, text in named.items()}
    for name, text in texts.items():
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    return texts


def migrated(direction, files, todos=(), **options):
    """Every file's text after the migration. `todos` are the codes of all the errors that are expected."""
    with tempfile.TemporaryDirectory() as folder:
        before = lay_out(folder, files)
        result = codemod(folder, *direction.split("->"), write=True, **options)
        after = {str(p.relative_to(folder)): p.read_text() for p in Path(folder).rglob("*") if p.is_file()}
        errors = [finding for finding in result.findings if finding.severity == "error"]
        assert {finding.code for finding in errors} == set(todos), errors
        assert codemod(folder, *direction.split("->"), **options).patch.decode() == ""
    for name, text in after.items():
        if name.endswith(".py") and text != before.get(name):
            assert undefined_names(text) <= undefined_names(before.get(name, ""))
    return after


def rewrites(direction, before, after, todos=(), **options):
    """`after` holds the whole new text of train.py, or of each file that it names."""
    found = migrated(direction, before, todos, **options)
    for name, text in ({"train.py": after} if isinstance(after, str) else after).items():
        assert found[name] == dedent(text).lstrip("\n")


def unchanged(direction, files, todos=(), **options):
    """Not a byte changes; or with `todos`, nothing but TODO comments of these codes."""
    found = migrated(direction, files, todos, **options)
    with tempfile.TemporaryDirectory() as folder:
        before = lay_out(folder, files)
    assert found.keys() == before.keys()
    for name, text in before.items():
        if todos and name.endswith(".py") and found[name] != text:
            assert ast.dump(ast.parse(found[name])) == ast.dump(ast.parse(text))
        elif not todos or "TODO(cfgx)" not in found[name]:
            assert found[name] == text
    for code in set(todos) - {"syntax-error"}:
        assert any(f"# TODO(cfgx) {code}: " in text for text in found.values())
