"""The Trainer's arguments, with the DeepSpeed config where the job has one."""

from __future__ import annotations

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.rescaling.dialects import ds_config
from cfgx.rescaling.settings import named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_RECOMPUTE = "--gradient_checkpointing"


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    if key == "recompute.mode":
        switch = named(reading, _RECOMPUTE, _RECOMPUTE[2:])
        return [Set(switch.name if switch else _RECOMPUTE, True)]
    if not key.startswith(("sharding.", "offload.")):
        return None
    if not ds_config.has_config(reading):
        raise CannotEdit("it takes a DeepSpeed or FSDP config, which also changes how the model is saved")
    return ds_config.spell_zero(reading, key, plan)


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    return ds_config.resuming(before, plan) if ds_config.has_config(before) else None
