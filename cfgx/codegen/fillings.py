"""A written program in two parts: the functions that were left for the user to fill in, and the rest."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterable
from typing import NamedTuple

from cfgx.codegen.imports import imports_of
from cfgx.codegen.template import defined_name, global_names
from cfgx.syntax.python_parser import parse_python_or_empty


class Parted(NamedTuple):
    fillings: dict[str, str]
    """The code of each function, with the definitions and the imports that it uses."""
    rest: str
    """The program without what only those functions use."""


def part_fillings(text: str, functions: Collection[str]) -> Parted:
    body = [part for each in parse_python_or_empty(text).body for part in _one_name_each(each)]
    reached = {name: _reach(body, [name]) for name in functions}
    theirs = {name for names in reached.values() for name in names}
    outside = [each for each in body if _bound_name(each) not in theirs]
    needed = _reach(body, _used_by(outside), barred=functions)
    rest = [each for each in body if _bound_name(each) not in theirs - needed]
    fillings = {
        name: "\n".join(ast.unparse(each) for each in body if _bound_name(each) in names)
        for name, names in reached.items()
    }
    return Parted(fillings, "\n".join(map(ast.unparse, rest)))


def _one_name_each(statement: ast.stmt) -> list[ast.stmt]:
    if isinstance(statement, ast.Import):
        return [ast.Import([name]) for name in statement.names]
    if isinstance(statement, ast.ImportFrom):
        return [ast.ImportFrom(statement.module, [name], statement.level) for name in statement.names]
    return [statement]


def _bound_name(statement: ast.stmt) -> str:
    return next((each.bound for each in imports_of(statement)), defined_name(statement))


def _used_by(statements: Iterable[ast.stmt]) -> set[str]:
    return {node.id for each in statements for node in global_names(each)}


def _reach(body: list[ast.stmt], names: Iterable[str], barred: Collection[str] = ()) -> set[str]:
    """These names and all that their statements use, without passing through a barred one."""
    found: set[str] = set()
    pending = set(names).difference(barred)
    while pending:
        found |= pending
        pending = _used_by(each for each in body if _bound_name(each) in pending).difference(found, barred)
    return found
