"""What the legacy engine's smoke driver is sent."""

from typing import Any

from cfgx.translator.driver_input import DriverInput


class GpcInput(DriverInput, total=False):
    """A gpc.config, and what its train script adds to it."""

    config: dict[str, Any]
    """The encoded keys that the library reads, and `BATCH_SIZE`. An unknown, where there is no config."""
    shard_param: bool
    """The argument of `ZeroInitContext`, for a config that has `zero`."""
    clips_itself: bool
    """Whether the script clips just before each update, and keeps the engine from doing so."""
    recompute: bool | None
    """Whether activation checkpointing is on. None: not known."""
