"""One step of a Booster job in the pretend world, to see what its loop does. Its numbers mean nothing."""

from __future__ import annotations

import traceback
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any, NamedTuple
from unittest import mock

import torch
from torch.nn.parallel import DistributedDataParallel

from .. import trainee
from .jobs import BoosterModuleJob, RunnableBoosterJob

MOST_MICRO_BATCHES = 16


class TrialStep(NamedTuple):
    """What one step showed of the job's loop."""

    micro: int | None
    accumulation: int | None
    scheduler_calls: int
    clip: float | None  # by the loop itself; 0 is none, and None not seen


class _Batches:
    """Gives the same batch without end, and counts how often."""

    def __init__(self, size: int) -> None:
        self.batch = trainee.current().batch([0] * size)
        self.drawn = 0

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self

    def __next__(self) -> dict[str, Any]:
        self.drawn += 1
        return dict(self.batch)


def try_a_step(job: RunnableBoosterJob, state: Any) -> TrialStep:
    """The scheduler is held still, so that it stands before the first step afterwards too."""
    pipelined = getattr(state.booster.plugin, "pp_size", 1) > 1
    stated = job.accumulation
    with ExitStack() as stack:
        steps = stack.enter_context(mock.patch.object(state.scheduler or mock.Mock(), "step"))
        real_clip = torch.nn.utils.clip_grad_norm_
        clip = stack.enter_context(mock.patch.object(torch.nn.utils, "clip_grad_norm_", wraps=real_clip))
        if pipelined:
            micro, accumulation = _split_batches(job, state)
        elif drawn := _count_batches(job, state):
            micro, accumulation = job.batch_size, drawn * stated // job.accumulation
        else:
            return TrialStep(job.batch_size, stated, job.calls_per_step, None)
    calls = job.calls_per_step
    if isinstance(job, BoosterModuleJob) and steps.call_count > 1:
        calls = steps.call_count * stated // job.accumulation
    limit = clip.call_args and (clip.call_args.kwargs.get("max_norm") or clip.call_args.args[1])
    return TrialStep(micro, accumulation, calls, limit or 0.0)


def _count_batches(job: RunnableBoosterJob, state: Any) -> int | None:
    job.accumulation = min(job.accumulation, MOST_MICRO_BATCHES)
    for module in state.model.modules():
        if isinstance(module, DistributedDataParallel):  # its reducer cannot use the pretend collectives
            module.require_backward_grad_sync = False
    batches = _Batches(1)
    try:
        job.train_step(state, batches)
    except Exception:  # The pretend world may be to blame. A real fault shows again in the miniature.
        traceback.print_exc()
        return None
    return batches.drawn


def _split_batches(job: RunnableBoosterJob, state: Any) -> tuple[int | None, int | None]:
    """No other stage is there to answer, so the pipeline's schedule only checks and splits each batch."""
    schedule, counts = state.booster.plugin.scheduler, []

    def split(batches: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if job.batch_size:
            schedule.forward_only = False
            schedule.load_batch(batches)
            counts.append(schedule.batch_size // schedule.microbatch_size)
        return {"loss": None, "outputs": None}

    with (
        mock.patch.object(state.booster, "execute_pipeline", split),
        mock.patch.object(state.optimizer, "step"),
    ):
        job.train_step(state, _Batches(job.batch_size or 1))
    return schedule.microbatch_size, sum(counts) or None
