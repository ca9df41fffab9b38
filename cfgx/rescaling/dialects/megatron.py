"""Megatron's flags, with the DeepSpeed config where the job has one."""

from __future__ import annotations

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.rescaling.dialects import deepspeed
from cfgx.rescaling.layouts import degrees_of
from cfgx.rescaling.settings import behind, named
from cfgx.schemas import releases
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

# These tie layers to stages, so they are right for one number of stages only.
_PLACED = (
    *("--pipeline-model-parallel-layout", "--pipeline-model-parallel-split-rank"),
    *("--decoder-first-pipeline-num-layers", "--decoder-last-pipeline-num-layers"),
    *("--encoder-pipeline-model-parallel-size", "--standalone-embedding-stage", "--hybrid-layer-pattern"),
    *("--account-for-embedding-in-pipeline-split", "--account-for-loss-in-pipeline-split"),
)
_PIPELINED = ("pretrain_gpt.py", "pretrain_bert.py")


def _since(reading: Reading, release: str) -> bool:
    return releases.at_least("megatron", reading.release, release)


def growable(reading: Reading) -> list[str]:
    """A degree of 1 is raised only for a program that is known to split its model."""
    plan, program = reading.plan, named(reading, "program")
    is_known = (program is None or program.value in _PIPELINED) and (plan.sharding.stage or 0) < 2
    keys = [key for key in ("parallel.tensor", "parallel.pipeline") if is_known or plan.get(key) != 1]
    has_pipeline = _since(reading, "2.0") and not named(reading, "--no-pipeline-parallel", *_PLACED)
    return [key for key in keys if has_pipeline or key == "parallel.tensor"]


def spell(reading: Reading, key: str, plan: Plan) -> list[Set | Remove] | None:
    is_moved = plan.get(key) != reading.plan.get(key)
    if key == "parallel.pipeline" and is_moved and (placed := named(reading, *_PLACED)):
        raise CannotEdit(f"{placed.name} is written for {reading.plan.parallel.pipeline} stages")
    if key in ("parallel.tensor", "parallel.pipeline") and reading.origins[key].kind == "derived":
        return [Set(setting.name, plan.get(key)) for setting in behind(reading, key)[:1]]
    if key.startswith("batch."):
        return _batch(reading, key, plan)
    if key == "recompute.mode":
        return _recompute(reading, plan)
    if deepspeed.has_config(reading):
        changes = deepspeed.spell_zero(reading, key, plan)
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


def _batch(reading: Reading, key: str, plan: Plan) -> list[Set | Remove] | None:
    """Without a global batch there is no accumulation."""
    is_stated = any(
        s.name.startswith("-") for k in ("batch.global", "batch.accumulation") for s in behind(reading, k)
    )
    if is_stated or plan.batch.accumulation == 1 or key == "batch.micro":
        return None
    if not _since(reading, "2.0"):
        if not deepspeed.has_config(reading):
            raise CannotEdit("this release of Megatron does not accumulate gradients")
        return deepspeed.spell(reading, key, plan)
    value = plan.get(key)
    stated: list[Set | Remove] = [Set(setting.name, value) for setting in behind(reading, key)]
    return [Set("--global-batch-size", value), *stated] if key == "batch.global" else stated


def _recompute(reading: Reading, plan: Plan) -> list[Set | Remove]:
    if plan.recompute.mode == "selective":
        return [Set("--recompute-granularity", "selective")]
    if deepspeed.has_config(reading) or not _since(reading, "3.0"):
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


def _engine_flags(reading: Reading, key: str, plan: Plan) -> list[Set | Remove]:
    stage = plan.sharding.stage or 0
    if key == "offload.optimizer":
        return [Set("--cpu-optimizer", True)]
    if key != "sharding.stage":
        return []
    flags: list[Set | Remove] = (
        [Set("--zero-stage", stage)] if stage == 3 or named(reading, "--zero-stage") else []
    )
    return flags + [Set("--no-pipeline-parallel", True)] * (stage >= 2)


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    old, chosen = before.plan, named(before, "--ckpt-format")
    is_resplit = degrees_of(old)[:2] != degrees_of(plan)[:2]
    is_by_rank = chosen.value == "torch" if chosen else not _since(before, "0.9.0")
    is_by_rank &= not named(before, "--use-dist-ckpt")
    is_by_replica = _since(before, "0.15.0") and not named(before, "--dist-ckpt-optim-fully-reshardable")
    if is_by_rank and (is_resplit or old.parallel.expert != plan.parallel.expert):
        return (
            "this format holds one file for each model-parallel rank",
            "Convert it to the new degrees first.",
        )
    if is_by_replica and is_resplit and old.sharding.stage == 1:
        hint = "Save it again with --dist-ckpt-optim-fully-reshardable, or load it with --no-load-optim."
        return "by default, the distributed optimizer's state is saved for one tensor and pipeline size", hint
    if old.sharding.stage != plan.sharding.stage:
        return "the distributed optimizer saves its state in another form", "Load it with --no-load-optim."
    return None
