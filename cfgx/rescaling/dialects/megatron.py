"""Megatron's flags, with the DeepSpeed config where the job has one."""

from __future__ import annotations

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.frameworks import megatron
from cfgx.rescaling.dialects import ds_config
from cfgx.rescaling.layouts import GROWABLE, degrees_of
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.reading import Reading

# These tie layers to stages, so they are right for one number of stages only.
_PLACED = (
    "--pipeline-model-parallel-layout",
    "--pipeline-model-parallel-split-rank",
    "--decoder-first-pipeline-num-layers",
    "--decoder-last-pipeline-num-layers",
    "--encoder-pipeline-model-parallel-size",
    "--standalone-embedding-stage",
    "--hybrid-layer-pattern",
    "--account-for-embedding-in-pipeline-split",
    "--account-for-loss-in-pipeline-split",
)
_PIPELINED = ("pretrain_gpt.py", "pretrain_bert.py")


def growable(reading: Reading) -> list[PlanKey]:
    """A degree of 1 is raised only for a program that is known to split its model."""
    plan, job = reading.plan, reading.dialect_job
    assert isinstance(job, MegatronJob)
    is_known = job.program.acts_as in ("", *_PIPELINED) and (plan.sharding.stage or 0) < 2
    keys = [key for key in GROWABLE if is_known or plan.get(key) != 1]
    is_fixed = named(reading, "--no-pipeline-parallel", *_PLACED)
    has_pipeline = megatron.HAS_PIPELINE.holds_in(reading.release) and not is_fixed
    return [key for key in keys if has_pipeline or key == "parallel.tensor"]


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    is_moved = plan.get(key) != reading.plan.get(key)
    if key == "parallel.pipeline" and is_moved and (placed := named(reading, *_PLACED)):
        raise CannotEdit(f"{placed.name} is written for {reading.plan.parallel.pipeline} stages")
    if key in ("parallel.tensor", "parallel.pipeline") and reading.origins[key].kind == "derived":
        return [Set(setting.name, plan.get(key)) for setting in behind(reading, key)[:1]]
    if key.startswith("batch."):
        return _batch(reading, key, plan)
    if key == "recompute.mode":
        return _recompute(reading, plan)
    if ds_config.has_config(reading):
        changes = ds_config.spell_zero(reading, key, plan)
        return None if changes is None else changes + _engine_flags(reading, key, plan)
    if key == "sharding.stage":
        if plan.sharding.stage != 1:
            raise CannotEdit("Megatron shards more than the optimizer only under FSDP")
        return [Set("--use-distributed-optimizer", True)]
    if key == "offload.optimizer":
        return [Set("--optimizer-cpu-offload", True), Set("--use-precision-aware-optimizer", True)]
    if key == "offload.fraction":
        return [Set("--optimizer-offload-fraction", plan.offload.fraction)]
    return None


def _batch(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    """Without a global batch there is no accumulation."""
    settings = [*behind(reading, "batch.global"), *behind(reading, "batch.accumulation")]
    is_stated = any(setting.name.startswith("-") for setting in settings)
    if is_stated or plan.batch.accumulation == 1 or key == "batch.micro":
        return None
    if not megatron.HAS_GLOBAL_BATCH.holds_in(reading.release):
        if not ds_config.has_config(reading):
            raise CannotEdit("this release of Megatron does not accumulate gradients")
        return ds_config.spell(reading, key, plan)
    value = plan.get(key)
    stated: list[Set | Remove] = [Set(setting.name, value) for setting in behind(reading, key)]
    return [Set("--global-batch-size", value), *stated] if key == "batch.global" else stated


def _recompute(reading: Reading, plan: Plan) -> list[Set | Remove]:
    if plan.recompute.mode == "selective":
        return [Set("--recompute-granularity", "selective")]
    if ds_config.has_config(reading) or not megatron.HAS_RECOMPUTE_GRANULARITY.holds_in(reading.release):
        return [
            Remove("--recompute-activations"),
            Remove("--recompute-granularity"),
            Set("--checkpoint-activations", True),
        ]
    return [
        Remove("--recompute-activations"),
        Set("--recompute-granularity", "full"),
        Set("--recompute-method", "uniform"),
        Set("--recompute-num-layers", 1),
    ]


def _engine_flags(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove]:
    stage = plan.sharding.stage or 0
    if key == "offload.optimizer":
        return [Set("--cpu-optimizer", True)]
    if key != "sharding.stage":
        return []
    flags: list[Set | Remove] = []
    if stage == 3 or named(reading, "--zero-stage"):
        flags.append(Set("--zero-stage", stage))
    if stage >= 2:
        flags.append(Set("--no-pipeline-parallel", True))
    return flags


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    if ds_config.has_config(before):
        return ds_config.resuming(before, plan)
    old, chosen = before.plan, named(before, "--ckpt-format")
    is_resplit = degrees_of(old)[:2] != degrees_of(plan)[:2]
    is_by_rank = not megatron.SAVES_DISTRIBUTED_CHECKPOINTS.holds_in(before.release)
    if chosen:
        is_by_rank = chosen.value == "torch"
    is_by_rank &= not named(before, "--use-dist-ckpt")
    is_by_replica = megatron.SAVES_OPTIMIZER_FOR_ONE_LAYOUT.holds_in(before.release)
    is_by_replica &= not named(before, "--dist-ckpt-optim-fully-reshardable")
    if is_by_rank and (is_resplit or old.parallel.expert != plan.parallel.expert):
        return (
            "this format holds one file for each model-parallel rank",
            "Convert it to the new parallel sizes first.",
        )
    if is_by_replica and is_resplit and old.sharding.stage == 1:
        hint = "Save it again with --dist-ckpt-optim-fully-reshardable, or load it with --no-load-optim."
        return "by default, the distributed optimizer's state is saved for one tensor and pipeline size", hint
    if old.sharding.stage != plan.sharding.stage:
        return "the distributed optimizer saves its state in another form", "Load it with --no-load-optim."
    return None
