"""Finds a static program that is cloned for evaluation after gradient merge has been built into it."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import NamedTuple

_SCOPES = (ast.Module, ast.FunctionDef, ast.AsyncFunctionDef)
_DEFAULT = "default_main_program()"


class LateClone(NamedTuple):
    """A clone for evaluation that comes after `minimize`."""

    clone: ast.Call
    minimize: ast.Call
    """The call of `minimize`, or of the file's own function that makes it."""
    always: bool
    """The file merges several passes whatever its arguments are."""


def late_clones(tree: ast.Module) -> list[LateClone]:
    above = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    switches = [node for node in assignments_to(tree, "gradient_merge") if not _is(node.value, False)]
    if not switches:
        return []
    always = any(_is(node.value, True) and not _tests(node, above) for node in switches) and any(
        _is_several(node.value) for node in assignments_to(tree, "gradient_merge_configs")
    )
    calls = sorted(
        (n for n in above if isinstance(n, ast.Call)), key=lambda call: (call.lineno, call.col_offset)
    )
    direct = [call for call in calls if _name(call) == "minimize"]
    helpers = {getattr(_scope(call, above), "name", None): call for call in direct}
    minimizing = [(call, call) for call in direct] + [
        (c, helpers[_name(c)]) for c in calls if _name(c) in helpers
    ]
    found = []
    for clone in filter(_clones_for_test, calls):
        scope, sides = _scope(clone, above), _tests(clone, above)
        if any("gradient_merge" in test for test in sides):
            continue
        assert isinstance(clone.func, ast.Attribute)
        cloned = _program(clone.func.value, scope)
        for call, inner in minimizing:
            apart = any(sides.get(test, side) != side for test, side in _tests(call, above).items())
            guard = _guarded(inner, above) or _guarded(call, above)
            trained = _DEFAULT if guard is None else _program(guard, scope)
            if (
                _scope(call, above) is scope
                and call.lineno < clone.lineno
                and not apart
                and cloned == trained
            ):
                found.append(LateClone(clone, call, always))
                break
    return found


def assignments_to(tree: ast.AST, attribute: str) -> list[ast.Assign]:
    return [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.Assign)
        and any(getattr(each, "attr", "") == attribute for each in node.targets)
    ]


def _is(node: ast.expr, value: bool) -> bool:
    return isinstance(node, ast.Constant) and node.value is value


def _is_several(configs: ast.expr) -> bool:
    pairs = zip(configs.keys, configs.values, strict=True) if isinstance(configs, ast.Dict) else ()
    steps = [getattr(value, "value", None) for key, value in pairs if getattr(key, "value", "") == "k_steps"]
    return any(isinstance(count, int) and count > 1 for count in steps)


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))


def _clones_for_test(call: ast.Call) -> bool:
    given = [*call.args[:1], *(keyword.value for keyword in call.keywords if keyword.arg == "for_test")]
    return getattr(call.func, "attr", "") == "clone" and any(_is(each, True) for each in given)


def _upward(node: ast.AST, above: dict[ast.AST, ast.AST]) -> Iterator[tuple[ast.AST, ast.AST]]:
    """Each node above, as far as the scope, with its child on the way."""
    while node in above:
        yield above[node], node
        node = above[node]
        if isinstance(node, _SCOPES):
            return


def _scope(node: ast.AST, above: dict[ast.AST, ast.AST]) -> ast.AST:
    return [outer for outer, _ in _upward(node, above)][-1]


def _tests(node: ast.AST, above: dict[ast.AST, ast.AST]) -> dict[str, bool]:
    branches = ((outer, inner) for outer, inner in _upward(node, above) if isinstance(outer, ast.If))
    sides = {ast.unparse(branch.test): inner in branch.body for branch, inner in branches}
    return {test: side for test, side in sides.items() if "__main__" not in test}


def _guarded(node: ast.AST, above: dict[ast.AST, ast.AST]) -> ast.expr | None:
    """The program of the nearest `program_guard` around the node."""
    for outer, _ in _upward(node, above):
        for item in outer.items if isinstance(outer, ast.With) else ():
            guard = item.context_expr
            if isinstance(guard, ast.Call) and _name(guard) == "program_guard":
                named = (keyword.value for keyword in guard.keywords if keyword.arg == "main_program")
                return next(iter((*guard.args, *named)), None)
    return None


def _program(node: ast.expr, scope: ast.AST) -> str:
    """One spelling for each program."""
    text = ast.unparse(node)
    assigned = (each for each in ast.walk(scope) if isinstance(each, ast.Assign))
    values = [ast.unparse(each.value) for each in assigned if ast.unparse(each.targets[0]) == text]
    return _DEFAULT if any(each.endswith(_DEFAULT) for each in (text, *values)) else text
