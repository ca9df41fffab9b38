"""Puts new imports where isort and ruff would, without moving the file's own."""

from __future__ import annotations

import itertools
from collections.abc import Iterable
from typing import Any

import libcst as cst
from libcst.helpers import get_full_name_for_node

from cfgx.codegen.imports import Import, imports_of, is_standard, wrapped
from cfgx.codemods.engine import layout
from cfgx.codemods.engine.edits import FileEdits
from cfgx.syntax.python_parser import python_tree

_FUTURE, _STANDARD, _THIRD_PARTY, _FIRST_PARTY, _RELATIVE = range(5)


def imported_module(statement: Any) -> str:
    """Empty for a statement that is no import."""
    small = statement.body[0] if isinstance(statement, cst.SimpleStatementLine) else None
    if isinstance(small, cst.ImportFrom):
        return "." * len(small.relative) + ((small.module and get_full_name_for_node(small.module)) or "")
    return small.names[0].evaluated_name if isinstance(small, cst.Import) else ""


def set_apart(statement: Any) -> Any:
    """The statement, with a blank line above it."""
    if _starts_paragraph(statement):
        return statement
    return statement.with_changes(leading_lines=[cst.EmptyLine(indent=False), *statement.leading_lines])


def _starts_paragraph(statement: Any) -> bool:
    return any(not line.comment for line in statement.leading_lines)


def _member_order(name: str) -> tuple[int, str]:
    return 0 if len(name) > 1 and name.isupper() else 1 if name[0].isupper() else 2, name.lower()


def _order(statement: Any) -> tuple[Any, ...]:
    small, module = statement.body[0], imported_module(statement)
    if isinstance(small, cst.Import):
        return 0, 0, module.lower()
    first = "*" if isinstance(small.names, cst.ImportStar) else small.names[0].evaluated_name
    return 1, -len(small.relative), module.lower(), _member_order(first)


class ImportBlock:
    """The statements at the top of a file, up to its last leading import."""

    def __init__(self, tree: cst.Module, statements: list[Any], file: FileEdits) -> None:
        self.statements = statements
        self._tree, self._file = tree, file

    def add(self, lines: Iterable[str]) -> None:
        wanted = {each for line in lines for each in imports_of(python_tree(line).body[0])}
        for each in sorted(wanted, key=lambda each: (self._section(each.module), each)):
            run = self._run(each.module)
            if not self._merge(each, run):
                line = f"from {each.module} import {each.clause}" if each.name else f"import {each.clause}"
                self._insert(self._parsed(line), run)

    def _parsed(self, line: str, *, exploded: bool = False) -> Any:
        return layout.statements(self._tree, wrapped(line, always=exploded), 0)[0]

    def _section(self, module: str) -> int:
        top = module.partition(".")[0]
        if top == "__future__":
            return _FUTURE
        if not top:
            return _RELATIVE
        if top in self._file.first_party:
            return _FIRST_PARTY
        return _STANDARD if is_standard(top) else _THIRD_PARTY

    def _run(self, module: str) -> list[int]:
        """Consecutive imports. Code between them may prepare for the later ones, so a library goes last."""
        indexes = range(len(self.statements))
        groups = itertools.groupby(indexes, lambda at: bool(imported_module(self.statements[at])))
        runs = [list(group) for is_import, group in groups if is_import] or [[]]
        if is_standard(module):
            return runs[0]
        return runs[-1] if len(self.statements) - 1 in runs[-1] else []

    def _merge(self, new: Import, run: list[int]) -> bool:
        """Add the name to the file's one plain `from` import of that module, if it has one."""
        same = [
            at
            for at in run
            if isinstance((small := self.statements[at].body[0]), cst.ImportFrom)
            and imported_module(self.statements[at]) == new.module
            and not isinstance(small.names, cst.ImportStar)
            and not any(alias.asname for alias in small.names)
        ]
        if not new.name or new.alias or len(same) != 1:
            return False
        old = self.statements[same[0]]
        if len(old.body) > 1 or layout.comments_in(old.with_changes(leading_lines=())):
            return False
        names = sorted({new.name, *(alias.evaluated_name for alias in old.body[0].names)}, key=_member_order)
        exploded = isinstance(old.body[0].names[-1].comma, cst.Comma)
        merged = self._parsed(f"from {new.module} import {', '.join(names)}", exploded=exploded)
        self.statements[same[0]] = merged.with_changes(leading_lines=old.leading_lines)
        return True

    def _insert(self, new: Any, run: list[int]) -> None:
        statements, module = self.statements, imported_module(new)
        section = self._section(module)
        sections = {at: self._section(imported_module(statements[at])) for at in run}
        peers = [at for at in run if sections[at] == section]
        if not peers:
            at = max(
                (at + 1 for at in run if sections[at] < section), default=run[0] if run else len(statements)
            )
            # A file whose sections run together keeps that look.
            is_dense = len(set(sections.values())) > 1 and not any(
                _starts_paragraph(statements[i]) for i in run[1:]
            )
            if at in run and not is_dense:
                statements[at] = set_apart(statements[at])
            statements.insert(at, set_apart(new) if at and not is_dense else new)
            return
        peers = self._paragraph(peers, module)
        at = max((at + 1 for at in peers if _order(statements[at]) <= _order(new)), default=peers[0])
        if at == peers[0]:
            new = new.with_changes(leading_lines=statements[at].leading_lines)
            statements[at] = statements[at].with_changes(leading_lines=())
        statements.insert(at, new)

    def _paragraph(self, peers: list[int], module: str) -> list[int]:
        """Of the paragraphs of one section, the one whose imports are most like `module`."""
        paragraphs: list[list[int]] = []
        for at in peers:
            if not paragraphs or _starts_paragraph(self.statements[at]):
                paragraphs.append([])
            paragraphs[-1].append(at)
        top, siblings = module.partition(".")[0], self._file.siblings

        def likeness(paragraph: list[int]) -> tuple[bool, bool, bool]:
            tops = {imported_module(self.statements[at]).partition(".")[0] for at in paragraph}
            tops -= self._file.retired
            return top in tops, bool(tops), any((each in siblings) == (top in siblings) for each in tops)

        return max(reversed(paragraphs), key=likeness)
