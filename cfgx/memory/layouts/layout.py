"""What a layout is, and the textbook ZeRO that stands for an engine without one of its own."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from cfgx.memory.construction import Construction, construction_in_script
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layers import FP32, Layers
from cfgx.memory.shares import Share
from cfgx.schemas.key_types import PlanKey

Changes = dict[PlanKey, Any]


class Held(NamedTuple):
    """Bytes in one kind of memory."""

    weights: float = 0
    gradients: float = 0
    optimizer: float = 0
    buffers: float = 0


class States(NamedTuple):
    """One rank's model states."""

    gpu: Held
    """Once a backward pass has ended."""
    host: Held = Held()
    """At their most."""
    update: float = 0
    """What the GPU holds more, or less, while the optimizer steps."""
    passing: float = 0
    """What it holds only during a pass: gathered weights and short-lived buckets."""
    disk: float = 0


def placement(
    stage: int, optimizer: bool = False, weights: bool = False, share: float | None = None
) -> Changes:
    return {
        "sharding.stage": stage,
        "offload.optimizer": "cpu" if optimizer else "none",
        "offload.parameters": "cpu" if weights else "none",
        "offload.fraction": share,
    }


class StateLayout:
    """Where an engine keeps weights, gradients and optimizer state, and how a job could move them."""

    name = "generic ZeRO layout"
    recomputes: tuple[str, ...] = ("full",)
    layers: type[Layers] = Layers

    def __init__(self, facts: MemoryFacts) -> None:
        self.facts = facts

    def states(self, share: Share) -> States:
        facts = self.facts
        facts.assume("The estimate uses a generic ZeRO layout; this framework's own buffers are not counted.")
        state, gradients, weights = (share.shard if facts.stage >= at else share.whole for at in (1, 2, 3))
        state *= facts.master + self.moment_bytes()
        weights *= facts.weight
        away = weights if facts.offloads_weights else 0
        return States(
            Held(weights - away, facts.gradient * gradients, state * (1 - facts.host_share)),
            Held(away, 0, state * facts.host_share),
            passing=self.gathered(share) + self.cast_copies(share),
        )

    def construction(self) -> Construction:
        return construction_in_script(self.facts)

    def shards_after_moving(self, is_built_whole: bool) -> bool:
        """Whether, at stage 3, the weights are all on the GPU before they are sharded."""
        return False

    def leaner_building(self) -> str:
        return "Build the model on the meta device, and give each rank only its own weights."

    def placements(self) -> Iterator[Changes]:
        """The ways to shard and offload that this job could take, fastest first."""
        return iter(())

    def accumulates(self) -> bool:
        return True

    def spell(self, changes: Changes) -> list[str]:
        """Changes of Plan keys, as the user would make them."""
        return [f"{key}={value}" for key, value in changes.items() if value is not None]

    def moment_bytes(self) -> int:
        """torch's optimizers keep moments in the type of what they step."""
        return self.facts.moments * (self.facts.master or self.facts.weight)

    def gathered(self, share: Share) -> float:
        """The layer at work, the one fetched ahead, and a gradient before it is reduced."""
        size = 2 if self.facts.half else FP32
        return 3 * share.layer * size if self.facts.stage == 3 else 0

    def cast_copies(self, share: Share) -> float:
        return 2 * share.whole if self.facts.autocast and self.facts.stage < 3 else 0


def spell_loop(changes: Changes) -> list[str]:
    """What belongs to the script, in frameworks that have no setting for it."""
    words = []
    if "batch.micro" in changes:
        words.append(
            f"a micro batch of {changes['batch.micro']}, accumulated {changes['batch.accumulation']} times"
        )
    if "recompute.mode" in changes:
        words.append("model.gradient_checkpointing_enable()")
    return words
