"""A Megatron job in its own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.translator.ds_config.hosting import HostsDeepSpeed

if TYPE_CHECKING:
    from cfgx.translator.megatron.arguments import MegatronArguments
    from cfgx.translator.megatron.command_line import CommandLine
    from cfgx.translator.megatron.driver_input import MegatronInput
    from cfgx.translator.megatron.program import MegatronProgram
    from cfgx.translator.reading import Reading


@dataclass(kw_only=True, eq=False, repr=False)
class MegatronJob(HostsDeepSpeed):
    """What the reader parsed, for Megatron's rules and its writer."""

    driver_input: MegatronInput
    arguments: MegatronArguments
    command_line: CommandLine
    program: MegatronProgram
    is_wrapped: bool
    """Whether another program, such as entry.py, runs the training program and may patch it."""
    has_yaml: bool
    """Whether the flags come from a YAML file."""

    def steps_in_epoch(self, reading: Reading, samples: int) -> int | Unknown | None:
        """ms-swift drops the samples that do not fill each rank, and lets a step span two epochs."""
        batch, epochs = reading.plan.batch, int(reading.plan.run.epochs or 0)
        if self.front_end is None or not (batch.global_ and batch.accumulation):
            return None
        kept = samples - samples % (batch.global_ // batch.accumulation)
        steps, each = kept * epochs // batch.global_, kept // batch.global_
        return (
            each if steps == each * epochs else Unknown(f"its epochs share a step, and make {steps} in all")
        )

    def checkpoint_facts(self, reading: Reading) -> Mapping[str, Any]:
        from cfgx.translator.megatron.checkpoint_facts import checkpoint_facts

        return checkpoint_facts(self, reading)
