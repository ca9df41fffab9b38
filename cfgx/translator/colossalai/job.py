"""A Booster job in its own terms."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cfgx.translator.colossalai_job import LaunchedColossalJob

if TYPE_CHECKING:
    from cfgx.syntax.python import PythonRun
    from cfgx.translator.colossalai.driver_input import BoosterInput
    from cfgx.translator.colossalai.loop import Update
    from cfgx.translator.colossalai.sites import Site
    from cfgx.translator.reading import Reading

_DECAY_IS_SECOND_STAGE = (
    "CosineAnnealingWarmupLR",
    "FlatAnnealingLR",
    "FlatAnnealingWarmupLR",
    "PolynomialWarmupLR",
)


@dataclass(kw_only=True, eq=False, repr=False)
class BoosterJob(LaunchedColossalJob):
    """What the reader found in a Booster script, for the rules. Without the script, all of it is None."""

    driver_input: BoosterInput
    run: PythonRun | None = None
    """The evaluated script."""
    site: Site | None = None
    """Where it hands its model and optimizer to ColossalAI."""
    update: Update | None = None
    """The optimizer step of its training loop, where that was found."""
    loader_batch: int | None = None
    """The batch size of its loader, where that is known."""
    on_defaults: bool = False
    """Whether it was read without a launch script, and so with the defaults of its arguments."""

    def checkpoint_facts(self, reading: Reading) -> Mapping[str, Any]:
        from cfgx.translator.pytorch.groups import groups_facts

        stated: Mapping[str, Any] = self.driver_input
        plugin, scheduler = stated.get("plugin") or {}, stated.get("scheduler") or {}
        is_paced = not (stated.get("scheduler_per_micro_batch") or reading.plan.schedule.hold)
        return {
            "plugin": plugin.get("call", "").rpartition(".")[2],
            "is_written": "module" in stated,
            "schedule_counts_steps": is_paced and "unknown" not in scheduler,
            "optimizer": (stated.get("optimizer") or {}).get("call", ""),
            "first_stage": _first_stage(scheduler, reading),
            **(groups_facts(self.site.optimizer) if self.site and "module" not in stated else {}),
        }


def _first_stage(scheduler: Mapping[str, Any], reading: Reading) -> int | None:
    """Its steps, for those of ColossalAI's schedulers that have two stages."""
    package, _, kind = scheduler.get("call", "").rpartition(".")
    steps: object = None
    if kind in _DECAY_IS_SECOND_STAGE:
        steps = reading.plan.schedule.decay_start
    elif kind == "MultiStepWarmupLR":
        steps = scheduler["kwargs"].get("warmup_steps", (*scheduler["args"][1:], 0)[0])
    return round(steps) if package.startswith("colossalai.") and isinstance(steps, int | float) else None
