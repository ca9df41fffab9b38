"""The peak while the model is built, which is over before the first step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import Hardware, amount
from cfgx.memory.layers import FP32
from cfgx.memory.layouts.layout import StateLayout
from cfgx.memory.lora import Lora
from cfgx.memory.shares import Share


class Building(NamedTuple):
    """Bytes on the fullest GPU, and on the host of the fullest node."""

    way: str
    """`whole`, `parts` or `unknown`. An unknown way is counted as the leanest."""
    gpu: int
    host: int
    remedy: str
    """What to do where it does not fit."""

    def fits_gpu(self, hardware: Hardware) -> bool:
        return hardware.holds(gpu=self.gpu)

    def fits_host(self, hardware: Hardware) -> bool:
        return hardware.holds(host=self.host)

    def fits(self, hardware: Hardware) -> bool:
        return self.fits_gpu(hardware) and self.fits_host(hardware)


def building(
    facts: MemoryFacts, layout: StateLayout, shares: Sequence[Share], parameters: int, lora: Lora | None
) -> Building:
    way, size = layout.construction()
    weight: float = facts.weight
    if lora is not None:
        weight = lora.frozen_bytes(shares[0])
        way = "parts" if lora.bits else way  # each tensor is quantized as it is loaded
    own = max(share.whole for share in shares)
    if facts.stage == 3 and not layout.shards_after_moving(way == "whole"):
        kept = 0 if facts.offloads_weights else max(share.shard for share in shares)
        gpu = weight * kept + FP32 * max(share.tensor for share in shares)
    else:
        gpu = weight * own
    if way == "whole":
        host = size * parameters
        facts.assume(f"Each rank builds the whole model on the host, with {size} bytes for each parameter.")
    elif way == "parts":
        host = 0 if facts.stage == 3 or (lora and lora.bits) else round(size * own)
        facts.assume("Each rank builds only the part of the model that it keeps.")
    else:
        host = 0
        facts.assume(
            "Cannot determine how the model is built, so its host memory is left out. Built whole on each "
            f"rank in fp32, it takes {amount(FP32 * parameters * facts.ranks_per_node)} of each node."
        )
    return Building(way, round(gpu), host * facts.ranks_per_node, layout.leaner_building())
