"""A Booster script."""

from __future__ import annotations

import re

from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.rescaling.layouts import GROWABLE, degrees_of
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_GEMINI = "GeminiPlugin"
_PASSES = "backward passes for each step"
_ACCUMULATES = re.compile(r"""(?:%|/|range\() *\(?[\w.\["']*(?:acc|gas|update|micro|every|freq)""", re.I)
_STAGES = {"LowLevelZeroPlugin": "stage", "HybridParallelPlugin": "zero_stage"}


def growable(reading: Reading) -> list[PlanKey]:
    """Only a script that already splits its model shows that the model can be split."""
    return [key for key in GROWABLE if reading.plan.get(key) != 1]


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    old = reading.plan
    if key == "parallel.pipeline" and (plan.parallel.pipeline == 1) != (old.parallel.pipeline == 1):
        raise CannotEdit("the training loop is written for a pipeline")
    if key in ("batch.micro", "batch.accumulation") and old.parallel.pipeline != 1:
        return _pipelined(reading, plan) if key == "batch.micro" else []
    if key == "batch.accumulation" and old.batch.accumulation == 1 != plan.batch.accumulation:
        if not _may_accumulate(reading):
            raise CannotEdit("the training loop does not accumulate gradients")
        switch = [Set(f"{_GEMINI}.enable_gradient_accumulation", True)] if named(reading, _GEMINI) else []
        return [Set(_PASSES, plan.batch.accumulation), *switch]
    if not key.startswith(("sharding.", "offload.")):
        return None
    policy = next((s for s in behind(reading, "offload.optimizer") if "placement_policy" in s.name), None)
    if policy and policy.value != "static":
        if plan.offload.fraction or plan.offload.optimizer != plan.offload.parameters:
            raise CannotEdit(
                f'only placement_policy="static" offloads a part, and the job has "{policy.value}"'
            )
        return [Set(policy.name, "cuda" if plan.offload.optimizer == "none" else "cpu")]
    if named(reading, _GEMINI):
        return _gemini(key, plan)
    plugin = named(reading, *_STAGES)
    if plugin is None or plan.sharding.stage == 3 or key in ("offload.parameters", "offload.fraction"):
        raise CannotEdit("this needs a different plugin")
    if key == "sharding.stage":
        return [Set(f"{plugin.name}.{_STAGES[plugin.name]}", plan.sharding.stage)]
    return [Set(f"{plugin.name}.cpu_offload", plan.offload.optimizer != "none")]


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    old = before.plan
    is_moved = degrees_of(old) != degrees_of(plan) or old.parallel.data != plan.parallel.data
    if is_moved and before.native.get("module") and old.precision.weights == "master":
        return "each rank of a written job saves its own fp32 master weights", "Keep the layout."
    return None


def _may_accumulate(reading: Reading) -> bool:
    """A quick look, which spares a long search in the many loops that step after every batch."""
    files = reading.job.files
    sources = (files.read(path) for path in sorted(files.opened) if path.endswith(".py"))
    return any(source and _ACCUMULATES.search(source.text) for source in sources)


def _gemini(key: PlanKey, plan: Plan) -> list[Set | Remove]:
    offload = plan.offload
    if key == "sharding.stage":
        return [Set(f"{_GEMINI}.shard_param_frac", float(plan.sharding.stage == 3))]
    if key == "offload.parameters":
        return [Set(f"{_GEMINI}.offload_param_frac", float(offload.parameters != "none"))]
    share = 0.0 if offload.optimizer == "none" else offload.fraction or 1.0
    return [Set(f"{_GEMINI}.offload_optim_frac", share)]


def _pipelined(reading: Reading, plan: Plan) -> list[Set | Remove]:
    """The loader's batch holds all of a pass's micro-batches."""
    passes = named(reading, _PASSES)
    micro, count = plan.batch.micro or 1, plan.batch.accumulation or 1
    repeats = passes.value if passes and isinstance(passes.value, int) else 1
    if count < (plan.parallel.pipeline or 1):
        raise CannotEdit("ColossalAI needs a micro-batch for each stage")
    if count % repeats or count // repeats < (plan.parallel.pipeline or 1) or count == 1:
        repeats = 1
    values = {
        "MICRO_BATCH": micro,
        "microbatch_size": micro,
        "num_microbatches": count // repeats,
        _PASSES: repeats,
    }
    settings = dict.fromkeys([*behind(reading, "batch.micro"), *behind(reading, "batch.accumulation")])
    return [
        Set(setting.name, values.get(setting.name.rpartition(".")[2], micro * count // repeats))
        for setting in sorted(settings, key=lambda setting: setting.name != "MICRO_BATCH")
        if setting.value is not None
    ]
