"""PaddleNLP's flags, which state the data-parallel size as one or two degrees."""

from __future__ import annotations

import math

from cfgx.editing.changes import Remove, Set
from cfgx.editing.literals import number
from cfgx.rescaling.layouts import degrees_of
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_SHARDING = ("--sharding_degree", "--sharding_parallel_degree", "--sharding_parallel_size")


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    if key == "parallel.data":
        return _replicas(reading, plan.parallel.data or 1)
    if key == "batch.accumulation" and (local := named(reading, "--local_batch_size")):
        return [Set(local.name, (plan.batch.micro or 1) * (plan.batch.accumulation or 1))]
    if key == "batch.accumulation" and not named(reading, "--per_device_train_batch_size"):
        return [Set(s.name, plan.get(key)) for s in behind(reading, key) if "accumulation" in s.name]
    return None


def _replicas(reading: Reading, data: int) -> list[Set | Remove]:
    """Shards that spanned all replicas go on doing so; otherwise their number stays where it divides."""
    replicas, sharding = named(reading, "--dp_degree"), named(reading, *_SHARDING)
    shards = max(1, int(number(sharding.value) or 1)) if sharding else 1
    changes: list[Set | Remove] = []
    if sharding and shards > 1:
        shards = data if shards == reading.plan.parallel.data else math.gcd(shards, data)
        changes.append(Set(sharding.name, shards))
    return [*changes, Set(replicas.name, data // shards)] if replicas else changes


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    old = before.plan
    unified = named(before, "--unified_checkpoint")
    is_moved = degrees_of(old) != degrees_of(plan) or (
        old.sharding.stage and old.parallel.data != plan.parallel.data
    )
    if is_moved and not (unified and unified.value):
        return "each rank saves its own part", "Save it as a unified checkpoint first, where the program can."
    return None
