"""Functions that a rewrite copies into the user's file, kept as real Python in a `templates` folder."""

from __future__ import annotations

import ast
from functools import cache
from pathlib import Path

from cfgx.codegen.imports import Import
from cfgx.codegen.rendering import render
from cfgx.codegen.template import global_names, load
from cfgx.syntax.python_parser import parse_python


class Snippet:
    """One top-level definition of a template, whose global names can be changed to suit the user's file."""

    def __init__(self, path: Path, name: str) -> None:
        template = load(path)
        self._text = render(template.definitions[name], {}, {})
        (statement,) = parse_python(self._text).body
        used = global_names(statement)
        self._places = [(node.lineno, node.col_offset, node.id) for node in used]
        keyword = {ast.FunctionDef: "def ", ast.ClassDef: "class "}.get(type(statement), "")
        self._places.append((statement.lineno, len(keyword), name))
        self.needs: dict[str, Path] = {}
        """The other definitions that it uses, and their templates."""
        self.imports: dict[str, tuple[str, bool]] = {}
        """For each imported name that it uses, the qualified name and whether `from` imports it."""
        for node in used:
            for meaning in template.meanings(node.id)[:1]:
                if isinstance(meaning, Import):
                    self.imports[node.id] = (meaning.qualified, bool(meaning.name))
                elif node.id != name:
                    self.needs[node.id] = meaning.template.path

    def code(self, names: dict[str, str]) -> str:
        """Its text, with the template's globals spelt as `names` says."""
        lines = self._text.split("\n")
        for line, column, name in sorted(self._places, reverse=True):
            text = lines[line - 1]
            lines[line - 1] = text[:column] + names.get(name, name) + text[column + len(name) :]
        return "\n".join(lines) + "\n"


snippet = cache(Snippet)


def parameters(path: Path, name: str) -> list[str]:
    function = load(path).definitions[name].node
    assert isinstance(function, ast.FunctionDef)
    return [parameter.arg for parameter in function.args.args]
