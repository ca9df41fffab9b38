"""A DeepSpeed job in its own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from cfgx.translator.ds_config.hosting import HostsDeepSpeed

if TYPE_CHECKING:
    from cfgx.base.values import Unknown
    from cfgx.job.launch import Launch
    from cfgx.schemas.key_types import PlanKey
    from cfgx.translator.deepspeed.driver_input import DeepSpeedInput
    from cfgx.translator.deepspeed.script import DeepSpeedScript
    from cfgx.translator.reading import Reading


@dataclass(eq=False, repr=False)
class ScriptCounts:
    """The numbers that a train script states itself, as it states them. None: it does not."""

    stages: object = None
    model_ranks: object = None
    steps: object = None
    batch: dict[PlanKey, Unknown] = field(default_factory=dict)
    """The keys of the config's batch that it sets anew on the engine."""


@dataclass(kw_only=True, eq=False, repr=False)
class DeepSpeedJob(HostsDeepSpeed):
    """A config, the train script that passes it and the launch that starts that script. Any may be absent."""

    driver_input: DeepSpeedInput
    script: DeepSpeedScript | None = None
    """Only a script whose call of `deepspeed.initialize` was found."""
    launch: Launch | None = None

    @property
    def embedded(self) -> Mapping[str, str | None]:
        return {}  # the config is of the job's own dialect

    @property
    def train_script(self) -> str | None:
        return self.script.source.path if self.script else None

    @property
    def lacks_config(self) -> bool:
        return self.script is not None and self.launch is None and self.deepspeed_config is None

    def checkpoint_facts(self, reading: Reading) -> Mapping[str, Any]:
        from cfgx.translator.pytorch.groups import groups_facts

        config, script = self.deepspeed_config, self.script
        facts: dict[str, Any] = {"has_hook": script is not None and "load_converted" in script.run.names}
        if script is not None and not facts["has_hook"]:
            facts |= groups_facts(script.argument("optimizer"), script.argument("model_parameters"))
        if config is None:
            return facts
        # Without its script, a job may still pass an optimizer, which beats the config's.
        is_from_config = script is not None and script.argument("optimizer") is None
        return facts | {
            "autotp": "tensor_parallel.autotp_size" in config.leaves,
            "torch_adam": not is_from_config or "optimizer.params.torch_adam" in config.leaves,
            "consecutive_hysteresis": config.is_on("fp16.consecutive_hysteresis") is True,
        }
