"""A scheduler that went through `accelerator.prepare` advances once for each process at every step.

Accelerate expects its length to count the batches of the data loader before it was split among the processes.
If the length counts optimizer steps, the schedule is over after a fraction of the run, and the learning rate
stays at its last value or, with a cosine, rises again. Multiply the length and the warm-up by
`accelerator.num_processes`, or leave the scheduler out of `prepare` and step it once for each update.
"""

from __future__ import annotations

import ast
import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.huggingface import _loops
from cfgx.checks.subjects import Subject

if TYPE_CHECKING:
    from cfgx.syntax.python.values import Call

_LENGTHS = {
    "get_scheduler": (3, "num_training_steps"),
    "CosineAnnealingLR": (1, "T_max"),
    "OneCycleLR": (2, "total_steps"),
    "PolynomialLR": (1, "total_iters"),
    "LinearLR": (3, "total_iters"),
}
_BY_EPOCH = ("StepLR", "MultiStepLR", "ExponentialLR", "CosineAnnealingLR")
_HINT = (
    "Multiply the scheduler's length and warm-up by accelerator.num_processes, or leave the scheduler out of "
    "accelerator.prepare and step it once for each update."
)
_BAD = _loops.SCRIPT.format(options="", length=8, context="accelerator.autocast()")


@job_rule("warning", _loops.example(_BAD, _BAD.replace("iters=8", "iters=8 * accelerator.num_processes")))
def check(subject: Subject) -> Iterator[Problem]:
    loop, ranks = subject.shared(_loops.loop_of), subject.plan.parallel.world
    if loop is None or ranks == 1 or not _follows_processes(loop):
        return
    for step in loop.run.find("step"):
        scheduler = loop.prepared(step.owner)
        if step.loops and _is_too_short(loop, scheduler, step, ranks):
            speed = f"runs {ranks} times as fast as the loop" if ranks else "runs fast on several processes"
            message = f"the learning rate schedule {speed}: a prepared scheduler steps once for each process"
            yield Problem(message, scheduler.position, _HINT)


def _follows_processes(loop: _loops.AccelerateLoop) -> bool:
    options = loop.accelerator.kwargs
    loader = options.get("dataloader_config")
    if loader is not None and getattr(loader, "method", "") != "DataLoaderConfiguration":
        return False
    splits = [each.argument(None, "split_batches", False) for each in (loop.accelerator, loader) if each]
    is_switched = any(
        getattr(store.target, "name", "").startswith(("split_b", "step_")) for store in loop.run.stores
    )
    is_linked = options.get("step_scheduler_with_optimizer", True) is True
    return (
        is_linked and not is_switched and not loop.accelerator.args and all(each is False for each in splits)
    )


def _is_too_short(loop: _loops.AccelerateLoop, scheduler: Call, step: Call, ranks: int | None) -> bool:
    from cfgx.syntax.python.tracing import terms
    from cfgx.syntax.python.values import Call, Operation, walk

    if not isinstance(scheduler, Call):
        return False
    place = _LENGTHS.get(scheduler.method)
    if re.fullmatch(r"get_(?:linear|cosine|polynomial)\w*_schedule_with_warmup", scheduler.method):
        place = (2, "num_training_steps")
    length = scheduler.argument(*place) if place else None
    kind = scheduler.argument(0, "name") if scheduler.method == "get_scheduler" else ""
    if isinstance(kind, str) and kind.startswith(("constant", "inverse", "reduce")):
        return False
    parts = list(walk(length if place else [*scheduler.args[1:], scheduler.kwargs]))
    if any(re.search(r"num_processes|world_size|device_count", getattr(each, "name", "")) for each in parts):
        return False
    if len(step.loops) < len(loop.backwards[0].loops) and place is None:
        return scheduler.method in _BY_EPOCH
    counts = [each.count for each in step.loops]
    if isinstance(length, int) and None not in counts and not step.guards and not _may_end_early(step):
        each_step = loop.accumulation if loop.accumulates(loop.backwards[0]) else 1
        if scheduler.method == "LinearLR" and scheduler.argument(2, "end_factor", 1.0) == 1:
            return False  # a warm-up
        updates = (
            math.prod(filter(None, counts)) // each_step
            if isinstance(each_step, int) and each_step > 0
            else 0
        )
        return updates / 2 < length <= updates
    measured = [
        each.operands[0] for each in terms(length) if isinstance(each, Operation) and each.op == "len"
    ]
    if measured:
        # A factor that is known may be the world size already.
        is_scaled = loop.reads_world_size and any(
            each == ranks for each in terms(length) if isinstance(each, int)
        )
        is_whole = not any(isinstance(each, Call) and each not in measured for each in terms(length))
        return is_whole and not is_scaled and all(loop.prepared(each) is not None for each in measured)
    return place is not None and length is not None and _also_ends_loop(scheduler, place, step)


def _may_end_early(step: Call) -> bool:
    return any(isinstance(node, ast.Break | ast.Return) for node in ast.walk(step.loops[0].node))


def _also_ends_loop(scheduler: Call, place: tuple[int, str], step: Call) -> bool:
    """Whether the loop's own count of steps is compared with the expression that is the schedule's length."""
    node = scheduler.node
    if not isinstance(node, ast.Call):
        return False
    given = [each.value for each in node.keywords if each.arg == place[1]] or node.args[
        place[0] : place[0] + 1
    ]
    limits = {
        ast.unparse(test.comparators[0])
        for test in ast.walk(step.loops[0].node)
        if isinstance(test, ast.Compare) and re.search(r"step|iter|update", ast.unparse(test.left))
    }
    return any(ast.unparse(each) in limits for each in given)
