"""What a program's own source says about its arguments. Each PaddleNLP program declares some itself."""

from __future__ import annotations

import ast
import os
import re
from functools import cached_property
from typing import Any, NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.values import Position
from cfgx.syntax.python_parser import parse_python_or_empty

_LOCAL_IMPORT = r"(?m)^from ([\w.]*arg[\w.]*|utils) import"
_OVERWRITES = r"(?m)^ {0,4}training_args\.(\w+) *[*/]?= "


class DeclaredArgument(NamedTuple):
    """An argument that the program adds to its parser."""

    default: Any
    position: Position
    bare: bool | None = None
    """What the flag means without a word."""


class PaddleScript:
    """A Paddle program's own source. `text` is empty where the source is not in sight."""

    def __init__(self, source: Source | None, files: Files) -> None:
        self.source = source
        self.text = source.text if source else ""
        self._files = files

    @cached_property
    def tree(self) -> ast.Module:
        return parse_python_or_empty(self.text)

    @cached_property
    def declared(self) -> dict[str, DeclaredArgument]:
        """The arguments that it, or a module of arguments beside it, declares."""
        if self.source is None:
            return {}
        found: dict[str, DeclaredArgument] = {}
        for name in re.findall(_LOCAL_IMPORT, self.text):
            path = os.path.join(os.path.dirname(self.source.path), *name.split(".")) + ".py"
            if (module := self._files.read(path)) and re.search(r"add_argument|dataclass", module.text):
                found |= _declarations(parse_python_or_empty(module.text), module.path)
        return found | _declarations(self.tree, self.source.path)

    def where(self, pattern: str) -> Position | None:
        match = re.search(pattern, self.text)
        return self._at(match.start()) if match else None

    @cached_property
    def overwritten(self) -> dict[str, Position]:
        """The Trainer's arguments that it always assigns to after parsing."""
        return {match[1]: self._at(match.start()) for match in re.finditer(_OVERWRITES, self.text)}

    @property
    def updates_every_pass(self) -> bool:
        """Whether the loop steps its optimizer before it asks if the accumulation is complete."""
        update, gate = self.where(r"optimizer\.step\(\)"), self.where(r"% args\.accumulate_steps")
        return update is not None and gate is not None and update.line < gate.line

    def _at(self, offset: int) -> Position:
        return Position(self.source.path if self.source else "", self.text.count("\n", 0, offset) + 1)


def _constant(node: ast.expr | None) -> Any:
    try:
        return None if node is None else ast.literal_eval(node)
    except (ValueError, TypeError):
        return None


def _declarations(tree: ast.Module, path: str) -> dict[str, DeclaredArgument]:
    found = {}
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Attribute(attr="add_argument"), names, keywords):
                given = {keyword.arg: _constant(keyword.value) for keyword in keywords}
                bare = True if given.get("action") == "store_true" else given.get("const")
                for name in map(_constant, names):
                    if isinstance(name, str) and name.startswith("--"):
                        found[name[2:]] = DeclaredArgument(
                            given.get("default"), Position(path, node.lineno), bare
                        )
            case ast.ClassDef(decorator_list=[_, *_]):
                for line in node.body:
                    if isinstance(line, ast.AnnAssign) and isinstance(line.target, ast.Name):
                        value = line.value
                        if isinstance(value, ast.Call):
                            value = next((k.value for k in value.keywords if k.arg == "default"), None)
                        found[line.target.id] = DeclaredArgument(
                            _constant(value), Position(path, line.lineno), True
                        )
    return found
