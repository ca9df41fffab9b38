"""Hands to the engine what the loop did itself: dividing, gating, zeroing and stepping the scheduler."""

from __future__ import annotations

import ast

from cfgx.codemods.colossalai_to_deepspeed import shapes
from cfgx.codemods.colossalai_to_deepspeed.carrying import carried
from cfgx.codemods.colossalai_to_deepspeed.clipping import move_clipping
from cfgx.codemods.colossalai_to_deepspeed.hazards import check_hazards
from cfgx.codemods.colossalai_to_deepspeed.job import Boost, BoostedProgram
from cfgx.codemods.colossalai_to_deepspeed.training import Training
from cfgx.codemods.engine.changes import code, operand
from cfgx.codemods.engine.nodes import (
    attribute_of,
    block_of,
    dotted,
    exclusive,
    loops_around,
    parent,
    statement_of,
)
from cfgx.frameworks.deepspeed import HAS_UNMANAGED_ACCUMULATION

_READS = ("item", "detach", "data", "float", "cpu", "clone")


def rewrite_loop(job: BoostedProgram, boost: Boost) -> Training:
    training = Training(job, boost)
    if check_hazards(training):
        move_clipping(training)
        _drop_zeroing(training)
        _hand_over_scheduler(training)
        is_plain = _one_by_one(training)
        if not (is_plain or _gated(training) or _inner_loop(training)):
            _keep_boundaries(training)
        if "gemini" in training.profiles and not is_plain:
            message = "GeminiPlugin can weight accumulated micro-batches unequally, and DeepSpeed does not"
            job.change.note(boost.call, "gemini-accumulation", message, "Such a run will differ.", "warning")
        for statement in training.removed:
            job.change.remove(statement)
    return training


def _in_place(training: Training) -> None:
    for backward in training.backwards:
        training.write_backward(backward)
    for step in training.steps:
        training.job.change.replace_statement(step, f"{training.engine(step)}.step()")


def _one_by_one(training: Training) -> bool:
    """Each backward call has a step of its own."""
    ways = training.ways
    if not ways or any(shapes.repeats(way) for _, way in ways.values()):
        return False
    pairs = ((a, b) for a in ways for b in ways if a is not b and ways[a][0] is ways[b][0])
    if {step for step, _ in ways.values()} != set(training.steps) or not all(exclusive(*p) for p in pairs):
        return False
    _in_place(training)
    training.config["gradient_accumulation_steps"] = "1"
    return True


def _keep_boundaries(training: Training) -> None:
    """Any other loop goes on deciding when to step, and the engine neither divides nor counts."""
    _in_place(training)
    training.config |= {"gradient_accumulation_steps": "1", "managed_gradient_accumulation": "False"}
    message = "the loop keeps its own accumulation, since the engine could not be shown to count alike"
    hint = f"This needs DeepSpeed {HAS_UNMANAGED_ACCUMULATION.since} or later."
    training.job.change.note(training.steps[0], "own-accumulation", message, hint)


def _gated(training: Training) -> bool:
    flow, change = training.job.flow, training.job.change
    if len(training.backwards) != 1 or len(training.steps) != 1 or training.discards:
        return False
    (backward,), (step,) = training.backwards, training.steps
    gate = shapes.gate_around(flow, step)
    way = shapes.way_to_step(flow, backward, gate.branch) if gate else []
    if not gate or not way or not all(isinstance(each, ast.With) for each in way[:-2]):
        return False
    count = carried(flow, gate.period, training.boost.call)
    kept = [each for each in gate.branch.body if each not in training.removed]
    block = block_of(gate.branch)
    since = block[block.index(statement_of(way[0])) : block.index(gate.branch)]
    is_alike = shapes.counts_as_the_engine(flow, gate)
    if not count or kept[0] is not statement_of(step):
        return False
    if not is_alike and not shapes.holds_until(gate.branch.test, since):
        return False
    engine = training.engine(step)
    if not is_alike:
        change.insert_before(
            backward, f"{engine}.set_gradient_accumulation_boundary({code(gate.branch.test)})"
        )
    _write_undivided(training, backward, gate.period)
    if len(kept) == 1:
        change.replace_statement(gate.branch, f"{engine}.step()")
    else:
        change.insert_before(gate.branch, f"{engine}.step()")
    change.remove(step)
    training.config["gradient_accumulation_steps"] = count
    return True


