"""How a job's ranks are spread over nodes."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.memory.hardware import USUAL_NODE, Hardware
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading


class NodeShape(NamedTuple):
    """The nodes of a job, and its ranks on each. A count is None where it is not known."""

    ranks_per_node: int | None
    nodes: int | None
    world: int | None


def shape_of(reading: Reading) -> NodeShape:
    """As the job's launcher states it."""
    counts = (getattr(reading.job.chosen, name, None) for name in NodeShape._fields)
    return NodeShape(*(count if isinstance(count, int) else None for count in counts))


def largest_node(plan: Plan, hardware: Hardware) -> int:
    """What a job on one node may grow to there. One that offloads to a given host needs more hosts."""
    offloads = "cpu" in (plan.offload.optimizer, plan.offload.parameters)
    return 1 if hardware.host_memory and offloads else USUAL_NODE


def reshaped(old: NodeShape, world: int, largest: int) -> NodeShape:
    """Nodes keep their size. A job on part of one node may grow within it, to `largest` ranks."""
    if old.ranks_per_node is None:
        return NodeShape(None, None, world)
    room = old.ranks_per_node
    if old.nodes == 1 and (world <= largest or world % room or room == 1):
        room = max(room, largest)
    each = max(size for size in range(1, min(room, world) + 1) if world % size == 0)
    return NodeShape(each, world // each, world)


def shape_for(plan: Plan, world: int, hardware: Hardware) -> NodeShape:
    each, old = plan.parallel.ranks_per_node, plan.parallel.world
    return reshaped(
        NodeShape(each, old // each if old and each else None, old), world, largest_node(plan, hardware)
    )
