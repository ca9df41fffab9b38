"""paddle->paddle: a static program's clone for evaluation moves before `minimize`.

Once gradient merge is built into the program, Paddle cannot prune it for the clone.
"""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    ancestors,
    arguments,
    dotted,
    is_inside,
    last_name,
    scope_of,
    statement_of,
)
from cfgx.codemods.engine.project import Project
from cfgx.translator.paddle.cloning import LateClone, assignments_to, late_clones

RULE = "clone-after-minimize"
_BUILDERS = ("paddle", "fluid", "static", "layers", "nn", "F", "dist")
# What these libraries offer that adds no operator to a program.
_HARMLESS = (
    "Executor",
    "Place",
    "places",
    "Program",
    "_program",
    "Strategy",
    "load",
    "save",
    "device",
    "seed",
)


def migrate(project: Project) -> Iterator[CodeChange]:
    for module in project.mentioning("gradient_merge", "clone", "minimize"):
        for found in late_clones(module.tree):
            yield _move(project, module, found)


def _move(project: Project, module: Module, found: LateClone) -> CodeChange:
    change, statement = CodeChange(project, found.clone), statement_of(found.clone)
    # These passes rewrite the forward part too, so their jobs keep the clone that they have.
    rewritten = any(assignments_to(module.tree, name) for name in ("sharding", "pipeline"))
    strategy = _strategy(module, found)
    obstacle = _obstacle(module, found, statement)
    if rewritten and not strategy:
        obstacle = obstacle or "a sharded or pipelined job needs the clone where it is"
    if obstacle:
        message = f"this clone crashes under gradient merge, and is not moved: {obstacle}"
        change.block(
            found.clone, RULE, message, "Make it after the last forward operator, and before minimize."
        )
        return change
    assert isinstance(statement, ast.Assign)
    line = f"{code(statement.targets[0])} = {code(found.clone)}"
    change.insert_before(found.minimize, line)
    if rewritten:
        change.replace_statement(statement, f"if not {strategy}.gradient_merge:\n    {line}")
    else:
        change.remove(statement)
    change.note(found.clone, RULE, "the clone for evaluation is now made before minimize")
    return change


def _strategy(module: Module, found: LateClone) -> str:
    """The strategy's name in the clone's own function."""
    calls = [
        call for call in module.calls["distributed_optimizer"] if scope_of(call) is scope_of(found.clone)
    ]
    given = arguments(calls[0], ("optimizer", "strategy")).get("strategy") if len(calls) == 1 else None
    return dotted(given) if given is not None else ""


def _obstacle(module: Module, found: LateClone, statement: ast.stmt) -> str:
    if not isinstance(statement, ast.Assign) or statement.value is not found.clone or statement.targets[1:]:
        return "it is part of a larger statement"
    if last_name(found.minimize.func) != "minimize":
        return "minimize is called in another function"
    passed = [each for each in ancestors(found.minimize) if not is_inside(statement, each)]
    if any(isinstance(each, ast.If | ast.For | ast.While | ast.Try) for each in passed):
        return "minimize does not run on every way to it"
    first = statement_of(found.minimize).lineno
    between = [
        node
        for node in module.nodes
        if first <= getattr(node, "lineno", 0) < statement.lineno and scope_of(node) is scope_of(statement)
    ]
    target = dotted(statement.targets[0])
    needed = {dotted(node) for node in ast.walk(found.clone)} - {""}
    for node in between:
        name = dotted(node)
        stored = isinstance(getattr(node, "ctx", None), ast.Store)
        if name and (name == target or (stored and name in needed)):
            return f"{name} is used or set in between"
        if isinstance(node, ast.Call) and node is not found.minimize and _adds_operators(node, found):
            return f"line {node.lineno} adds operators that the clone would lack"
    return "" if target else "it is not assigned to a name"


def _adds_operators(call: ast.Call, found: LateClone) -> bool:
    name = dotted(call.func)
    own = is_inside(call, found.minimize)
    return not own and name.partition(".")[0] in _BUILDERS and not name.endswith(_HARMLESS)
