"""A job in a few lines of words, and as a curve."""

from __future__ import annotations

import posixpath
from collections.abc import Collection
from typing import Any

from cfgx.schemas.plan import Plan
from cfgx.translator.comparison import compare, compare_unmodelled, describe_schedule, describes_model
from cfgx.translator.data import is_megatron_data, place_texts, weights_and_paths
from cfgx.translator.ledger import Row
from cfgx.translator.reading import Reading

SAME = "same"
_OWN_DATA = "in its own code"
_POINTS = 120
# The first that a key starts with. The seed and the ranks of a node are in no row.
_ROW_OF_KEY = {
    "batch.": "batch",
    "parallel.ranks_per_node": "",
    "parallel.": "ranks",
    "precision.": "precision",
    **dict.fromkeys(("sharding.", "offload.", "recompute."), "memory"),
    **dict.fromkeys(("optimizer.weight_decay", "optimizer.decay_mode", "optimizer.no_decay"), "weight decay"),
    "optimizer.clip_norm": "clipping",
    "optimizer.": "optimizer",
    "schedule": "schedule",
    **dict.fromkeys(("run.steps", "run.epochs"), "length"),
    "model.": "model",
    "objective.": "objective",
    "data.": "data",
}
_ROW_OF_TOPIC = {
    **{topic: topic for topic in ("batch", "precision", "optimizer", "schedule", "length", "model", "data")},
    "moe": "model",
    "loss": "objective",
}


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
    if objective := _objective(plan):
        lines["objective"] = objective
    if data := _data(plan):
        lines["data"] = data
    return lines


def side_by_side(left: Reading, right: Reading, changed: Collection[Row] = ()) -> list[tuple[str, str, str]]:
    """Each row's name, and its words for both jobs. `same` means that none of the row's keys differs."""
    a, b = summarise(left.plan), summarise(right.plan)
    differences = [found for found in compare(left, right) if found.weight != "reporting"]
    rounding = {found.key for found in differences if found.weight == "rounding"}
    keys = [found.key for found in differences] + [key for row in changed for key in row.keys]
    apart = [(_row_of(key), key) for key in keys]
    topics = {setting.name: setting.topic for side in (left, right) for setting in side.settings}
    unmodelled = compare_unmodelled(left, right)
    names = [found.key for found in unmodelled] + [r.setting for r in changed if not r.keys]
    apart += [(_ROW_OF_TOPIC.get(topics.get(name, ""), ""), name) for name in names]
    apart += [("model", found.key) for found in unmodelled if found.weight == "model"]
    rows = []
    for name in {**a, **b}:
        missing = "not stated" if name == "data" else "?"
        ours, theirs = a.get(name, missing), b.get(name, missing)
        others = list(dict.fromkeys(key for row, key in apart if row == name))
        if ours == theirs and others:
            more = f" and {len(others) - 1} more" if others[1:] else ""
            lead = "rounding differs:" if rounding.issuperset(others) else "differs in"
            theirs = f"{lead} {others[0]}{more}"
        elif ours == theirs and name == "model" and not all(map(describes_model, (left, right))):
            theirs = "same size; the rest is not stated"
        elif ours == theirs and "?" not in ours and ours != _OWN_DATA:
            theirs = SAME
        rows.append((name, ours, theirs))
    return rows


def _row_of(key: str) -> str:
    return next((row for start, row in _ROW_OF_KEY.items() if key.startswith(start)), "")


def _objective(plan: Plan) -> str:
    objective = plan.objective
    trained = {"adapters": "adapters only", "some": "some weights frozen"}.get(objective.trained or "")
    parts = (objective.kind, "sentence order" if objective.sentence_order else None, trained)
    return ", ".join(filter(None, parts))


def _data(plan: Plan) -> str:
    data = plan.data
    if not is_megatron_data(plan):
        return _OWN_DATA if data.kind == "own" else ""
    paths = (
        [data.blend_file or "?"] if data.blend_file or not data.blend else weights_and_paths(data.blend)[1]
    )
    parts = [posixpath.basename(paths[0]) if len(paths) == 1 else f"blend of {len(paths)}"]
    if any(paths.count(path) > 1 and "${" in path for path in paths) or any("*" in path for path in paths):
        parts = ["a blend that the script lists"]
    if data.kind == "mock":
        parts = ["mock"]
    if data.split:
        parts.append(f"split {place_texts('data.split', data.split)[0]}")
    masks = {"eod mask": data.mask_eod_loss, "resets": data.reset_positions or data.reset_attention}
    return ", ".join([*parts, f"seed {shown(data.seed)}", *(name for name, on in masks.items() if on)])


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
        [*parts, *([] if plan.recompute.mode == "none" else [f"{shown(plan.recompute.mode)} recomputation"])]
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
        "none": "on all parameters",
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
