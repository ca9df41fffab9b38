"""A Trainer job in its own terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from cfgx.base.values import Unknown
from cfgx.frameworks import transformers
from cfgx.translator.ds_config.hosting import HostsDeepSpeed

if TYPE_CHECKING:
    from cfgx.base.files import Source
    from cfgx.translator.huggingface.accelerate import Accelerate
    from cfgx.translator.huggingface.arguments import TrainerArguments
    from cfgx.translator.huggingface.driver_input import TrainerInput
    from cfgx.translator.huggingface.read_deepspeed import TrainerDeepSpeed
    from cfgx.translator.reading import Reading, Setting

EngineKind = Literal["deepspeed", "fsdp", "megatron", "ddp", "unseen"]
"""What runs a Trainer's steps. It is `unseen` where a config that may decide it is not found."""


@dataclass(kw_only=True, eq=False, repr=False)
class TrainerJob(HostsDeepSpeed):
    """What the reader parsed, for the Trainer's rules and its writer."""

    driver_input: TrainerInput
    arguments: TrainerArguments
    accelerate: Accelerate
    engine: EngineKind
    deepspeed: TrainerDeepSpeed | None
    """How the DeepSpeed config was filled. It is there exactly where `engine` is `deepspeed`."""
    fsdp_config: dict[str, Setting]
    """The keys of that argument, where the Trainer's own FSDP runs."""
    program: Source | None
    """The train.py that cfgx wrote, edited or not, where the launch starts it."""

    def steps_in_epoch(self, reading: Reading, samples: int) -> float | Unknown | None:
        batch, drops = reading.plan.batch, self.arguments.value("dataloader_drop_last")
        if isinstance(drops, Unknown):
            return drops
        if self.program is not None or not (batch.global_ and batch.accumulation):
            return None
        front_end = self.arguments.front_end
        if front_end and (counted := front_end.steps_in_epoch(samples, batch.global_)) is not None:
            return counted
        round_size = batch.global_ // batch.accumulation
        rounds = samples // round_size if drops else -(-samples // round_size)
        if transformers.COUNTS_SHORT_LAST_STEP.holds_in(reading.release):
            return max(1, -(-rounds // batch.accumulation))
        return max(1, rounds // batch.accumulation)

    def checkpoint_facts(self, reading: Reading) -> dict[str, Any]:
        from cfgx.translator.huggingface.checkpoint_facts import checkpoint_facts

        return checkpoint_facts(self, reading)
