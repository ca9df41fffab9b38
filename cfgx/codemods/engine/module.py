"""One parsed Python file, with indexes of what it names."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from functools import cache, cached_property
from typing import Any

from cfgx.base.files import characters_before, codec_of, to_text
from cfgx.codemods.engine.nodes import SCOPES, dotted, last_name, parent
from cfgx.syntax.python_imports import bound_path, local_name
from cfgx.syntax.python_parser import python_tree

NodeSpan = tuple[int, int, int, int]
"""First line, column, last line, column; columns count characters."""


_NOTED = frozenset(
    {ast.Name, ast.Attribute, ast.arg, ast.alias, ast.Global, ast.Nonlocal, ast.Return, *SCOPES}
)
_BINDERS = (ast.arg, ast.alias, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LEAVES = frozenset({"ctx", "op", "ops", "id", "attr", "arg", "kind", "type_comment"})


@cache
def _child_fields(kind: Any) -> tuple[str, ...]:
    """Last first, so that a stack hands the nodes out in source order."""
    return tuple(f for f in reversed(kind._fields) if f not in _LEAVES)


class Module:
    """A Python file's tree, indexed by what it calls, reads and binds."""

    def __init__(self, path: str, data: bytes) -> None:
        self.path = path
        self.encoding = codec_of(data, path)
        self.text = to_text(data, self.encoding)
        """With its own line ends."""
        self.tree = python_tree(self.text)
        self.nodes: list[ast.AST] = []
        """All but operators and contexts, each before those inside it."""
        self.calls: dict[str, list[ast.Call]] = defaultdict(list)
        """By the last name of the callee."""
        self.loads: dict[str, list[ast.expr]] = defaultdict(list)
        """Names and attributes that are read, by their last name."""
        self.stores: dict[str, list[ast.Attribute]] = defaultdict(list)
        """Attributes that are assigned."""
        self.bindings: dict[tuple[ast.AST, str], list[ast.AST]] = defaultdict(list)
        """What binds each name, or dotted name, in each scope."""
        self.declared: dict[tuple[ast.AST, str], ast.Global | ast.Nonlocal] = {}
        self.aliases: list[ast.alias] = []
        self.returns: dict[ast.AST, list[ast.expr]] = defaultdict(list)
        self._index()

    def _index(self) -> None:
        """This runs for every node of every file that is parsed, so the commonest kinds leave it first."""
        self.tree.__dict__.update(above=self.tree, scope=self.tree, owner=self)
        pending: list[Any] = [self.tree]
        while pending:
            node = pending.pop()
            self.nodes.append(node)
            kind: type = type(node)
            scope = node.scope
            if kind is ast.Name and type(node.ctx) is ast.Load:
                self.loads[node.id].append(node)
                continue
            if kind is ast.Attribute and type(node.ctx) is ast.Load:
                self.loads[node.attr].append(node)
            elif kind is ast.Call:
                self.calls[last_name(node.func)].append(node)
            elif kind in _NOTED:
                self._note(node, scope)
            elif kind is ast.Constant:
                continue
            for field in _child_fields(kind):
                value = getattr(node, field)
                if not value:
                    continue
                within = node if field == "body" and kind in SCOPES else scope
                for child in reversed(value) if type(value) is list else (value,):
                    if isinstance(child, ast.AST):
                        own, facts = node.above if type(child) is ast.arg else within, child.__dict__
                        facts["above"], facts["scope"], facts["owner"] = node, own, self
                        pending.append(child)

    def _note(self, node: ast.AST, scope: ast.AST) -> None:
        if isinstance(node, (ast.Name, ast.Attribute)):
            if isinstance(node.ctx, ast.Store):
                self.bindings[scope, dotted(node)].append(node)
                if isinstance(node, ast.Attribute):
                    self.stores[node.attr].append(node)
        elif isinstance(node, _BINDERS):
            self.bindings[scope, bound_name(node)].append(node)
            if isinstance(node, ast.alias):
                self.aliases.append(node)
        elif isinstance(node, ast.Global | ast.Nonlocal):
            self.declared.update({(scope, name): node for name in node.names})
        elif isinstance(node, ast.Return) and node.value:
            self.returns[scope].append(node.value)
        elif isinstance(node, ast.Lambda):
            self.returns[node].append(node.body)

    @cached_property
    def lines(self) -> list[str]:
        return re.split(r"\r\n|\r|\n", self.text)

    @cached_property
    def identifiers(self) -> frozenset[str]:
        """Every plain name that the file binds or reads."""
        read = (name for name, nodes in self.loads.items() if any(isinstance(n, ast.Name) for n in nodes))
        return frozenset((*read, *(name for (_, name), nodes in self.bindings.items() if nodes)))

    def span(self, node: ast.AST) -> NodeSpan:
        first, start, last, end = (
            getattr(node, field) for field in ("lineno", "col_offset", "end_lineno", "end_col_offset")
        )
        return first, self._column(first, start), last, self._column(last, end)

    def _column(self, line: int, offset: int) -> int:
        return characters_before(self.lines[line - 1], offset)


def bound_name(binding: ast.AST) -> str:
    if isinstance(binding, ast.alias):
        return local_name(binding)
    return str(getattr(binding, "name", None) or getattr(binding, "arg", None) or last_name(binding))


def imported_name(alias: ast.alias) -> str:
    """What the alias's name stands for: `torch` for `import torch.nn`. A relative import keeps its dots."""
    statement = parent(alias)
    assert isinstance(statement, ast.Import | ast.ImportFrom)
    return bound_path(statement, alias)
