"""What `convert` says where the written job needs more than its source, whatever the hardware."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.memory.hardware import Hardware, amount
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

# "Much more" is both of these, so that a small job is left alone.
_TIMES, _BYTES = 1.3, 4e9
# The keys that save memory as they rise, or as they move to the right in their list.
_SAVING: dict[PlanKey, tuple[object, ...]] = {
    "parallel.world": (),
    "parallel.tensor": (),
    "parallel.pipeline": (),
    "parallel.context": (),
    "parallel.expert": (),
    "parallel.sequence": (),
    "sharding.stage": (),
    "offload.optimizer": ("none", "cpu", "nvme"),
    "offload.parameters": ("none", "cpu", "nvme"),
    "recompute.mode": ("none", "selective", "full"),
}


def growth_findings(source: Reading, target: Reading, hardware: Hardware) -> Iterator[Finding]:
    old, new, at = source.plan.parallel.world, target.plan.parallel.world, Position(source.path)
    if old and new and old != new:
        message = f"the written job runs on {new} GPUs, and the source on {old}"
        hint = (
            "The target cannot divide this model and batch among the same number of GPUs. Allocate the new "
            "number."
        )
        yield Finding("ranks-changed", "warning", message, at, hint)
    # Most conversions keep the layout, and do not pay for loading the estimate.
    causes = _losses(source.plan, target.plan)
    needs = _needs(source, target, hardware) if causes else None
    if needs is None or (hardware.gpu and needs[1] <= hardware.gpu.memory):
        return
    before, after = needs
    if after >= max(_TIMES * before, before + _BYTES):
        message = (
            f"the written job needs about {amount(after)} of memory on each GPU, and the source about "
            f"{amount(before)}: {', '.join(causes)}"
        )
        hint = (
            "Run `cfgx memory` on the output with --gpu, to see whether it fits and what would make it fit."
        )
        yield Finding("memory-grows", "warning", message, at, hint)


def _losses(source: Plan, target: Plan) -> list[str]:
    """The changes of layout that can cost memory."""
    keys = []
    for key, order in _SAVING.items():
        old, new = source.get(key), target.get(key)
        if None not in (old, new) and (order.index(new) < order.index(old) if order else new < old):
            keys.append(key)
    if source.batch.micro and (target.batch.micro or 0) > source.batch.micro:
        keys.append("batch.micro")
    if source.precision.weights == "half" and target.precision.weights not in (None, "half"):
        keys.append("precision.weights")
    return [f"{key} goes from {source.get(key)} to {target.get(key)}" for key in keys]


def _needs(source: Reading, target: Reading, hardware: Hardware) -> tuple[int, int] | None:
    """Each side's peak on a GPU. Activations count only where the job states what they follow from."""
    from cfgx.memory.estimating import estimate
    from cfgx.memory.facts import MemoryFacts

    try:
        if MemoryFacts(source, source.plan).lacks_adapter_size:
            return None
        sides = estimate(source, hardware), estimate(target, hardware)
    except CfgxError:
        return None
    plans = (source.plan, target.plan)
    if all(plan.model.sequence and plan.model.hidden and plan.batch.micro for plan in plans):
        return sides[0].gpu, sides[1].gpu
    before, after = (max(stage.without_activations for stage in side.stages) for side in sides)
    return before, after
