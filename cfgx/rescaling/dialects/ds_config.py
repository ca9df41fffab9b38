"""DeepSpeed's config, whichever dialect's job carries it."""

from __future__ import annotations

import re

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.editing.literals import same
from cfgx.editing.stated import LOADER, stated
from cfgx.rescaling.layouts import degrees_of
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_COPIED: dict[PlanKey, str] = {
    "batch.micro": rf"{LOADER}|--(?!.*(global|total|eval|val|test)).*(batch[-_]?size|bsz|micro[-_]batch).*",
    "batch.accumulation": r"--(.*accum.*|gas)",
}
_ZERO: dict[PlanKey, str] = {
    "sharding.stage": "zero_optimization.stage",
    "offload.optimizer": "zero_optimization.offload_optimizer.device",
    "offload.parameters": "zero_optimization.offload_param.device",
    "offload.fraction": "zero_optimization.offload_optimizer.ratio",
}


def has_config(reading: Reading) -> bool:
    """Whether a job of another dialect runs on DeepSpeed."""
    return any(setting.schema == "deepspeed" or setting.name == "--deepspeed" for setting in reading.settings)


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    batch, old = plan.batch, reading.plan.batch
    if key == "parallel.data":  # It comes after the config's batch keys, which these may have followed.
        return [*_copies(reading, plan), *(Set(s.name, plan.get(key)) for s in behind(reading, key))]
    if key == "batch.accumulation" and not behind(reading, key) and batch.accumulation != old.accumulation:
        # Any two of the three keys settle the third.
        is_settled = behind(reading, "batch.micro") and behind(reading, "batch.global")
        return [] if is_settled else [Set("gradient_accumulation_steps", batch.accumulation)]
    if key == "batch.global" and named(reading, "tensor_parallel.autotp_size"):
        total = (batch.global_ or 1) * degrees_of(plan).tensor
        return [Set(setting.name, total) for setting in behind(reading, key)]
    if key == "parallel.pipeline" and (plan.parallel.pipeline == 1) != (reading.plan.parallel.pipeline == 1):
        raise CannotEdit("the train script is written for a pipeline")
    if (
        key == "recompute.mode"
        and named(reading, "--gradient_checkpointing")
        and plan.recompute.mode == "full"
    ):
        return [Set("--gradient_checkpointing", True)]
    return spell_zero(reading, key, plan)


def _copies(reading: Reading, plan: Plan) -> list[Set]:
    """The script's own flags and loader, where they repeat a number of the config."""
    old = reading.plan
    return [
        Set(name, plan.get(key))
        for name, each in stated(reading).items()
        for key, pattern in _COPIED.items()
        if each.role == "argument" and re.fullmatch(pattern, name) and same(each.value, old.get(key))
    ]


def spell_zero(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    if key not in _ZERO:
        return None
    old_switch = named(reading, "zero_optimization.cpu_offload") if key == "offload.optimizer" else None
    if old_switch and plan.offload.optimizer == "cpu":
        return [Set(old_switch.name, True)]
    return [Set(_ZERO[key], plan.get(key))]


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    old = before.plan
    if named(before, "checkpoint.load_universal", "--universal-checkpoint"):
        return None
    hint = _way_to_resume(old.sharding.stage, plan.sharding.stage)
    if degrees_of(old) != degrees_of(plan):
        return "DeepSpeed saves one file for each model-parallel rank", hint
    if old.sharding.stage != plan.sharding.stage:
        return "each ZeRO stage saves the optimizer's state in its own way", hint
    if old.sharding.stage != 0 and old.parallel.data != plan.parallel.data:
        return (
            "ZeRO rejects optimizer state that was saved with a different number of data-parallel ranks",
            hint,
        )
    return None


def _way_to_resume(old_stage: int | None, new_stage: int | None) -> str:
    if (old_stage == 3) != (new_stage == 3):
        return (
            "The output of ds_to_universal.py does not load across stage 3 and a lower stage. Keep the "
            "stage, or start from the weights alone, which zero_to_fp32.py gives."
        )
    hint = "Convert it with DeepSpeed's ds_to_universal.py, and load it with checkpoint.load_universal."
    if new_stage != 3:
        return hint
    return (
        f"{hint} At stage 3 that load silently gives every parameter group the first group's weight decay "
        "and other settings, and lets the groups share one Adam step count, which then runs too fast. After "
        "loading, restore each group's settings and clone each `step` tensor in the optimizer's state."
    )
