"""The training loop: how many backward passes make one optimizer step, and how long it runs."""

import math
from typing import Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import (
    agreed,
    exclude,
    guards_beyond,
    leaves,
    receiver,
)
from cfgx.syntax.python.values import (
    Call,
    Function,
    Item,
    Loop,
    Operation,
    Parameter,
    render,
    same,
    settle,
)
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai.sites import Site
from cfgx.translator.pytorch.accumulation import period_of, reads_counter

_PASS_THROUGH = ("tqdm", "__enter__", "iter", "enumerate", "list", "track")


class Update(NamedTuple):
    """One `optimizer.step()` in the script, and the backward passes that lead to it."""

    step: Call
    passes: list[Call]
    gate: Any
    """The step runs on every n-th pass of its loop."""
    inner: Any
    """Backward passes in one pass of that loop."""

    @property
    def count(self) -> Any:
        return compute(lambda gate, inner: gate * inner, self.gate, self.inner)


def find_update(run: PythonRun, site: Site, *, pipelined: bool) -> Update | Unknown:
    passes = [call for call in run.calls if _is_pass(call, site, pipelined)]
    steps = [call for call in run.calls if call.method == "step" and site.is_optimizer(call.owner)]
    if not steps and not site.others:
        steps = [call for call in run.calls if call.method == "step" and "optim" in receiver(call)]
    updates = []
    for step in steps:
        own = [call for call in passes if call.loops[: len(step.loops)] == step.loops]
        own = own if step.loops else [call for call in own if not exclude(call, step)]
        if any(not exclude(call, step) for call in own):
            own = [call for call in own if not _excluded_for_good(call, step)]
            updates.append(Update(step, own, _gate(step, own), _inner_count(step, own)))
    position = site.call.position if site.call else None
    if not updates:
        what = "execute_pipeline" if pipelined else "backward"
        return Unknown(f"cannot find the loop that calls {what} and optimizer.step", position)
    # A step after the loop only flushes what is left over.
    deepest = [
        update for update in updates if len(update.step.loops) == max(len(u.step.loops) for u in updates)
    ]
    several = Unknown("the script has several training loops, which differ", deepest[0].step.position)
    return several if agreed([update.count for update in deepest], several) is several else deepest[0]


def _is_pass(call: Call, site: Site, pipelined: bool) -> bool:
    if call.method != ("execute_pipeline" if pipelined else "backward"):
        return False
    optimizer = call.argument(3 if pipelined else 1, "optimizer")
    if pipelined and optimizer is None:
        return False
    return not site.others or site.is_optimizer(optimizer) or site.is_optimizer(call.owner)


def _excluded_for_good(call: Call, step: Call) -> bool:
    """Whether a pass is in another branch than the step, and not merely on another turn of its loop."""
    return any(
        same(own.test, other.test) and own.taken != other.taken and not reads_counter(own.test)
        for own in call.guards
        for other in step.guards
    )


def _gate(step: Call, passes: list[Call]) -> Any:
    periods = [period_of(guard) for guard in guards_beyond(step, passes)]
    return compute(lambda *each: math.lcm(*each), *periods)


def _inner_count(step: Call, passes: list[Call]) -> Any:
    together: list[Call] = []
    for call in passes:
        if not any(exclude(call, other) for other in together):
            together.append(call)
    loops = [call.loops[len(step.loops) :] for call in together]
    if len({id(call.node) for call in together}) > 1 and not any(loops):
        return Unknown("one optimizer step follows several different backward passes", step.position)
    counts = [compute(lambda *each: math.prod(each), *map(turns, nest)) for nest in loops]
    return compute(lambda *each: sum(each), *counts)


def iterated(value: Any) -> Any:
    """What a loop runs over, without progress bars and counters."""
    while True:
        if isinstance(value, Operation) and value.op in _PASS_THROUGH and value.operands:
            value = value.operands[0]
        elif isinstance(value, Call) and value.method in _PASS_THROUGH:
            value = value.args[0] if value.args else value.kwargs.get("iterable", value.owner)
        else:
            return value


def turns(loop: Loop) -> Any:
    """How often a loop's body runs."""
    value = iterated(loop.iterable)
    if loop.is_while:
        return Unknown(f"the loop runs while `{render(value)}`", loop.position)
    if isinstance(value, range):
        return max(0, -((value.start - value.stop) // value.step))
    if isinstance(value, Call) and value.method in ("trange", "islice") and value.args:
        bounds = value.args[1:] if value.method == "islice" else value.args
        return compute(lambda *each: len(range(*each)), *map(settle, bounds))
    if isinstance(value, Operation) and value.op == "range":
        # A start that a checkpoint supplies is 0 in a fresh run.
        bounds = tuple(
            0 if at == 0 and len(value.operands) > 1 and 0 in _integers(x) else x
            for at, x in enumerate(value.operands)
        )
        return compute(lambda *each: len(range(*each)), *map(settle, bounds))
    return Unknown(f"the length of `{render(value)}` is known only when the code runs", loop.position)


def _integers(value: Any) -> list[int]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, int)]


def loss_of(run: PythonRun, call: Call) -> Any:
    if call.method == "backward":
        return call.argument(0, "loss", call.owner)
    criterion = call.argument(2, "criterion")
    for leaf in leaves(criterion):
        if isinstance(leaf, Item) and isinstance(leaf.owner, Call) and leaf.owner.method == "boost":
            criterion = leaf.owner.argument(2, "criterion")
    if isinstance(criterion, Function):
        return run.call(criterion, Parameter("outputs"), Parameter("inputs"))
    return criterion
