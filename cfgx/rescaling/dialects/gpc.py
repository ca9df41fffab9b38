"""A gpc.config. The legacy checkpoint gathers the model and holds no optimizer, so it loads at any size."""

from __future__ import annotations

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_PIECES = ("NUM_MICRO_BATCHES", "schedule.num_microbatches")
_REUSE = "zero.model_config.reuse_fp16_shard"
_MICRO = ("MICRO_BATCH_SIZE", "micro_batch_size")


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    old, batch = reading.plan, plan.batch
    is_moved = plan.get(key) != old.get(key)
    if key == "parallel.pipeline" and (plan.parallel.pipeline == 1) != (old.parallel.pipeline == 1):
        raise CannotEdit("the model is built for a pipeline")
    if key == "parallel.data" and (unread := named(reading, "parallel.data", "parallel.data.size")):
        return [Set(unread.name, plan.parallel.data)] if unread.value == old.parallel.data else []
    if key == "recompute.mode":
        switches = [setting for setting in behind(reading, key) if setting.value is False]
        return [Set(setting.name, True) for setting in switches]
    if key == "batch.accumulation" and is_moved and old.parallel.pipeline == 1:
        if not behind(reading, "batch.micro") and reading.origins["batch.micro"].kind != "given":
            raise CannotEdit("cfgx assumes that the script divides the whole batch among the ranks")
        if batch.accumulation != 1 and (reuse := named(reading, _REUSE)) and reuse.value is True:
            raise CannotEdit("gradients that overwrite the weights (reuse_fp16_shard) cannot accumulate")
    elif key == "batch.accumulation":
        pieces = named(reading, *_PIECES) if old.parallel.pipeline != 1 else None
        return [Set(pieces.name, batch.accumulation)] if pieces else None
    elif key == "batch.micro" and old.parallel.pipeline != 1:
        # A pipeline cuts the loader's batch into the micro-batches.
        whole = (batch.micro or 1) * (batch.accumulation or 1)
        return [Set(s.name, batch.micro if s.name in _MICRO else whole) for s in behind(reading, key)]
    if key == "batch.accumulation" and is_moved:
        return [Set("gradient_accumulation", batch.accumulation)]
    return None
