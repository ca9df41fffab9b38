"""Data parallelism in place of a layout that the target lacks for the job's model."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from cfgx.frameworks.optimizers import is_elementwise
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import NEUTRAL
from cfgx.translator.output import Output

_SPLIT_WEIGHTS: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline", "parallel.expert")
# What has no meaning once a degree is gone.
_DEPENDENTS: dict[PlanKey, tuple[PlanKey, ...]] = {
    "parallel.tensor": ("parallel.sequence", "parallel.tensor_mode"),
    "parallel.pipeline": ("parallel.chunks",),
}
_SHARDED = {1: "optimizer state", 2: "gradients and optimizer state", 3: "weights and their state"}


@dataclass(eq=False, repr=False)
class Fallback:
    """What `fall_back` took out of the Plan, for the ledger."""

    output: Output
    why: str = ""
    """The reasons in one clause, for `refit`. Empty where nothing was given up."""
    notes: dict[PlanKey, str] = field(default_factory=dict)

    def settle(self) -> None:
        """Call it after the writer's own outcomes, which speak of the layout that was written."""
        for key, note in self.notes.items():
            own = self.output.outcomes.get(key)
            if own is None or own.fate != "changed":
                self.output.manual(key, own.target if own and key == "sharding.stage" else None, note)


def fall_back(output: Output, lacking: Mapping[PlanKey, str], *, highest_stage: int = 3) -> Fallback:
    """Give `output` a Plan without the kinds of parallelism in `lacking`, which gives the reason for each.

    Weights that were split are sharded instead, up to the ZeRO stage that the remaining layout allows. The
    ranks and the batch stay the source's, for `refit` to divide.
    """
    plan = output.plan
    reasons = {key: why for key, why in lacking.items() if _is_on(output, key)}
    if not reasons:
        return Fallback(output)
    why = "; ".join(dict.fromkeys(reasons.values()))
    values: dict[PlanKey, object] = {}
    notes: dict[PlanKey, str] = {}
    for key, reason in reasons.items():
        for each in (key, *_DEPENDENTS.get(key, ())):
            if _is_on(output, each):
                values[each], notes[each] = NEUTRAL[each], f"{reason}, so data parallelism replaces it"
    stage = plan.sharding.stage or 0
    # ZeRO's flat shards would change an update that looks at a whole tensor.
    may_shard = is_elementwise(plan.optimizer.name or "")
    if may_shard and stage < highest_stage and any(key in reasons for key in _SPLIT_WEIGHTS):
        stage = values["sharding.stage"] = highest_stage
        notes["sharding.stage"] = (
            f"ZeRO stage {stage} shards the {_SHARDED[stage]} instead, which does not change training"
        )
    output.plan = plan.having(values)
    kinds = " and ".join(key.partition(".")[2] for key in reasons)
    sharded = f" with sharded {_SHARDED[stage]}" if stage else ""
    output.report(
        "warning",
        "layout-fallback",
        f"{kinds} parallelism became data parallelism{sharded}: {why}. The global batch is the same, but "
        "each GPU may need more memory",
        "Run `cfgx memory` on the output. If it does not fit, lower the micro batch size or turn on "
        "activation recomputation.",
    )
    return Fallback(output, why, notes)


def _is_on(output: Output, key: PlanKey) -> bool:
    return output.plan.get(key) not in (None, NEUTRAL[key]) or output.reading.is_unknown(key)
