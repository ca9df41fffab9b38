"""A job in a few lines of words, and as a curve."""

from __future__ import annotations

from typing import Any

from cfgx.schemas.plan import Plan
from cfgx.translator.comparison import describe_schedule
from cfgx.translator.reading import Reading

_POINTS = 120


def summarise(plan: Plan) -> dict[str, str]:
    lines = {
        "batch": _batch(plan),
        "ranks": _ranks(plan),
        "precision": _precision(plan),
        "memory": _memory(plan),
        "optimizer": _optimizer(plan),
        "weight decay": _decay(plan),
        "clipping": "off" if plan.optimizer.clip_norm == 0 else shown(plan.optimizer.clip_norm),
        "schedule": describe_schedule(plan) or "?",
        "length": f"{plan.run.epochs:g} epochs"
        if plan.run.steps is None and plan.run.epochs
        else f"{shown(plan.run.steps)} steps",
    }
    model = plan.model
    if model.layers or model.hidden:
        lines["model"] = (
            f"{shown(model.layers)} layers, hidden {shown(model.hidden)}, {shown(model.heads)} heads"
        )
    return lines


def shown(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, list | tuple):
        items = [f"({shown(item)})" if isinstance(item, list | tuple) else shown(item) for item in value]
        return ", ".join(items) if items else "none"
    return "?" if value is None else str(value)


def _batch(plan: Plan) -> str:
    batch = plan.batch
    product = (
        f"{shown(batch.micro)} micro x {shown(batch.accumulation)} accum x {shown(plan.parallel.data)} data"
    )
    return f"{product} = {shown(batch.global_)}" + (f", ramped from {batch.ramp[0][1]}" if batch.ramp else "")


def _ranks(plan: Plan) -> str:
    parallel = plan.parallel
    degrees = {name: getattr(parallel, name) for name in ("tensor", "pipeline", "context")}
    factors = [
        f"{shown(parallel.data)} data",
        *(f"{shown(size)} {name}" for name, size in degrees.items() if size != 1),
    ]
    extras = [
        *([f"{shown(parallel.expert)} expert"] if parallel.expert != 1 else []),
        *([f"{shown(parallel.chunks)} chunks"] if parallel.chunks != 1 else []),
        *(["sequence"] if parallel.sequence else []),
        *([f"{parallel.tensor_mode} tensor"] if parallel.tensor_mode not in ("1d", None) else []),
    ]
    return ", ".join([f"{' x '.join(factors)} = {shown(parallel.world)}", *extras])


def _precision(plan: Plan) -> str:
    precision = plan.precision
    extras = {
        "autocast": precision.weights == "autocast",
        "no master weights": precision.weights == "half",
        "fp8": precision.fp8,
    }
    return ", ".join([shown(precision.dtype), *(word for word, on in extras.items() if on)])


def _memory(plan: Plan) -> str:
    parts = ["no sharding" if plan.sharding.stage == 0 else f"ZeRO-{shown(plan.sharding.stage)}"]
    offloads = {"optimizer": plan.offload.optimizer, "parameters": plan.offload.parameters}
    parts += [f"{what} on {shown(device)}" for what, device in offloads.items() if device != "none"]
    return ", ".join(
        [*parts, *([] if plan.recompute.mode == "none" else [f"{shown(plan.recompute.mode)} recompute"])]
    )


def _optimizer(plan: Plan) -> str:
    optimizer = plan.optimizer
    parts = [shown(optimizer.name), f"lr {shown(optimizer.lr)}"]
    parts += [] if optimizer.beta1 is None else [f"betas {shown(optimizer.beta1)} {shown(optimizer.beta2)}"]
    return ", ".join(
        [*parts, *([] if optimizer.momentum is None else [f"momentum {shown(optimizer.momentum)}"])]
    )


def _decay(plan: Plan) -> str:
    optimizer = plan.optimizer
    if not optimizer.weight_decay:
        return "off" if optimizer.weight_decay == 0 else "?"
    where = {
        "none": "on everything",
        "vectors": "not on biases and norms",
        "names": f"not on {shown(optimizer.no_decay_names)}",
    }
    return (
        f"{shown(optimizer.weight_decay)} {shown(optimizer.decay_mode)}, "
        f"{where.get(optimizer.no_decay or '', 'on ?')}"
    )


def rate_curve(reading: Reading) -> list[tuple[int, float]] | None:
    """(step, rate) points along the run, dense in its warm-up; None where the schedule is unknown."""
    plan = reading.plan
    if plan.optimizer.lr is None or reading.unknown_keys("schedule."):
        return None
    warmup = int(plan.schedule.warmup_end or 0)
    length = plan.run.steps or int(plan.schedule.decay_end or 0) or max(2 * warmup, _POINTS)
    ends = (length - 1, min(warmup, length - 1))
    steps = sorted({end * at // _POINTS for end in ends for at in range(_POINTS + 1)})
    return [(step, plan.learning_rate(step)) for step in steps]
