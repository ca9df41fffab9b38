"""`parallel`, and the batch that follows from it."""

from __future__ import annotations

import math
from typing import Any

from cfgx.base.values import Unknown
from cfgx.translator.arithmetic import compute, nearest_batches, solve_layout
from cfgx.translator.gpc.config import GpcConfig
from cfgx.translator.reading import Setting

RANK_BATCH = (
    "BATCH_SIZE",
    "batch_size",
    "TRAIN_BATCH_SIZE",
    "BATCH_SIZE_PER_GPU",
    "hyperparameter.batch_size",
)
_TOTAL_BATCH = ("GLOBAL_BATCH_SIZE", "TOTAL_BATCH_SIZE", "global_batch_size", "total_batch_size")
_MICRO_BATCH = ("MICRO_BATCH_SIZE", "micro_batch_size")
_GRIDS = ("2d", "2.5d", "3d")


def read_parallel(config: GpcConfig) -> Any:
    """Put the degrees, and return the data-parallel size."""
    draft = config.draft
    pipeline = config.first("parallel.pipeline") or config.stated_or("parallel.pipeline.size", 1)
    draft.take("parallel.pipeline", pipeline)
    _read_tensor(config)
    chunks = config.first("model.num_chunks", "schedule.num_model_chunks")
    if chunks and draft.get("parallel.pipeline") == 1:
        draft.mark(chunks, "inert", "the job has no pipeline parallelism")
    elif chunks:
        draft.take("parallel.chunks", chunks)
    size = solve_layout(draft)
    if data := config.first("parallel.data", "parallel.data.size"):
        config.mark(
            "parallel.data",
            "inert",
            "the engine never reads it: the data-parallel size is world / (pipeline x tensor)",
        )
        actual = f", here {size}" if isinstance(size, int) else ""
        message = f"parallel.data is never read: the size is world / (pipeline x tensor){actual}"
        draft.report(
            "warning", "ignored-setting", message, data.position, "Remove it.", about=("parallel.data",)
        )
    return size


def _read_tensor(config: GpcConfig) -> None:
    draft = config.draft
    bare = config.first("parallel.tensor")
    if bare and not isinstance(bare.value, Unknown):
        draft.take("parallel.tensor", bare)
        return
    size = draft.take("parallel.tensor", config.stated_or("parallel.tensor.size", 1))
    mode, depth = config.get("parallel.tensor.mode"), config.first("parallel.tensor.depth")
    if size == 1:
        config.mark("parallel.tensor", "inert", "the tensor-parallel size is 1")
        return
    if mode is None or mode.value is None:
        draft.link("parallel.tensor", *filter(None, [mode]))
        return
    name = draft.take("parallel.tensor_mode", mode)
    if depth and name == "2.5d":
        draft.link("parallel.tensor_mode", depth)
    elif depth:
        draft.mark(depth, "inert", "only the mode 2.5d has a depth")


def fits(mode: str, size: int, depth: int) -> bool:
    if mode not in _GRIDS:
        return True
    power = 3 if mode == "3d" else 2
    return depth > 0 and round(math.pow(size / depth, 1 / power)) ** power * depth == size


def read_batch(config: GpcConfig, loader: Setting | None, *, sure: bool) -> Any:
    """Put the batch, and return how many loader batches make one optimizer step.

    `loader` is the batch size that the script gives its loader. `sure` says that BATCH_SIZE is that size.
    """
    draft = config.draft
    pieces, batches = _read_accumulation(config)
    own, total, micro = (config.first(*names) for names in (RANK_BATCH, _TOTAL_BATCH, _MICRO_BATCH))
    per_rank = loader or own
    if per_rank and draft.has("batch.global") and not draft.has("batch.micro"):
        draft.link("batch.global", per_rank)  # given on the command line, in place of the convention
    elif per_rank:
        _read_rank_batch(config, per_rank, pieces)
        if loader is None and not sure and draft.get("parallel.data") != 1:
            message = f"{per_rank.name} is assumed to be the batch of one data-parallel rank"
            hint = "If the script divides it among the ranks, give the script, or --set batch.global=N."
            draft.assume(message, per_rank.position, hint, about=("batch.micro",))
    elif total:
        draft.take("batch.global", total)
        message = f"{total.name} is assumed to be the samples of one optimizer step"
        draft.assume(message, total.position, about=("batch.global",))
    elif micro:
        draft.take("batch.micro", micro)
    else:
        draft.put("batch.micro", Unknown("the config states no batch size", config.position))
    draft.link("batch.micro", *filter(None, (own, micro)))
    if total and per_rank:
        draft.link("batch.global", total)
        if loader is None:
            _check_total(config, total, per_rank)
    return batches


def _read_accumulation(config: GpcConfig) -> tuple[Any, Any]:
    """Put the accumulation. Returns the micro-batches in a loader batch, and the batches in a step."""
    draft = config.draft
    steps = config.stated_or("gradient_accumulation", None)
    count = 1 if steps.value is None else steps.value
    pieces = config.first("NUM_MICRO_BATCHES", "schedule.num_microbatches")
    stages = draft.get("parallel.pipeline")
    if stages == 1 or (pieces is None and isinstance(stages, Unknown)):
        if pieces:
            draft.mark(pieces, "inert", "it is read only with pipeline parallelism")
        draft.put("batch.accumulation", count, steps)
        return 1, count
    if pieces is None:
        message = "a pipeline needs NUM_MICRO_BATCHES"
        return draft.put("batch.accumulation", Unknown(message, config.where("parallel")), steps), 1
    split = compute(lambda stages, number: number if stages > 1 else 1, stages, pieces.value)
    batches = compute(lambda wanted, number: math.ceil(wanted / number), count, split)
    total = compute(lambda a, b: a * b, split, batches)
    draft.put("batch.accumulation", total, pieces, *filter(lambda s: s.stated, [steps]))
    if count != 1 and isinstance(batches, int):
        note = (
            f"with a pipeline the engine counts micro-batches towards it: it updates every {batches} "
            f"batch(es), yet divides the loss by {count} and reduces gradients only every {count}"
        )
        draft.mark(steps, "training", note)
    return split, batches


def _read_rank_batch(config: GpcConfig, batch: Setting, pieces: Any) -> None:
    draft = config.draft
    if pieces == 1:
        draft.take("batch.micro", batch)
        return
    if isinstance(batch.value, int) and isinstance(pieces, int) and pieces > 0 and batch.value % pieces:
        message = f"{batch.name} {batch.value} is not a multiple of NUM_MICRO_BATCHES {pieces}"
        hint = f"Use a {batch.name} of {nearest_batches(batch.value, None, pieces)}."
        draft.report("error", "batch-not-divisible", message, batch.position, hint, about=(batch.name,))
        draft.consistent = False
        draft.put("batch.micro", Unknown(message, batch.position), batch)
        return
    micro = compute(lambda size, number: size // number, batch.value, pieces)
    draft.put("batch.micro", micro, batch, how=f"{batch.name} / NUM_MICRO_BATCHES")


def _check_total(config: GpcConfig, total: Setting, per_rank: Setting) -> None:
    draft = config.draft
    factors = draft.get("batch.micro"), draft.get("batch.accumulation"), draft.get("parallel.data")
    actual = compute(lambda *sizes: math.prod(sizes), *factors)
    if isinstance(actual, int) and isinstance(total.value, int) and actual != total.value:
        message = f"{total.name} is {total.value}, but {per_rank.name} on every rank makes it {actual}"
        hint = f"If the script divides the batch among the ranks, give --set batch.global={total.value}."
        draft.report("warning", "batch-conflict", message, total.position, hint)
