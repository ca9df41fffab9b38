"""Changes that keep the training as it is and make the job fit."""

from __future__ import annotations

import math
from collections import ChainMap
from collections.abc import Collection, Iterator
from typing import NamedTuple

from cfgx.frameworks.optimizers import is_elementwise
from cfgx.memory.estimating import Estimate, estimate
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import Hardware, amount
from cfgx.memory.layouts import layout_of
from cfgx.memory.layouts.layout import Changes
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

# What is not counted needs room too, so a remedy leaves some where it can.
COMFORTABLE = 0.9
_MODES = ("none", "selective", "full")
_SHARDED = (
    "nothing",
    "the optimizer state",
    "optimizer state and gradients",
    "weights, gradients and optimizer state",
)
_MOST_MICRO = 4096
_DOUBLINGS = 10


class Remedy(NamedTuple):
    """One step that lowers a job's memory, and the estimate after it."""

    changes: Changes
    """New values of Plan keys."""
    reason: str
    estimate: Estimate
    plan: Plan
    """With this remedy and all before it."""


def remedies(
    reading: Reading, hardware: Hardware, plan: Plan | None = None, *, without: Collection[PlanKey] = ()
) -> list[Remedy]:
    """The cheapest steps after which the job fits, or else those that bring it nearest.

    A smaller micro batch is cheaper than recompute, that than sharding, and that than offload. A cheaper
    step is taken only as far as it is still needed. No step changes a key in `without`.
    """
    plan = start = plan or reading.plan
    before = estimate(reading, hardware, plan)
    if before.fits(hardware):
        return []
    batches, modes, placements = _choices(reading, plan, before.fits_host(hardware), without)

    def load(*steps: Changes) -> float:
        return _load(estimate(reading, hardware, start.having(ChainMap(*steps))), hardware)

    # A smaller batch and more recompute only ever save, so the last of each shows what a placement can reach.
    reach = [min(load(batches[-1], modes[-1], each), load(modes[-1], each)) for each in placements]
    limit = next((limit for limit in (COMFORTABLE, 1) if min(reach) <= limit), min(reach) * 1.01)
    placed = next(each for each, least in zip(placements, reach, strict=True) if least <= limit)
    batch, mode = next((b, m) for m in modes for b in batches if load(b, m, placed) <= limit)
    sharding: Changes = {key: value for key, value in placed.items() if key == "sharding.stage"}
    offload = {key: value for key, value in placed.items() if key not in sharding}
    found = []
    for changes in filter(None, (batch, mode, sharding, offload)):
        plan = plan.having(changes)
        after = estimate(reading, hardware, plan)
        found.append(Remedy(changes, f"{_why(changes, plan)}: {_effect(before, after)}", after, plan))
        before = after
    return found


def spell(reading: Reading, changes: Changes) -> str:
    """Changes of Plan keys in the job's own settings."""
    return ", ".join(layout_of(MemoryFacts(reading, reading.plan)).spell(changes))


def world_that_fits(reading: Reading, hardware: Hardware) -> int | None:
    """The first doubling of the nodes that keeps the batch and at which the job fits, with remedies."""
    facts, batch = MemoryFacts(reading, reading.plan), reading.plan.batch
    for doubling in range(1, _DOUBLINGS + 1):
        world = min(2**62, facts.world << doubling)
        values: Changes = {"parallel.world": world, "parallel.ranks_per_node": facts.ranks_per_node}
        if batch.global_ and batch.micro:
            share, left = divmod(batch.global_, world // (facts.tensor * facts.pipeline * facts.context) or 1)
            if left:
                break
            micro = math.gcd(batch.micro, share)
            values |= {"batch.micro": micro, "batch.accumulation": share // micro}
        plan = reading.plan.having(values)
        steps = remedies(reading, hardware, plan)
        if (steps[-1].estimate if steps else estimate(reading, hardware, plan)).fits(hardware):
            return world
    return None


def _choices(
    reading: Reading, plan: Plan, host_fits: bool, without: Collection[PlanKey]
) -> tuple[list[Changes], list[Changes], list[Changes]]:
    """Each list starts with no change."""
    layout = layout_of(MemoryFacts(reading, plan))
    batches = _smaller_batches(plan) if layout.accumulates() else iter(())
    now = _MODES.index(plan.recompute.mode or "none")
    modes: Iterator[Changes] = (
        {"recompute.mode": mode} for mode in layout.recomputes if _MODES.index(mode) > now
    )
    # Other optimizers look at whole tensors, so sharding changes what they compute.
    may_shard = plan.optimizer.name is None or is_elementwise(plan.optimizer.name)
    placements = (
        {key: value for key, value in each.items() if value != _current(plan, key)}
        for each in layout.placements()
        if may_shard and not (host_fits and _offloads_less(each, plan))
    )

    def allowed(choices: Iterator[Changes]) -> list[Changes]:
        return [{}, *(each for each in choices if each and not each.keys() & set(without))]

    return allowed(batches), allowed(modes), allowed(placements)


def _current(plan: Plan, key: PlanKey) -> object:
    value = plan.get(key)
    return None if key == "offload.fraction" and value == 1 else value


def _offloads_less(placement: Changes, plan: Plan) -> bool:
    keys: tuple[PlanKey, ...] = ("offload.optimizer", "offload.parameters")
    return any(placement[key] == "none" != plan.get(key) for key in keys)


def _smaller_batches(plan: Plan) -> Iterator[Changes]:
    micro, accumulation = plan.batch.micro, plan.batch.accumulation
    if micro and accumulation and micro * accumulation <= 2**62:
        for size in range(min(micro - 1, _MOST_MICRO), 0, -1):
            if micro % size == 0:
                yield {"batch.micro": size, "batch.accumulation": accumulation * micro // size}


def _load(found: Estimate, hardware: Hardware) -> float:
    """The fuller of GPU and host. The host needs no room for a CUDA context."""
    gpu = found.gpu / hardware.gpu.memory if hardware.gpu else 0
    host = found.host / hardware.host_memory if hardware.host_memory else 0
    return max(gpu, host if host > 1 else 0)


def _why(changes: Changes, plan: Plan) -> str:
    if "batch.micro" in changes:
        return (
            f"{plan.batch.accumulation} micro-batches of {plan.batch.micro} keep fewer activations at a time"
        )
    if "recompute.mode" in changes:
        what = "whole layers" if plan.recompute.mode == "full" else "the attention scores"
        return f"recomputing {what} saves activation memory but takes more time"
    if "sharding.stage" in changes:
        return f"stage {plan.sharding.stage} divides {_SHARDED[plan.sharding.stage or 0]} among the ranks"
    if plan.offload.optimizer == "none":
        return "without offload, the job needs less host memory"
    share = f"{plan.offload.fraction:.0%} of " if plan.offload.fraction not in (None, 1) else ""
    weights = "" if plan.offload.parameters == "none" else " and the weights"
    return f"the host takes {share}the optimizer state{weights}"


def _effect(before: Estimate, after: Estimate) -> str:
    host = f", host {amount(before.host)} to {amount(after.host)}" if before.host != after.host else ""
    return f"GPU {amount(before.gpu)} to {amount(after.gpu)}{host}"
