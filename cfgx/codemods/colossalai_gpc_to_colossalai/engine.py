"""`colossalai.initialize` as `Booster.boost`, and the engine's methods as those of what it returns."""

from __future__ import annotations

import ast

from cfgx.codemods.engine.changes import CodeChange, call_code, code, operand
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    call_of,
    constant,
    dotted,
    has_spread,
    is_inside,
    is_statement,
    loops_around,
    module_of,
    parent,
    scope_of,
)

ORDER = ("model", "optimizer", "criterion", "train_dataloader", "test_dataloader", "lr_scheduler", "ophooks")
_PARTS = ("booster", "model", "optimizer", "criterion")
_OWNERS = {
    "train": "model",
    "eval": "model",
    "training": "model",
    "zero_grad": "optimizer",
    "step": "optimizer",
}
# What does not depend on the wrappers around them, which differ.
_SAFE = {
    "model": ("parameters", "train", "eval", "training", "zero_grad", "modules"),
    "optimizer": ("param_groups", "zero_grad", "backward", "defaults"),
}
_PASSES_ON = (ast.Assign, ast.AnnAssign, ast.Return, ast.Tuple, ast.Compare, ast.IfExp)


def rewrite_engine(change: CodeChange, call: ast.Call, support: str) -> None:
    statement, given = parent(call), arguments(call, ORDER)
    target = (
        statement.targets[0] if isinstance(statement, ast.Assign) and len(statement.targets) == 1 else None
    )
    results = _results(target)
    has_hooks = "ophooks" in given and constant(given["ophooks"]) not in (None, [])
    if results is None or has_spread(call) or has_hooks or not {"model", "optimizer"} <= set(given):
        message = "initialize is given operator hooks, or its arguments or results are not spelt out"
        change.block(call, "engine", message, "Write `engine, train, test, scheduler = ...`, and run again.")
        return
    uses = [use for use in change.project.flow.uses(call, (0,)) if _check(change, call, use)]
    engine, loader, test_loader, scheduler = results
    is_local = (
        all(
            dotted(use) == engine and is_inside(use, scope_of(call)) and (attribute_of(use) or call_of(use))
            for use in uses
        )
        and engine.isidentifier()
    )
    names = {part: _name(change, call, part, given.get(part), uses) for part in _PARTS}
    passed = [code(given[name]) if name in given else "None" for name in (*ORDER[:4], "lr_scheduler")]
    while passed[-1] == "None":
        passed.pop()
    booster = change.symbol(call, f"{support}.ConfiguredBooster")
    bound = ", ".join([*(names[part] for part in _PARTS[1:]), loader, scheduler])
    lines = [
        f"{names['booster']} = {booster}({change.symbol(call, f'{support}.job_config')})",
        f"{bound} = {names['booster']}.boost({', '.join(passed)})",
    ]
    source = given.get("test_dataloader")
    if test_loader != "_" and (source is None or dotted(source) != test_loader):
        lines.insert(0, f"{test_loader} = {code(source) if source else 'None'}")
    if not is_local:
        lines.append(f"{engine} = {call_code(change.symbol(call, 'types.SimpleNamespace'), **names)}")
    change.replace_statement(call, "\n".join(lines))
    for use in uses:
        _rewrite_use(change, use, names if is_local else {p: f"{operand(use)}.{p}" for p in _PARTS}, support)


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


def _check(change: CodeChange, call: ast.Call, use: ast.expr) -> bool:
    """Block the job if the engine goes where its calls cannot be found."""
    flow, above = change.project.flow, parent(use)
    taker = parent(above) if isinstance(above, ast.keyword) else above
    if attribute_of(use) or call_of(use):
        makers = [node for node, _ in flow.origins(use) if constant(node) is not None]
        kind = flow.name(call.func)
        if all(isinstance(node, ast.Call) and flow.name(node.func) == kind for node in makers):
            return True
        message = f"`{ast.unparse(use)}` is the engine on some paths only"
    elif isinstance(above, _PASSES_ON) or (isinstance(taker, ast.Call) and flow.callees(taker)):
        return True
    elif isinstance(taker, ast.Call) and flow.name(taker.func).endswith(".Trainer"):
        return False
    else:
        message = "the engine is handed to code that cannot be followed"
    change.block(use, "engine", message, "Use the model, the optimizer and the booster there by hand.")
    return False


def _rewrite_use(change: CodeChange, use: ast.expr, names: dict[str, str], support: str) -> None:
    member = attribute_of(use)
    if member is None:
        if call_of(use):
            change.replace(use, names["model"])
        return
    call, inner = call_of(member), attribute_of(member)
    is_read = isinstance(member.ctx, ast.Load)
    if is_read and member.attr in _OWNERS and (member.attr != "step" or (call and is_statement(call))):
        change.replace(use, names[_OWNERS[member.attr]])
    elif is_read and member.attr in _PARTS and (call or (inner and inner.attr in _SAFE.get(member.attr, ()))):
        if names[member.attr].isidentifier():
            change.replace(member, names[member.attr])
    elif call and member.attr == "backward" and (loss := arguments(call, ("loss",)).get("loss")):
        change.replace(call, f"{names['booster']}.backward({code(loss)}, {names['optimizer']})")
    elif call and member.attr == "execute_schedule" and not has_spread(call):
        first = [*(names[part] for part in ("model", "criterion", "optimizer")), *map(code, call.args)]
        keywords = {name: code(value) for name, value in arguments(call).items()}
        change.replace(call, call_code(change.symbol(call, f"{support}.run_batch"), *first, **keywords))
    else:
        shown = ast.unparse(inner or member)
        message = f"`{shown}` would not mean the same under Booster, whose wrappers differ"
        change.block(use, "engine-member", message, "Use the bare model or optimizer there, and run again.")
