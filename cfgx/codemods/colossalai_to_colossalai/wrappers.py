"""The ZeRO and Gemini wrappers from before Booster, as plugins."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_colossalai.gemini import PLUGINS, gemini_arguments, is_current
from cfgx.codemods.colossalai_to_colossalai.jobs import ColossalJob
from cfgx.codemods.engine.changes import CodeChange, code, operand
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    block_of,
    constant,
    dotted,
    has_spread,
    last_name,
    parent,
    statement_of,
)
from cfgx.codemods.shared.optimizers import HYBRID_ADAM

_SCALE = ("growth_factor", "backoff_factor", "growth_interval", "hysteresis")
_ORDERS = {
    "zero_model_wrapper": ("model", "zero_stage", "gemini_config"),
    "GeminiDDP": ("module",),
    "zero_optim_wrapper": (
        "model",
        "optimizer",
        "initial_scale",
        *_SCALE,
        "min_scale",
        "max_scale",
        "max_norm",
    ),
    "ZeroOptimizer": ("optim", "module", "gpu_margin_mem_ratio", "initial_scale", "min_scale", *_SCALE),
    "GeminiAdamOptimizer": ("model",),
}
_READ_BY_GEMINI = frozenset(
    {*_ORDERS["ZeroOptimizer"][2:], "max_scale", "clipping_norm", "norm_type", "verbose"}
)
_OPTIMIZER_MEMBERS = frozenset(
    {"backward", "step", "zero_grad", "param_groups", "defaults", "optim", "state_dict", "load_state_dict"}
)
_BY_HAND = "Build a plugin and call Booster.boost(model, optimizer) by hand."


def upgrade_wrappers(change: CodeChange, job: ColossalJob) -> None:
    flow = change.project.flow
    models = [call for call in job.calls("zero_model_wrapper", "GeminiDDP") if not is_current(call)]
    for call in job.calls("zero_optim_wrapper", "ZeroOptimizer", "GeminiAdamOptimizer"):
        given = _given(change, call)
        wrapped = given.get("model") or given.get("module")
        origins = [node for node, _ in flow.origins(wrapped)] if wrapped else []
        model = next((each for each in models if origins == [each]), None)
        if has_spread(call) or len(call.args) > len(_ORDERS[_kind(change, call)]):
            change.block(call, "zero-wrapper", "the wrapper's arguments cannot be told apart", _BY_HAND)
        elif model and wrapped and _can_merge(change, model, call, wrapped):
            models.remove(model)
            _boost(change, model, call)
        elif _kind(change, call) == "zero_optim_wrapper":
            change.block(call, "zero-wrapper", "the model is wrapped elsewhere, or used in between", _BY_HAND)
        elif "clipping_norm" in given:
            change.edit_call(call, rename={"clipping_norm": "max_norm"})
        _follow_optimizer(change, call)
    for call in models:
        module = _given(change, call).get("module")
        if module is None:
            change.block(call, "zero-wrapper", "the optimizer is not wrapped next to the model", _BY_HAND)
        else:
            new = [code(module), *gemini_arguments(change, call, 1)]
            change.replace(call, f"{code(call.func)}({', '.join(new)})")


def _kind(change: CodeChange, call: ast.Call) -> str:
    return change.project.flow.name(call.func).rpartition(".")[2]


def _given(change: CodeChange, call: ast.Call) -> dict[str, ast.expr]:
    return arguments(call, _ORDERS[_kind(change, call)])


def _target(call: ast.Call) -> str:
    above = parent(call)
    return dotted(above.targets[0]) if isinstance(above, ast.Assign) and len(above.targets) == 1 else ""


def _can_merge(change: CodeChange, model: ast.Call, optimizer: ast.Call, wrapped: ast.expr) -> bool:
    """Whether the model can be wrapped later, where the optimizer is."""
    first, last = statement_of(model), statement_of(optimizer)
    block, name = block_of(first), _target(model)
    is_plain = _kind(change, model) == "GeminiDDP" or not has_spread(model)
    if not (name and name == dotted(wrapped) and _target(optimizer) and last in block and is_plain):
        return False
    needed = {dotted(node) for node in ast.walk(model)} - {""}
    for statement in block[block.index(first) + 1 : block.index(last)]:
        for node in (each for each in ast.walk(statement) if dotted(each)):
            if isinstance(getattr(node, "ctx", None), ast.Store) and dotted(node) in needed:
                return False
            member = attribute_of(node)
            lists_parameters = member is not None and member.attr in ("parameters", "named_parameters")
            builds_optimizer = isinstance(statement, ast.Assign) and "optim" in dotted(statement.targets[0])
            if dotted(node) == name and not (lists_parameters or builds_optimizer):
                return False
    return True


def _boost(change: CodeChange, model: ast.Call, call: ast.Call) -> None:
    outer, given = _given(change, model), _given(change, call)
    bare = outer.get("model") or outer["module"]
    name, kind = _target(model), _kind(change, call)
    inner = given.get("optimizer") or given.get("optim")
    rest = {key: code(v) for key, v in given.items() if key not in ("model", "module", "optimizer", "optim")}
    if kind == "GeminiAdamOptimizer":
        own = [f"{key}={value}" for key, value in rest.items() if key not in _READ_BY_GEMINI]
        optimizer = f"{change.symbol(call, HYBRID_ADAM)}({', '.join([f'{name}.parameters()', *own])})"
    else:
        optimizer = code(inner) if inner else "None"
    if kind != "zero_optim_wrapper":
        rest = {"initial_scale": "2**32"} | {k: v for k, v in rest.items() if k in _READ_BY_GEMINI}
    options = [f"{'max_norm' if key == 'clipping_norm' else key}={value}" for key, value in rest.items()]
    stage = outer.get("zero_stage")
    number = 1 if stage is None else constant(stage)
    if "module" in outer:
        number = 3
    config = outer.get("gemini_config")
    if number == 3 and "optim_config" not in rest:
        new = gemini_arguments(change, model, 1) if "module" in outer else [_spread(change, call, config)]
        spreads = [each for each in new if each.startswith("**")]
        listed = [*(each for each in new if each not in spreads), *options, *spreads]
        plugin = f"{change.symbol(call, 'colossalai.booster.plugin.GeminiPlugin')}({', '.join(listed)})"
    else:
        listed = [name, code(stage) if stage else "1", *([code(config)] if config else []), *options]
        plugin = f"{change.helper(call, PLUGINS, 'zero_plugin')}({', '.join(listed)})"
    booster, variable = change.fresh(call, "booster"), change.fresh(call, "plugin")
    lines = [
        f"{variable} = {plugin}",
        f"{booster} = {change.symbol(call, 'colossalai.booster.Booster')}(plugin={variable})",
        f"{name}, {_target(call)} = {booster}.boost({name}, {optimizer})[:2]",
    ]
    # Stages 1 and 2 left the model as it was, with its own attributes and state dict.
    if number in (1, 2):
        lines.append(f"{name} = {name}.unwrap()")
    elif number != 3 and stage:
        lines.append(f"if {operand(stage)} != 3:\n    {name} = {name}.unwrap()")
    change.replace_statement(model, "" if dotted(bare) == name else f"{name} = {code(bare)}")
    change.replace_statement(call, "\n".join(lines))


def _spread(change: CodeChange, at: ast.Call, config: ast.expr | None) -> str:
    helper = change.helper(at, PLUGINS, "gemini_options")
    if config is None:
        return f"**{helper}()"
    is_table = all(isinstance(node, ast.Dict | ast.Call) for node, _ in change.project.flow.origins(config))
    return f"**{helper}(**{operand(config) if is_table else f'({operand(config)} or {{}})'})"


def _follow_optimizer(change: CodeChange, call: ast.Call) -> None:
    """The wrapper is no longer a torch optimizer, so a scheduler takes the one inside it."""
    flow = change.project.flow
    for use in flow.uses(call)[1:]:
        member, above = attribute_of(use), parent(use)
        taker = parent(above) if isinstance(above, ast.keyword) else above
        if member and member.attr not in _OPTIMIZER_MEMBERS:
            message = f"today's ZeRO optimizers have no {member.attr} that does the same"
            change.block(use, "zero-wrapper", message, "Do without it, and run again.")
        elif isinstance(taker, ast.Call) and not flow.callees(taker):
            name = flow.name(taker.func) or last_name(taker.func)
            if "sched" in name.lower() or name.endswith("LR"):
                change.replace(use, f'getattr({code(use)}, "optim", {code(use)})', neutral=True)


def drop_init_context(change: CodeChange, call: ast.Call) -> None:
    """ColoInitContext gave each parameter a device and a type. Gemini now converts them itself."""
    block, given = parent(parent(call)), arguments(call, ("device",))
    stated = {name: value for name, value in given.items() if constant(value) is not None}
    last = block.body[-1] if isinstance(block, ast.With) and len(block.items) == 1 else None
    name = dotted(last.targets[0]) if isinstance(last, ast.Assign) else ""
    is_plain = not has_spread(call) and len(call.args) < 2 and set(stated) <= {"device", "dtype"}
    if not (name and is_plain and isinstance(block, ast.With) and len(block.body) == 1):
        message = "ColoInitContext is gone, and this one does more than place one model"
        change.block(call, "init-context", message, "Build the model plainly or under LazyInitContext.")
        return
    change.unwrap(block)
    if stated:
        change.insert_after(block, f"{name}.to({', '.join(f'{k}={code(v)}' for k, v in stated.items())})")
