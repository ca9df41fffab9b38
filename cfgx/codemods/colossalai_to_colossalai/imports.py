"""Makes a file import each of ColossalAI's names from its new home."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Container
from pathlib import Path

from cfgx.codemods.colossalai_to_colossalai.names import ACCELERATOR, GONE, current
from cfgx.codemods.engine.changes import CodeChange, aliased
from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import module_of, parent
from cfgx.codemods.engine.scopes import name_bindings
from cfgx.frameworks.colossalai import NAME
from cfgx.schemas import colossalai_names

SETUP = Path(__file__).parents[1] / "colossalai_gpc_to_colossalai" / "templates" / "booster_setup.py"
SUPPORT = SETUP.stem
"""The package of a home that is a definition of the support module."""
Home = Callable[[str], str]


def move_imports(change: CodeChange, module: Module, home: Home, rewritten: Container[ast.AST] = ()) -> None:
    """Import each of ColossalAI's names from where `home` says, but for what is already `rewritten`."""
    flow = change.project.flow
    statements = dict.fromkeys(
        parent(alias) for alias in module.aliases if imported_name(alias).split(".")[0] == NAME
    )
    for statement in statements:
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        _move_statement(change, statement, home, rewritten)
    for node, name in flow.references(module, NAME):
        first, new = _first_name(node), home(name)
        start = flow.name(first)
        if not new or any(each in rewritten for each in ast.walk(node)):
            continue
        if new.startswith(f"{ACCELERATOR}.") and not name.startswith(ACCELERATOR):
            change.replace(node, f"{change.symbol(node, ACCELERATOR)}(){new.removeprefix(ACCELERATOR)}")
        elif new != home(start) + name.removeprefix(start) and not home(start).startswith(f"{SUPPORT}."):
            _move_reference(change, node, name, home)


def _first_name(node: ast.expr) -> ast.expr:
    while isinstance(node, ast.Attribute):
        node = node.value
    return node


def has_fallback(node: ast.expr) -> bool:
    """Whether the file does without a name that is gone: it also imports today's, or only tries a kernel."""
    first = _first_name(node)
    bindings = name_bindings(first) if isinstance(first, ast.Name) else []
    aliases = [each for each in bindings if isinstance(each, ast.alias)]
    homes = [current(imported_name(each)) for each in aliases]
    tried = (imported_name(each) for each in aliases if isinstance(parent(parent(each)), ast.Try))
    return GONE in homes and (any(homes) or any(name.startswith(f"{NAME}.kernel.") for name in tried))


def _move_reference(change: CodeChange, node: ast.expr, name: str, home: Home) -> None:
    """A dotted name whose first part stays: the shortest piece of it that moved is imported."""
    while isinstance(node, ast.Attribute):
        owner = name.rpartition(".")[0]
        is_member = owner.rpartition(".")[2][:1].isupper() or owner.endswith("global_context")
        if not is_member:
            break
        node, name = node.value, owner
    package, _, last = home(name).rpartition(".")
    new = change.support(node, SETUP, last) if package == SUPPORT else change.symbol(node, home(name))
    change.replace(node, new)


def _move_statement(
    change: CodeChange, statement: ast.Import | ast.ImportFrom, home: Home, rewritten: Container[ast.AST]
) -> None:
    module, is_from = module_of(statement), isinstance(statement, ast.ImportFrom)
    lines: dict[str, list[str]] = defaultdict(list)
    is_changed = False
    for alias in statement.names:
        named = {bound_name(alias): imported_name(alias) if is_from else alias.name}
        for local, before in (named | _starred(alias, home)).items():
            after = home(before)
            if not is_from and after and not colossalai_names.is_module(after) and after != before:
                after = GONE  # each use is moved by itself
            loads = [each for each in module.loads.get(local, ()) if isinstance(each, ast.Name)]
            if after == GONE and any(map(has_fallback, loads)):
                after = before
            is_changed |= after != before
            package, _, name = after.rpartition(".")
            if not is_from and (before == after or not alias.asname):
                if before == after:
                    lines["import"].append(ast.unparse(alias))
                elif not any(each.name == NAME and not each.asname for each in module.aliases):
                    lines["import"] = list(dict.fromkeys([*lines["import"], NAME]))
            elif package == SUPPORT:
                if any(each not in rewritten for each in loads) or _is_exported(change, module, local):
                    change.support(alias, SETUP, name, local)
            elif name == "*":
                lines[f"from {package} import *"] = []
            elif after and package != ACCELERATOR:
                lines[f"from {package} import"].append(aliased(name, local))
    if is_changed:
        new = (f"{head} {', '.join(rest)}".strip() for head, rest in lines.items())
        change.replace_statement(statement, "\n".join(new))


def _starred(alias: ast.alias, home: Home) -> dict[str, str]:
    """The names that the file takes from this star import, and that the star no longer brings."""
    if alias.name != "*":
        return {}
    star = imported_name(alias)
    free = (
        name
        for name, loads in module_of(alias).loads.items()
        if any(isinstance(each, ast.Name) and not name_bindings(each) for each in loads)
    )
    taken = {name: star[:-1] + name for name in free if colossalai_names.having(star[:-1] + name)}
    return {name: old for name, old in taken.items() if home(old) != home(star)[:-1] + name}


def _is_exported(change: CodeChange, module: Module, name: str) -> bool:
    project = change.project
    return any({name, "*"} & project.imports(path)[module.path] for path in project.importers(module.path))
