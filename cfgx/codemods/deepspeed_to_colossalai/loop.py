"""The loop takes over from the engine: it divides the loss, gates the step, moves the schedule, zeroes."""

from __future__ import annotations

import ast
from textwrap import indent

from cfgx.codemods.deepspeed_to_colossalai.clients import constructions
from cfgx.codemods.deepspeed_to_colossalai.configs import section_wins
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.deepspeed_to_colossalai.setup import may_be_none
from cfgx.codemods.engine.changes import code, operand
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    call_of,
    dotted,
    exclusive,
    guards,
    is_statement,
    last_name,
    loops_around,
    module_of,
    parent,
    scope_of,
)
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE, FoundConfig
from cfgx.frameworks.deepspeed import FOLLOWS_PLAIN_BACKWARD

_TWICE = "DeepSpeed's engine does that too, or hides the gradients from it"
_CLIPPING = ("clip_grad_norm_", "clip_grad_value_", "clip_grad_norm")


def rewrite(engine: EngineCall) -> None:
    backwards, steps = engine.calls("backward"), engine.calls("step")
    if not backwards and (direct := _direct_backwards(engine, steps)):
        for call in direct:
            _hand_to_booster(
                engine, call, _owner(call), next(_owner(s) for s in steps if scope_of(s) is scope_of(call))
            )
        for call in steps:
            _step(engine, call)
        _own_work(engine, direct, steps)
        return
    if engine.trains and not (backwards and steps) and not engine.calls("train_batch"):
        message = f"no call of this engine's {'step' if backwards else 'backward'}() was found"
        hint = (
            "Train through engine.backward(loss) and engine.step(), and run cfgx on the folder that has them."
        )
        engine.change.block(engine.call, "loop-not-found", message, hint)
    for call in backwards:
        _backward(engine, call)
    for call in steps:
        _step(engine, call)
    if backwards and steps:
        _own_work(engine, backwards, steps)


def _owner(call: ast.Call) -> ast.expr:
    assert isinstance(call.func, ast.Attribute)
    return call.func.value


def _direct_backwards(engine: EngineCall, steps: list[ast.Call]) -> list[ast.Call]:
    """Recent engines also take a plain `loss.backward()`, and divide its gradient just the same."""
    if not FOLLOWS_PLAIN_BACKWARD.holds_in(engine.release) or len({scope_of(step) for step in steps}) != 1:
        return []
    near = (
        call for call in module_of(steps[0]).calls.get("backward", ()) if scope_of(call) is scope_of(steps[0])
    )
    found = [call for call in near if not any(exclusive(call, step) for step in steps)]
    plain = all(
        isinstance(c.func, ast.Attribute) and is_statement(c) and not (c.args or c.keywords) for c in found
    )
    return found if plain and len(found) == 1 and engine.is_certain(_owner(steps[0])) else []


def _hand_to_booster(engine: EngineCall, call: ast.Call, loss: ast.expr, use: ast.expr) -> None:
    divided = (
        f"{operand(loss)} / {engine.state(use, 'accumulation_steps')}"
        if _accumulates(engine, use)
        else code(loss)
    )
    new = f"{engine.state(use, 'booster')}.backward({divided}, {engine.state(use, 'optimizer')})"
    engine.change.replace_statement(call, new)


def _accumulates(engine: EngineCall, use: ast.expr) -> bool:
    fixed = engine.fixed(use)
    return not (
        fixed and isinstance(fixed["batch"]["accumulation"], int) and fixed["batch"]["accumulation"] == 1
    )


def _backward(engine: EngineCall, call: ast.Call) -> None:
    change, use, given = engine.change, _owner(call), arguments(call, ("loss",))
    assigned = parent(call)
    target = (
        dotted(assigned.targets[0]) if isinstance(assigned, ast.Assign) and len(assigned.targets) == 1 else ""
    )
    if (
        set(given) - {"retain_graph"} != {"loss"}
        or len(given) < len(call.args + call.keywords)
        or not (target or is_statement(call))
    ):
        message = "this call of backward is more than `engine.backward(loss)`"
        change.block(call, "backward", message, "Write it in that plain form, and run again.")
        return
    loss = code(given["loss"])
    if _accumulates(engine, use):
        loss = f"{operand(given['loss'])} / {engine.state(use, 'accumulation_steps')}"
    first = f"{target} = {loss}\n" if target else ""
    optimizer = engine.state(use, "optimizer")
    if "retain_graph" in given:
        new = f"{optimizer}.backward({target or loss}, retain_graph={code(given['retain_graph'])})"
    else:
        new = f"{engine.state(use, 'booster')}.backward({target or loss}, {optimizer})"
    change.replace_statement(call, first + new)


