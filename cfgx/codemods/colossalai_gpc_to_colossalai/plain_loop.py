"""A loop in the function that builds the engine, with only its plain calls, in Booster's own idiom."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_colossalai.imports import SETUP
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    call_of,
    dotted,
    has_spread,
    is_inside,
    loops_around,
    module_of,
    parent,
    scope_of,
)

ORDER = ("model", "optimizer", "criterion", "train_dataloader", "test_dataloader", "lr_scheduler")
_PARTS = ("booster", "model", "optimizer", "criterion")
_OWNERS = {"train": "model", "eval": "model", "zero_grad": "optimizer", "step": "optimizer"}
# What does not depend on Booster's wrappers.
_SAFE = {
    "model": ("parameters", "train", "eval", "training", "zero_grad"),
    "optimizer": ("param_groups", "zero_grad", "backward", "defaults"),
    "criterion": (),
}


def rewrite_plain_loop(change: CodeChange, call: ast.Call) -> bool:
    """False, with nothing changed, if the engine is used in any other way."""
    statement, given = parent(call), arguments(call, ORDER)
    is_assigned = isinstance(statement, ast.Assign) and len(statement.targets) == 1
    results = _results(statement.targets[0]) if is_assigned else None  # type: ignore[attr-defined]
    if results is None or has_spread(call) or not {"model", "optimizer"} <= set(given):
        return False
    engine, loader, test_loader, scheduler = results
    uses = _plain_uses(change, call, engine)
    if not uses:
        return False
    names = {part: _name(change, call, part, given.get(part), uses) for part in _PARTS}
    passed = [code(given[name]) if name in given else "None" for name in (*ORDER[:4], "lr_scheduler")]
    while passed[-1] == "None":
        passed.pop()
    booster, config = (change.support(call, SETUP, name) for name in ("ConfiguredBooster", "job_config"))
    bound = ", ".join([*(names[part] for part in _PARTS[1:]), loader, scheduler])
    lines = [
        f"{names['booster']} = {booster}({config})",
        f"{bound} = {names['booster']}.boost({', '.join(passed)})",
    ]
    source = given.get("test_dataloader")
    is_read = test_loader != "_" and ("." in test_loader or test_loader in module_of(call).loads)
    if is_read and (source is None or dotted(source) != test_loader):
        lines.insert(0, f"{test_loader} = {code(source) if source else 'None'}")
    change.replace_statement(call, "\n".join(lines))
    for use in uses:
        _rewrite_use(change, use, names)
    return True


def _results(target: ast.expr | None) -> list[str] | None:
    parts = target.elts if isinstance(target, ast.Tuple | ast.List) else []
    if parts and isinstance(parts[-1], ast.Starred) and dotted(parts[-1].value) == "_":
        names = [*map(dotted, parts[:-1]), "_", "_", "_", "_"][:4]
    else:
        names = list(map(dotted, parts))
    return names if len(names) == 4 and all(names) else None


def _name(change: CodeChange, call: ast.Call, part: str, given: ast.expr | None, uses: list[ast.expr]) -> str:
    """The argument's own name, unless the script goes on using the bare object under it."""
    if not isinstance(given, ast.Name):
        return change.fresh(call, part)
    module, scope = module_of(call), scope_of(call)
    named = [*module.loads.get(given.id, ()), *module.bindings.get((scope, given.id), ())]
    later = [
        node
        for node in named
        if isinstance(node, ast.Name)
        and is_inside(node, scope)
        and not is_inside(node, parent(call))
        and node not in uses
        and (node.lineno > call.lineno or _reads_from_outside(change, node, scope))
    ]
    return change.fresh(call, f"boosted_{part}") if later or loops_around(call) else given.id


def _reads_from_outside(change: CodeChange, node: ast.Name, scope: ast.AST) -> bool:
    return scope_of(node) is not scope and any(
        scope_of(b) is scope for b in change.project.flow.bindings(node)
    )


def _plain_uses(change: CodeChange, call: ast.Call, engine: str) -> list[ast.expr]:
    """Every use of the engine, or none if one is not plain or may lie elsewhere."""
    module, scope = module_of(call), scope_of(call)
    is_shared = (scope, engine) in module.declared or isinstance(scope, ast.ClassDef)
    is_exported = scope is module.tree and change.project.importers(module.path)
    if is_shared or is_exported or not engine.isidentifier() or len(module.bindings[scope, engine]) > 1:
        return []
    uses = [
        each for each in module.loads.get(engine, ()) if isinstance(each, ast.Name) and is_inside(each, scope)
    ]
    return [*uses] if all(scope_of(use) is scope and _is_plain(use) for use in uses) else []


def _is_plain(use: ast.expr) -> bool:
    member = attribute_of(use)
    if member is None:
        return call_of(use) is not None
    call, inner = call_of(member), attribute_of(member)
    if member.attr == "backward":
        return call is not None and "loss" in arguments(call, ("loss",))
    if member.attr in _SAFE:
        return call is not None or (inner is not None and inner.attr in _SAFE[member.attr])
    return call is not None and member.attr in _OWNERS


def _rewrite_use(change: CodeChange, use: ast.expr, names: dict[str, str]) -> None:
    member = attribute_of(use)
    if member is None:
        change.replace(use, names["model"])
    elif member.attr in _OWNERS:
        change.replace(use, names[_OWNERS[member.attr]])
    elif member.attr in _SAFE:
        change.replace(member, names[member.attr])
    elif call := call_of(member):
        loss = code(arguments(call, ("loss",))["loss"])
        change.replace(call, f"{names['booster']}.backward({loss}, {names['optimizer']})")
