"""Moves the loop's own clipping into the config, for the plugins under which it acted."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_deepspeed import shapes
from cfgx.codemods.colossalai_to_deepspeed.carrying import carried
from cfgx.codemods.colossalai_to_deepspeed.job import method_calls, receiver
from cfgx.codemods.colossalai_to_deepspeed.training import Training
from cfgx.codemods.engine.nodes import (
    arguments,
    block_of,
    constant,
    exclusive,
    is_statement,
    last_name,
    parent,
    scope_of,
    statement_of,
)

_TORCH = tuple(
    f"torch.nn.utils.{home}{name}"
    for home in ("", "clip_grad.")
    for name in ("clip_grad_norm_", "clip_grad_norm", "clip_grad_value_")
)
_HINT = "Take the call out, run again, and set gradient_clipping in the config."


def move_clipping(training: Training) -> None:
    job, boost = training.job, training.boost
    own = job.live(method_calls(boost.optimizers, "clip_grad_by_norm", "clip_grad_by_value"))
    calls = dict.fromkeys([*own, *_torch_calls(training)])
    limits = set()
    for call in calls:
        job.settled.add(call.func)
        statement = _with_its_guard(call)
        if not is_statement(call):
            job.change.block(call, "clipping", "the norm that this call returns is used", _HINT)
        elif training.profiles <= {"zero", "gemini"}:
            message = "this call clipped nothing, since the plugin holds the gradients, and is removed"
            job.change.note(call, "idle-clipping", message, "Set gradient_clipping to clip.", "warning")
        elif cause := _refusal(training, call, call in own):
            job.change.block(call, "clipping", cause, _HINT)
        elif limit := _limit(training, call, statement, call in own):
            limits.add(limit)
        else:
            job.change.block(call, "clipping", "the limit is not known where the engine is built", _HINT)
        training.removed.append(statement)
    if len(limits) > 1 or (limits and len(calls) != len(training.steps)):
        job.change.block(next(iter(calls)), "clipping", "the steps are not all clipped alike", _HINT)
    elif limits:
        limit, config = limits.pop(), ast.unparse(receiver(boost.call))
        if training.profiles != {"ddp"}:
            limit = f'{config}["gradient_clipping"] if {config}["zero_optimization"]["stage"] else {limit}'
        training.config["gradient_clipping"] = limit


def _torch_calls(training: Training) -> list[ast.Call]:
    """Those on this model's parameters, or beside its steps on parameters that are no other model's."""
    job, found = training.job, []
    for module in job.modules:
        for call in job.live(job.flow.calls(module, *_TORCH)):
            named = set(ast.walk(call))
            owners = [
                boost for boost in job.boosts if not named.isdisjoint((*boost.models, *boost.optimizers))
            ]
            steps = [step for step in training.steps if scope_of(step) is scope_of(call)]
            is_apart = steps and all(exclusive(call, step) for step in steps)
            if (training.boost in owners or (steps and not owners)) and not is_apart:
                found.append(call)
    return found


def _with_its_guard(call: ast.Call) -> ast.stmt:
    statement = statement_of(call)
    above = parent(statement)
    is_guard = isinstance(above, ast.If) and above.body == [statement] and not above.orelse
    return above if is_guard and isinstance(above, ast.If) else statement


def _given(call: ast.Call, is_own: bool) -> dict[str, ast.expr]:
    return arguments(call, ("parameters", "max_norm", "norm_type")[is_own:])


def _refusal(training: Training, call: ast.Call, is_own: bool) -> str:
    given, statement = _given(call, is_own), _with_its_guard(call)
    if "value" in last_name(call.func) or constant(given.get("norm_type", ast.Constant(2))) != 2:
        return "DeepSpeed clips only by the L2 norm"
    if not training.profiles <= {"ddp", "zero", "gemini"}:
        return "what this call does under HybridParallelPlugin depends on its stage and precision"
    if not is_own and training.job.may_autocast(training.boost):
        return "under mixed_precision this call clips gradients that still carry the loss scale"
    if not is_own and given.get("parameters") not in method_calls(training.boost.models, "parameters"):
        return "DeepSpeed clips all of the model's parameters together"
    block = block_of(statement)
    later = block[block.index(statement) + 1 :]
    steps = [later.index(each) for each in map(statement_of, training.steps) if each in later]
    if not steps or any(
        shapes.path_into(training.job.flow, b, later[: steps[0]]) for b in training.backwards
    ):
        return "DeepSpeed clips once, just before the step"
    return ""


def _limit(training: Training, call: ast.Call, statement: ast.stmt, is_own: bool) -> str | None:
    flow, boost, norm = training.job.flow, training.boost.call, _given(call, is_own).get("max_norm")
    limit = carried(flow, norm, boost) if norm else None
    if limit and isinstance(statement, ast.If):
        test = carried(flow, statement.test, boost)
        return test and f"({limit} if {test} else 0.0)"
    return limit
