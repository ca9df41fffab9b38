"""Functions that a rewrite copies into the user's file, kept as real Python in a `templates` folder."""

from __future__ import annotations

import ast
import sys
from functools import cache
from pathlib import Path

from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import parent, statement_of
from cfgx.codemods.engine.scopes import name_bindings


class Snippet:
    """One top-level definition of a template."""

    def __init__(self, template: Path, name: str) -> None:
        module = _read(template)
        statement = statement_of(module.bindings[module.tree, name][0])
        self._first = min(node.lineno for node in (statement, *getattr(statement, "decorator_list", ())))
        self._lines = module.lines[self._first - 1 : statement.end_lineno]
        self._globals: list[tuple[int, int, str]] = []
        self.needs: dict[str, Path] = {}
        """The other definitions that it uses, and their templates. A relative import names another."""
        self.imports: dict[str, tuple[str, bool]] = {}
        """For each imported name that it uses, the qualified name and whether `from` imports it."""
        for node in ast.walk(statement):
            for binding in name_bindings(node)[:1] if isinstance(node, ast.Name) else ():
                used = bound_name(binding)
                if binding in module.bindings.get((module.tree, used), ()):
                    line, column, _, _ = module.span(node)
                    self._globals.append((line, column, used))
                    source = parent(binding)
                    if isinstance(source, ast.ImportFrom) and source.level:
                        folder = template.parents[source.level - 1]
                        self.needs[used] = folder.joinpath(*str(source.module).split(".")).with_suffix(".py")
                    elif isinstance(binding, ast.alias):
                        self.imports[used] = (
                            imported_name(binding),
                            isinstance(parent(binding), ast.ImportFrom),
                        )
                    elif used != name:
                        self.needs[used] = template
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            column = module.lines[statement.lineno - 1].index(f" {name}") + 1
            self._globals.append((statement.lineno, column, name))

    def code(self, names: dict[str, str]) -> str:
        """Its text, with the template's globals spelt as `names` says."""
        lines = list(self._lines)
        for line, column, name in sorted(self._globals, reverse=True):
            text = lines[line - self._first]
            lines[line - self._first] = text[:column] + names.get(name, name) + text[column + len(name) :]
        return "\n".join(lines) + "\n"


@cache
def _read(template: Path) -> Module:
    return Module(str(template), template.read_bytes())


snippet = cache(Snippet)


@cache
def whole(template: Path) -> str:
    """The template as a module that stands alone: what it takes from other templates is copied in."""
    module = _read(template)
    pieces: dict[str, Snippet] = {}

    def add(home: Path, name: str) -> None:
        if name not in pieces:
            for other, path in snippet(home, name).needs.items():
                add(path, other)
            pieces[name] = snippet(home, name)

    for statement in module.tree.body:
        if isinstance(statement, ast.FunctionDef | ast.ClassDef):
            add(template, statement.name)
    lines = set()
    for piece in pieces.values():
        for local, (qualified, is_from) in piece.imports.items():
            package, _, name = qualified.rpartition(".")
            line = f"from {package} import {name}" if is_from else f"import {qualified}"
            lines.add(line + f" as {local}" * (local != (name if is_from else qualified)))
    ordered = sorted(lines, key=lambda line: (line.startswith("from"), line))
    standard = [line for line in ordered if line.split()[1] in sys.stdlib_module_names]
    imports = "\n".join([*standard, "", *(line for line in ordered if line not in standard)]).strip()
    head = f'"""{ast.get_docstring(module.tree)}"""\n\n{imports}\n'
    return "\n\n".join([head, *(piece.code({}) for piece in pieces.values())])


def parameters(template: Path, name: str) -> list[str]:
    module = _read(template)
    function = module.bindings[module.tree, name][0]
    assert isinstance(function, ast.FunctionDef)
    return [parameter.arg for parameter in function.args.args]