def _inner_loop(training: Training) -> bool:
    """`for _ in range(count)` around the backward call, and then the step."""
    if len(training.ways) != 1 or len(training.steps) != 1:
        return False
    ((backward, (step, way)),) = training.ways.items()
    loop = way[0]
    match loop:
        case ast.For(iter=ast.Call(ast.Name("range"), [size]), orelse=[]):
            count = carried(training.job.flow, size, training.boost.call)
        case _:
            return False
    block = block_of(loop)
    between = block[block.index(loop) + 1 : block.index(statement_of(step))]
    is_plain = all(isinstance(each, ast.With) for each in way[1:-2]) and not shapes.jumps(loop.body)
    if not count or not is_plain or not set(between) <= set(training.removed):
        return False
    _write_undivided(training, backward, size)
    training.job.change.insert_after(loop.body[-1], f"{training.engine(backward)}.step()")
    training.job.change.remove(step)
    training.config["gradient_accumulation_steps"] = count
    return True


def _write_undivided(training: Training, backward: ast.Call, count: ast.expr) -> None:
    """The engine divides by `count`, unless the loop's division has to stay or was never there."""
    flow, change, loss = training.job.flow, training.job.change, training.backwards[backward]
    if dividend := _dividend(loss, count):
        training.write_backward(backward, code(dividend))
        return
    bindings = flow.bindings(loss) if isinstance(loss, ast.Name) else []
    statement = parent(bindings[0]) if len(bindings) == 1 else None
    if isinstance(statement, ast.Assign) and len(statement.targets) == 1:
        dividend = _dividend(statement.value, count)
    elif isinstance(statement, ast.AugAssign):
        dividend = _dividend(ast.BinOp(statement.target, statement.op, statement.value), count)
    others = [each for each in flow.loads(bindings[0]) if each is not loss] if dividend else []
    if not dividend or not all(flow.bindings(each) == bindings and _only_reads(each) for each in others):
        training.write_backward(backward, scale_wrt_gas="False")
        return
    if isinstance(statement, ast.Assign) and dotted(dividend) != dotted(loss):
        change.replace(statement.value, code(dividend))
    else:
        change.remove(bindings[0])
    for each in others:
        change.replace(each, f"({dotted(loss)} / {operand(count)})")
    training.write_backward(backward)


def _dividend(node: ast.expr, count: ast.expr) -> ast.expr | None:
    if (
        isinstance(node, ast.BinOp)
        and isinstance(node.op, ast.Div)
        and ast.dump(node.right) == ast.dump(count)
    ):
        return node.left
    return None


def _only_reads(load: ast.expr) -> bool:
    """Whether a copy would do, as it does for a log. `all_reduce(loss.data)` writes."""
    member, above = attribute_of(load), parent(load)
    if member and member.attr in ("data", "detach"):
        view = member if member.attr == "data" else parent(member)
        user = parent(view)
        return not isinstance(user, ast.Call) or dotted(user.func).endswith((".add_", ".append"))
    if member:
        return member.attr in _READS
    return isinstance(above, ast.BinOp | ast.AugAssign | ast.FormattedValue)


def _drop_zeroing(training: Training) -> None:
    job = training.job
    for call in training.zeroings:
        if _is_redundant(training, call):
            training.removed.append(statement_of(call))
        elif training.profiles == {"ddp"}:
            training.discards = True
            job.change.replace_statement(call, f"{training.engine(call)}.zero_grad()")
        else:
            message = "this call may discard gradients that no step has used, which ZeRO does not allow"
            job.change.block(
                call, "zero-grad", message, "Call zero_grad straight after the step, and run again."
            )


def _is_redundant(training: Training, call: ast.Call) -> bool:
    """Whether there can be no gradient here but those that the engine's step has cleared."""
    flow = training.job.flow
    if training.follows_a_step(call):
        return True
    if training.ways:
        for step, way in training.ways.values():
            block = block_of(statement_of(step))
            path = shapes.path_into(flow, call, block[: block.index(statement_of(step))])
            shares_a_loop = not set(shapes.repeats(path)).isdisjoint(shapes.repeats(way))
            if path and (shares_a_loop or not shapes.comes_before(path, way)):
                return False
        return True
    block = block_of(statement_of(call))
    later = block[block.index(statement_of(call)) + 1 :]
    is_first = all(shapes.path_into(flow, backward, later) for backward in training.backwards)
    return is_first and not loops_around(call) and shapes.runs_once(flow, call)


def _hand_over_scheduler(training: Training) -> None:
    """The engine steps it after each update, but not after an overflow, where the loop did."""
    calls = training.scheduler_steps
    if any(traits.fp16 is not False for traits in training.traits) or training.job.may_autocast(
        training.boost
    ):
        return
    followed = [training.follows_a_step(call, strictly=True) for call in calls]
    if any(call.args or call.keywords for call in calls) or len(calls) != len(training.steps):
        return
    if set(followed) == set(training.steps):
        training.removed += map(statement_of, calls)
        training.engine_schedules = True
