"""The ways to run the same batches on another number of ranks, the least disturbing first."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from itertools import product
from typing import NamedTuple

from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.arithmetic import divisors

DEGREES: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline", "parallel.context", "parallel.expert")
GROWABLE: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline")
"""The degrees that a dialect may let rise."""
_LARGEST_TENSOR = 8
"""Tensor parallelism is not raised past one usual node."""
_NEAREST = 2


class Degrees(NamedTuple):
    """The sizes of the ways in which a job splits its model."""

    tensor: int
    pipeline: int
    context: int
    expert: int

    @property
    def ranks(self) -> int:
        """Those that hold one replica."""
        return self.tensor * self.pipeline * self.context


def degrees_of(plan: Plan) -> Degrees:
    return Degrees(*(plan.get(key) or 1 for key in DEGREES))


def layouts(plan: Plan, world: int, growable: Collection[PlanKey] = ()) -> Iterator[Plan]:
    """`growable` names the degrees that may rise. Any may fall to one of its divisors."""
    old = degrees_of(plan)
    choices = [_choices(plan, key, world, key in growable) for key in DEGREES]

    def cost(new: Degrees) -> tuple[float, ...]:
        # Fewer ranks for a replica means more memory on each; a pipeline is the cheaper thing to grow.
        moves = [abs(math.log(a / b)) for a, b in zip(new, old, strict=True)]
        return round(sum(moves), 6), new.ranks < old.ranks, *moves

    for degrees in sorted((Degrees(*each) for each in product(*choices)), key=cost):
        yield from _with_degrees(plan, world, degrees)


def nearest(plan: Plan, world: int) -> list[int]:
    """The closest world sizes, on either side, at which the job keeps its degrees."""
    degrees = degrees_of(plan)
    sizes = [data * degrees.ranks for data in divisors(_unit(plan))]
    sizes = [size for size in sizes if next(_with_degrees(plan, size, degrees), None)]
    return [s for s in sizes if s < world][-_NEAREST:] + [s for s in sizes if s > world][:_NEAREST]


def obstacle(plan: Plan, world: int) -> str:
    """Why the job's own degrees do not work on `world` ranks."""
    degrees, batch = degrees_of(plan), plan.batch
    if world % degrees.ranks:
        factors = (
            f"{name} {size}" for name, size in zip(degrees._fields, degrees[:3], strict=False) if size > 1
        )
        return f"{world} GPUs are not a multiple of {' x '.join(factors)}"
    data = world // degrees.ranks
    for size in (batch.global_ or 1, *(size for _, size in batch.ramp or ())):
        if size % data:
            name = "global batch" if size == batch.global_ else "ramp's batch"
            return f"the {name} {size} is not a multiple of {data} data-parallel ranks"
    if data * degrees.context % degrees.expert:
        return f"{data} data-parallel ranks are not a multiple of expert {degrees.expert}"
    return f"the micro-batches of one of {data} data-parallel ranks do not fill {degrees.pipeline} stages"


def _unit(plan: Plan) -> int:
    """What every batch of the run is a multiple of."""
    return math.gcd(plan.batch.global_ or 1, *(size for _, size in plan.batch.ramp or ()))


def _choices(plan: Plan, key: PlanKey, world: int, may_grow: bool) -> list[int]:
    model, old = plan.model, plan.get(key) or 1
    sizes = set(divisors(old))
    if key == "parallel.tensor":
        if plan.parallel.tensor_mode not in (None, "1d"):
            return [old]
        widths = [size for size in (model.heads, model.kv_heads, model.hidden, model.ffn) if size]
        widths += [model.sequence] if plan.parallel.sequence and model.sequence else []
        if may_grow and model.heads:
            sizes.update(size for size in divisors(math.gcd(*widths)) if size <= _LARGEST_TENSOR)
    elif key == "parallel.pipeline":
        if may_grow and model.layers:
            sizes.update(divisors(model.layers))
        if (plan.parallel.chunks or 1) > 1:
            sizes -= {1}
    return [size for size in sizes if world % size == 0]


def _with_degrees(plan: Plan, world: int, degrees: Degrees) -> Iterator[Plan]:
    data, rest = divmod(world, degrees.ranks)
    batch, old = plan.batch, degrees_of(plan)
    if rest or _unit(plan) % data:
        return
    # Newer Megatron also takes experts out of the tensor ranks.
    is_folded = (plan.parallel.data or old.expert) * old.context % old.expert
    if data * degrees.context * (degrees.tensor if is_folded else 1) % degrees.expert:
        return
    share = (batch.global_ or 1) // data
    sizes = [size for size in divisors(_unit(plan) // data) if _fills(plan, data * size, degrees.pipeline)]
    kept = [size for size in sizes if share // size == batch.accumulation]
    smaller = [size for size in reversed(sizes) if size <= (batch.micro or 0)]
    # Not every job can accumulate, or change how often it does.
    single = [size for size in sizes if size == share and batch.micro and size <= batch.micro]
    for micro in dict.fromkeys([*smaller[:1], *kept, *single, *(smaller[1:3] if batch.micro else sizes[:1])]):
        values: dict[PlanKey, object] = {k: v for k, v in zip(DEGREES, degrees, strict=True) if plan.get(k)}
        values |= {"parallel.world": world, "parallel.data": data}
        values |= {"batch.micro": micro, "batch.accumulation": share // micro}
        if degrees.tensor == 1:
            values["parallel.sequence"] = False
        yield plan.having(values)


def _fills(plan: Plan, samples: int, stages: int) -> bool:
    """Whether an interleaved pipeline gets whole rounds of micro-batches of `samples` over all ranks."""
    was_whole = (plan.batch.accumulation or 0) % (plan.parallel.pipeline or 1) == 0
    if (plan.parallel.chunks or 1) == 1:
        return True
    count = (plan.batch.global_ or 1) // samples
    return count % stages == 0 if was_whole else count >= stages
