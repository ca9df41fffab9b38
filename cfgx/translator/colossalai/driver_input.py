"""What the Booster's smoke driver is sent."""

from typing import Any

from cfgx.translator.driver_input import DriverInput, EncodedUnknown


class BoosterInput(DriverInput, total=False):
    """A Booster script's own constructors, and the shape of its loop. A `plugin` of None is no plugin."""

    booster: dict[str, Any]
    """The encoded keywords of `Booster`, other than the plugin."""
    scheduler_per_micro_batch: bool
    """Whether the loop steps the scheduler after every backward pass."""
    micro_batch: int | EncodedUnknown
    """The batch size of the script's loader, which a pipeline splits further."""
    accumulation: int | EncodedUnknown
    """The backward passes for each optimizer step."""
    loss_divisor: float | EncodedUnknown
    """What the loop divides each loss by."""
    clip: float | EncodedUnknown | None
    """The norm that the loop itself clips gradients to."""
    recompute: bool | None
    """Whether the script turns on activation checkpointing. None: not known."""
