"""An option of ZeRO is set without a setting that it needs, or with one that conflicts with it.

DeepSpeed rejects each of these combinations while it builds the engine. The message names both settings, so
change one of them. The checks of quantized communication and Reflow are based on its source code.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_config
from cfgx.checks.rules.deepspeed._examples import configs, zero
from cfgx.frameworks.deepspeed import (
    MUON_EXCLUDES_REDUCE_SCATTER,
    NEEDS_EVEN_ALLGATHER_BUCKET,
    REFUSES_LEGACY_STAGE_1,
)
from cfgx.translator.ds_config.meaning import CLIPPING, OFFLOAD, STAGE, ZERO

_NORM, _SCATTER, _BUCKET = (
    f"{ZERO}.compute_grad_norm",
    f"{ZERO}.reduce_scatter",
    f"{ZERO}.allgather_bucket_size",
)
_GROUP, _LEGACY, _REDUCTION = (
    f"{ZERO}.zero_hpz_partition_size",
    f"{ZERO}.legacy_stage1",
    "gradient_allreduce_op",
)
_MANAGED, _REFLOW = "managed_gradient_accumulation", f"{ZERO}.reflow"


@job_rule(
    "error",
    configs(zero(3) | {_REDUCTION: "sum"}, zero(2) | {_REDUCTION: "sum"}),
    settings=(STAGE, _NORM, _SCATTER, _BUCKET, _GROUP, _LEGACY, _REDUCTION, _MANAGED, _REFLOW),
)
@on_config
def check(view: DeepSpeedView) -> Iterator[Problem]:
    for path, complaint in _conflicts(view) if view.stage is not None else ():
        entry = view.entries.get(path)
        if entry and (entry.key is None or entry.key.exists_in(view.release)):
            message = f"{entry.name} is {entry.shown}, which {complaint}"
            yield Problem(
                message,
                entry.position,
                "Change one of the two, or remove the option.",
                severity=view.error_if_pinned,
                about=(entry.name,),
            )


def _conflicts(view: DeepSpeedView) -> Iterator[tuple[str, str]]:
    stage, offloads = view.stage, view.offload in ("cpu", "nvme")
    if view.on(_NORM) is False:
        if stage not in (1, 2):
            yield _NORM, f"needs {STAGE} 1 or 2"
        elif offloads or (view.number(CLIPPING) or 0) > 0:
            yield _NORM, f"cannot be used with {OFFLOAD}" if offloads else f"needs {CLIPPING} 0"
    if stage and view.on(_LEGACY) and view.holds(REFUSES_LEGACY_STAGE_1):
        yield _LEGACY, "no release after 0.5.8 supports"
    if stage in (1, 2) and (view.number(_BUCKET) or 0) % 2 == 1 and view.holds(NEEDS_EVEN_ALLGATHER_BUCKET):
        yield _BUCKET, "is odd, and must be a multiple of 2"
    if stage == 1 and view.on(_MANAGED) is False and view.on(f"{ZERO}.overlap_comm"):
        yield _MANAGED, f"cannot be used with {ZERO}.overlap_comm at stage 1"
    if view.on("torch_autocast.enabled") and view.on(f"{ZERO}.zero_quantized_weights"):
        yield "torch_autocast.enabled", f"cannot be used with {ZERO}.zero_quantized_weights"
    if isinstance(view.value(_REFLOW), dict) and (
        stage != 3 or view.offload == "none" or view.dtype == "fp32"
    ):
        yield _REFLOW, f"needs {STAGE} 3, {OFFLOAD}, and fp16 or bf16"
    if stage == 3:
        yield from _at_stage_3(view)


def _at_stage_3(view: DeepSpeedView) -> Iterator[tuple[str, str]]:
    if (view.text(_REDUCTION) or "").lower() == "sum":
        yield _REDUCTION, f"cannot be used with {STAGE} 3"
    if view.on(f"{ZERO}.zero_quantized_gradients") and view.on(_SCATTER) is False:
        yield f"{ZERO}.zero_quantized_gradients", f"needs {_SCATTER}"
    if (
        (view.built("optimizer") or "").lower() == "muon"
        and view.on(_SCATTER)
        and view.holds(MUON_EXCLUDES_REDUCE_SCATTER)
    ):
        yield "optimizer.type", f"needs {_SCATTER} false at stage 3"
    world, size = view.subject.plan.parallel.world, view.number(_GROUP) or 1
    if world and 1 < size < world and world % size:
        sizes = [n for n in range(1, min(world, 64) + 1) if world % n == 0]
        yield _GROUP, f"does not divide the world size {world}, as {', '.join(map(str, sizes))} do"
