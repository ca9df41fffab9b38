"""Scripts that would run under Booster, and train differently."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import (
    Function,
    ancestors,
    attribute_of,
    call_of,
    dotted,
    exclusive,
    last_name,
    loops_around,
    module_of,
    parent,
    scope_of,
)
from cfgx.codemods.shared.deepspeed_configs import FoundConfig
from cfgx.frameworks.deepspeed import DISABLES_OUTER_AUTOCAST

_MAX_CALLS = 3
_CLIPPING = ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_")


def check(engine: EngineCall) -> None:
    configs = engine.configs
    if not configs or any(each.may_be("zero_optimization.stage", 0, 1, default=0) for each in configs):
        _gradients(engine)
    in_fp32 = [each for each in configs if _may_be_fp32(each)]
    if not configs or any(each.may_be("zero_optimization.stage", 0, default=0) for each in in_fp32):
        _weights(engine)
    if DISABLES_OUTER_AUTOCAST.holds_in(engine.release):
        _outer_autocast(engine, matters=bool(in_fp32 or not configs))


def goes_round_the_wrapper(engine: EngineCall) -> bool:
    """ZeRO-3 gathers weights for any layer that is called; Gemini only inside its own forward."""
    return any(
        call_of(model) or ((member := attribute_of(model)) and member.attr in ("forward", "generate"))
        for model in _inner_models(engine)
    ) or bool(engine.calls("generate"))


def _may_be_fp32(config: FoundConfig) -> bool:
    return not any(config.get(f"{name}.enabled") is True for name in ("fp16", "bf16", "bfloat16"))


def _inner_models(engine: EngineCall) -> list[ast.expr]:
    """The model inside the engine, once there is an engine."""
    held = (each for use in engine.uses if (each := attribute_of(use)) and each.attr == "module")
    found = [use for each in held for use in engine.flow.uses(each)]
    given = engine.given.get("model")
    if given and dotted(given) != engine.targets.get("model"):
        found += (
            load
            for load in module_of(given).loads.get(last_name(given), ())
            if dotted(load) == dotted(given)
            and scope_of(load) is scope_of(given)
            and load.lineno > (engine.call.end_lineno or 0)
            and not exclusive(load, engine.call)
        )
    return found


def _gradients(engine: EngineCall) -> None:
    """Below ZeRO-2 the engine leaves them in `.grad` until the step. Booster's ZeRO never does."""
    for backward in engine.calls("backward"):
        scope = scope_of(backward)
        ends = (step.lineno for step in engine.calls("step") if scope_of(step) is scope)
        last = max(ends, default=getattr(scope, "end_lineno", 0))
        between = (
            node
            for node in ast.walk(scope)
            if isinstance(node, ast.expr)
            and (backward.end_lineno or 0) < node.lineno <= last
            and not exclusive(node, backward)
        )
        for node in _with_callees(engine.flow, between):
            is_clipping = last_name(node) in _CLIPPING and scope_of(node) is not scope
            is_grad = isinstance(node, ast.Attribute) and node.attr == "grad" and not engine.flow.name(node)
            if is_clipping or is_grad:
                message = "under Booster the gradients have left the weights by the time backward returns"
                hint = "Take this use out, or clip through the config, and run again."
                engine.change.block(node, "gradient-access", message, hint)


def _with_callees(flow: Flow, nodes: Iterable[ast.AST], depth: int = _MAX_CALLS) -> Iterator[ast.AST]:
    for node in nodes:
        yield node
        for function in flow.callees(node) if depth and isinstance(node, ast.Call) else ():
            yield from _with_callees(flow, ast.walk(function), depth - 1)


def _weights(engine: EngineCall) -> None:
    """In fp32 without ZeRO the engine updates the weights themselves, and Booster a copy made by boost."""
    steps = engine.calls("step")
    for model in (*engine.uses, *_inner_models(engine)) if steps else ():
        member = attribute_of(model)
        call = call_of(member) if member else None
        if not member or not call or all(_is_over(step, call) or exclusive(step, call) for step in steps):
            continue
        if _comes_first(engine, call):
            continue
        if member.attr == "load_state_dict" or (member.attr.endswith("parameters") and _is_written(call)):
            message = "Booster's next step would undo this, since it updates its own copy of the weights"
            hint = "Do it before deepspeed.initialize, or use the engine's load_checkpoint, and run again."
            engine.change.block(call, "weights-written", message, hint)


def _comes_first(engine: EngineCall, node: ast.expr, depth: int = _MAX_CALLS) -> bool:
    """Whether `node` runs only before the engine is built."""
    if scope_of(node) is scope_of(engine.call):
        return node.lineno < engine.call.lineno and not loops_around(engine.call)
    callers = engine.flow.callers(scope_of(node)) if depth and isinstance(scope_of(node), Function) else []
    return bool(callers) and all(_comes_first(engine, each, depth - 1) for each in callers)


def _is_over(step: ast.Call, later: ast.Call) -> bool:
    is_after = scope_of(step) is scope_of(later) and step.lineno < later.lineno
    return is_after and bool(loops_around(step)) and set(loops_around(step)).isdisjoint(loops_around(later))


def _is_written(parameters: ast.Call) -> bool:
    """`for p in model.parameters(): p.data.clamp_(...)`, and the like."""
    loop = parent(parameters)
    if not isinstance(loop, ast.For):
        return False
    names = {node.id for node in ast.walk(loop.target) if isinstance(node, ast.Name)}
    views = {*names, *(f"{name}.data" for name in names)}
    for node in ast.walk(loop):
        match node:
            case ast.Attribute(owner, "data", ast.Store()) | ast.Subscript(owner, _, ast.Store()):
                written = owner
            case ast.AugAssign(target):
                written = target
            case ast.Attribute(owner, name) if name.endswith("_") and name[0] != "_" and "grad" not in name:
                written = owner
            case _:
                continue
        if dotted(written) in views:
            return True
    return False


def _outer_autocast(engine: EngineCall, matters: bool) -> None:
    message = (
        f"from {DISABLES_OUTER_AUTOCAST.since} the engine turns off an autocast that is entered outside it, "
        "and Booster does not"
    )
    hint = "Take it out, or name the older release that the job runs on (deepspeed@RELEASE), and run again."
    for use in filter(call_of, engine.uses):
        for item in (each for above in ancestors(use) if isinstance(above, ast.With) for each in above.items):
            made = (node for node, _ in engine.flow.origins(item.context_expr))
            if not any(isinstance(each, ast.Call) and last_name(each.func) == "autocast" for each in made):
                continue
            if matters and not exclusive(use, engine.call):
                engine.change.block(item.context_expr, "autocast", message, hint)
            else:
                engine.change.note(item.context_expr, "autocast", message, hint, "warning")
