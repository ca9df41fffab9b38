"""What the Trainer's smoke driver is sent."""

from typing import Any, TypedDict

from cfgx.translator.driver_input import DriverInput


class AccelerateInput(TypedDict):
    """What `accelerate launch` is told about how the job trains."""

    config: dict[str, Any] | None
    """Keys of its YAML."""
    flags: list[str]
    """Its own flags, with their values."""


class TrainerInput(DriverInput):
    """A job's own arguments and files, for the installed Trainer."""

    flags: list[str]
    """Words for the real parser of TrainingArguments."""
    fields: dict[str, Any]
    """Encoded values, for the arguments that the job does not give as words."""
    deepspeed: dict[str, Any] | None
    """The encoded DeepSpeed config that the job names, with its "auto" values unfilled."""
    deepspeed_from_launcher: bool
    """Whether Accelerate is handed that config, and not the Trainer."""
    accelerate: AccelerateInput | None
    """None where `accelerate launch` does not start the job."""
    fsdp_version: int | None
    """1 or 2, where the Trainer's own arguments turn FSDP on."""
    shared_ranks: int
    """The ranks of Accelerate's mesh that share their samples. The run has one in their place."""