def _step(engine: EngineCall, call: ast.Call) -> None:
    use = _owner(call)
    if call.args or call.keywords or not is_statement(call):
        message = "this call of step passes arguments on to the scheduler, or is part of an expression"
        engine.change.block(call, "step", message, "Write a plain `engine.step()`, and run again.")
        return
    optimizer = engine.state(use, "optimizer")
    update = "\n".join([f"{optimizer}.step()", *_scheduler_step(engine, use), f"{optimizer}.zero_grad()"])
    if _accumulates(engine, use):
        count, every = engine.state(use, "micro_steps"), engine.state(use, "accumulation_steps")
        update = f"{count} += 1\nif {count} % {every} == 0:\n{indent(update, '    ')}"
    elif "micro_steps" in engine.needs:
        update += f"\n{engine.state(use, 'micro_steps')} += 1"
    engine.change.replace_statement(call, update)


def _scheduler_step(engine: EngineCall, use: ast.expr) -> list[str]:
    fixed = engine.fixed(use)
    in_config = bool(
        fixed and fixed["scheduler"] and ("lr_scheduler" not in engine.given or section_wins(engine))
    )
    if fixed and not in_config and "lr_scheduler" not in engine.given:
        return []
    scheduler, tests = engine.state(use, "lr_scheduler"), []
    if not in_config and (may_be_none(engine, "lr_scheduler") or not engine.is_alone(use)):
        tests.append(f"{scheduler} is not None")
    if not fixed or fixed["plugin"]["params"]["precision"] == "fp16":
        engine.needs.add("overflow")
        tests.append(f"not {engine.state(use, 'optimizer')}.overflow")
    return [f"if {' and '.join(tests)}:\n    {scheduler}.step()" if tests else f"{scheduler}.step()"]


def _own_work(engine: EngineCall, backwards: list[ast.Call], steps: list[ast.Call]) -> None:
    """What the script does to gradients itself, other than on a branch for plain PyTorch."""
    change, ours = engine.change, [*backwards, *steps]
    scopes = {scope_of(call) for call in ours}
    raw = (
        use for node in constructions(engine) if isinstance(node, ast.expr) for use in engine.flow.uses(node)
    )
    methods = filter(None, map(attribute_of, (*engine.optimizer_uses, *raw)))
    found = [
        call for each in methods if each.attr in ("step", "backward", "zero_grad") and (call := call_of(each))
    ]
    found += engine.calls("zero_grad")
    for scope in scopes:
        for name in ("backward", "zero_grad", *_CLIPPING):
            near = (call for call in module_of(scope).calls.get(name, ()) if scope_of(call) is scope)
            found += (call for call in near if name != "backward" or not (call.args or call.keywords))
    found = sorted(set(found) - set(ours), key=lambda call: (module_of(call).path, call.lineno))
    plain = [call for call in found if any(exclusive(call, other) for other in (*ours, engine.call))]
    for call in (call for call in found if call not in plain):
        name = last_name(call.func)
        if name != "zero_grad":
            message = f"the script calls {name}() itself, and {_TWICE}"
            change.block(
                call, "loop-does-it-too", message, "Leave it to the engine and its config, and run again."
            )
        elif not _zeroing_is_idle(engine, call, backwards):
            message = "this zero_grad() may drop gradients that are still being accumulated"
            hint = (
                "If it only repeats what the engine's step() does, remove it and run again. "
                "If it drops gradients on purpose, as in a GAN, migrate the job by hand."
            )
            change.block(call, "loop-zeroes-gradients", message, hint)
        elif is_statement(call) and not plain:
            change.remove(call)
        elif loops_around(call) and not _never_accumulates(engine) and not _is_gated(call):
            message = "this zero_grad() also serves the plain PyTorch path, and would cut accumulation short"
            change.block(call, "loop-zeroes-gradients", message, "Move it into that path, and run again.")


def _never_accumulates(engine: EngineCall) -> bool:
    def once(config: FoundConfig) -> bool:
        stated = config.get("gradient_accumulation_steps")
        if stated is None:
            return any(
                config.get(key) is None for key in ("train_batch_size", "train_micro_batch_size_per_gpu")
            )
        return isinstance(stated, int) and stated == 1

    return bool(engine.configs) and all(map(once, engine.configs))


def _is_gated(call: ast.Call) -> bool:
    tests = (ast.unparse(test) for test, taken in guards(call) if taken)
    return any("accumulation_boundary" in test or ("%" in test and "accum" in test.lower()) for test in tests)


def _zeroing_is_idle(engine: EngineCall, call: ast.Call, backwards: list[ast.Call]) -> bool:
    """From ZeRO-2 on, the gradients have left `.grad` by the time that backward returns."""
    others = (each for each in module_of(call).calls.get("backward", ()) if scope_of(each) is scope_of(call))
    for other in (each for each in others if each not in backwards and isinstance(each.func, ast.Attribute)):
        origins = engine.flow.origins(_owner(other))
        if any(
            engine.flow.name(getattr(node, "func", node)) == INITIALIZE
            for node, keys in origins
            if keys == (0,)
        ):
            return False  # one engine's loss may reach the other's weights
    stages = [config.get("zero_optimization.stage") for config in engine.configs]
    partitioned = bool(stages) and all(isinstance(stage, int) and stage >= 2 for stage in stages)
    before_loop = not loops_around(call) and any(
        scope_of(each) is scope_of(call) and loops_around(each) and each.lineno > call.lineno
        for each in backwards
    )
    return partitioned or before_loop or _never_accumulates(engine) or _is_gated(call)
