"""What the DeepSpeed smoke driver is sent."""

from typing import Any

from cfgx.translator.driver_input import DriverInput


class DeepSpeedInput(DriverInput, total=False):
    """A config, and what the train script adds to it. A setup module that may run needs none of these."""

    config: dict[str, Any]
    """The user's own config as the installed DeepSpeed takes it, in encoded values; or an encoded unknown."""
    pipeline: int | None
    """The number of stages of the script's `PipelineModule`."""
    tensor: int | None
    """The ranks over which the script's own model is split. AutoTP's size is in `config` instead."""
    recompute: bool | None
    """Whether the model recomputes its activations. None: the job does not show it."""
