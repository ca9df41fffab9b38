"""A file that imports the old framework only in functions may run without it, and so without the new one."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterable, Sequence

from cfgx.codegen.imports import is_standard
from cfgx.codemods.engine.edits import FileEdits
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import Function, ancestors, block_of, module_of, scope_of, statement_of


def local_imports(
    module: Module, file: FileEdits, uses: Iterable[tuple[str, ast.AST]]
) -> dict[tuple[int, int], list[str]]:
    """The new imports that can stand where the old ones did, by the start of that statement."""
    old = [each for each in module.aliases if imported_name(each).partition(".")[0] in file.retired]
    if file.definitions or not all(isinstance(scope_of(each), Function) for each in old):
        return {}
    places: dict[str, list[ast.stmt | None]] = defaultdict(list)
    for line, at in uses:
        package = line.split()[1].partition(".")[0]
        if module_of(at) is module and package != "torch" and not (package and is_standard(package)):
            places[line].append(_place(module, old, at))
    found = defaultdict(list)
    for line, statements in places.items():
        for statement in filter(None, dict.fromkeys(statements) if all(statements) else ()):
            found[module.span(statement)[:2]].append(line)
    return dict(found)


def _place(module: Module, old: Sequence[ast.alias], at: ast.AST) -> ast.stmt | None:
    """The first old import, or statement around one, whose block in a function goes on to hold `at`."""
    holding = {at, *ancestors(at)}
    for alias in sorted(old, key=lambda each: each.lineno):
        for statement in (statement_of(alias), *ancestors(statement_of(alias))):
            if isinstance(statement, Function):
                break
            if isinstance(statement, ast.stmt):
                block, (line, column, *_) = block_of(statement), module.span(statement)
                text = module.lines[line - 1]
                is_on_its_own_line = not text[:column].strip() and not text[column:].startswith("elif")
                if is_on_its_own_line and not holding.isdisjoint(block[block.index(statement) :]):
                    return statement
    return None
