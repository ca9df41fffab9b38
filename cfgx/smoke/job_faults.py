"""What a started job shows by itself: its replicas, its loss, its log, and whether it resumes exactly."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from cfgx.base.patterns import lazy_pattern
from cfgx.runtime.drivers.protocol import IGNORED, Result, StartedStep
from cfgx.smoke import samples, tolerances
from cfgx.smoke.results import show
from cfgx.smoke.starting import JobRuns

Metrics = list[dict[str, Any]]
# Tensor parallelism leaves these whole on each of its ranks.
_NEVER_SPLIT = lazy_pattern(r"(?i)norm|\bln_|\bwpe\b|position_embeddings|router")


def faults(runs: JobRuns, rates: Sequence[float]) -> list[str]:
    """For a job whose three starts all ended well. `rates` are its schedule's, where they apply."""
    if fault := _wrong_steps(runs):
        return [fault]
    whole = runs.results[0]
    found = [_unequal_replicas(whole, runs.mini.tensor), _other_labels(whole), _wrong_metrics(runs, rates)]
    found += [unseeded] if (unseeded := _not_repeatable(runs)) else _inexact_resume(runs)
    return [fault for fault in found if fault]


def has_replicas(runs: JobRuns) -> bool:
    held = [frozenset(log.steps[0].weights) for log in runs.results[0].ranks if log.steps[0].weights]
    return len(set(held)) < len(held)


def _wrong_steps(runs: JobRuns) -> str:
    stop, last = runs.stop, runs.last_step
    starts = [
        (f"--stop-at-step {last}", last, last),
        (f"--stop-at-step {stop}", stop, stop),
        (f"--stop-at-step {last}, after a stop at step {stop},", last - stop, last),
    ]
    for (start, count, end), result, metrics in zip(starts, runs.results, runs.metrics, strict=True):
        if taken := {len(log.steps) for log in result.ranks} - {count}:
            return f"with {start} it took {taken.pop()} steps, not {count}"
        if (logged := [line.get("step") for line in metrics]) != list(range(1, end + 1)):
            return f"with {start} metrics.jsonl has the steps {logged}, not each of 1 to {end} once"
    return ""


def _unequal_replicas(result: Result, tensor: int) -> str:
    """Ranks that hold the same names are one stage of a pipeline. Each may have its own experts."""
    for number, ranks in enumerate(zip(*(log.steps for log in result.ranks), strict=True), 1):
        copies: dict[tuple[frozenset[str], str], set[str]] = defaultdict(set)
        for rank in ranks:
            stage = frozenset(rank.weights)
            for name, digest in rank.weights.items():
                copies[stage, name].add(repr(digest))
        for (_, name), digests in copies.items():
            if "experts" not in name and len(digests) > (1 if _NEVER_SPLIT.search(name) else tensor):
                cause = "is the seed set before the model is built?" if number == 1 else "they drift apart"
                return f"its ranks hold different copies of {name.split(':')[1]} at step {number} ({cause})"
    return ""


def _other_labels(result: Result) -> str:
    """A loss over whole samples must be on their labels. One over part of a sequence is not judged."""
    for number, drawn in enumerate(samples.by_step(result), 1):
        rows = [sample["labels"] for sample in drawn]
        length = len(rows[0]) if rows else 0
        for labels in (each for log in result.ranks for each in log.steps[number - 1].losses_on):
            for taken in _rows(labels, length):
                if not any(_scored(taken) == _scored(row) for row in rows):
                    cause = next(filter(None, (samples.shift(row, taken) for row in rows)), "")
                    return f"at step {number} its loss is not on its samples' labels{cause and ': '}{cause}"
    return ""


def _rows(labels: list[int], length: int) -> list[list[int]]:
    """A class may drop the last position, which has no label once it has shifted them."""
    for width in (length, length - 1):
        if width > 0 and len(labels) % width == 0:
            return [labels[start : start + width] for start in range(0, len(labels), width)]
    return []


def _scored(labels: list[int]) -> list[tuple[int, int]]:
    return [(position, label) for position, label in enumerate(labels) if label != IGNORED]


def _wrong_metrics(runs: JobRuns, rates: Sequence[float]) -> str:
    if not all(step.before for step in runs.results[0].ranks[0].steps):
        rates = ()  # an engine may hold its schedule while fp16 overflows
    for number, line in enumerate(runs.metrics[0], 1):
        expected = {"samples": number * runs.mini.global_batch} | ({"lr": rates[number - 1]} if rates else {})
        for name, value in expected.items():
            if not _close(line.get(name), value, tolerances.LEARNING_RATE):
                return f"metrics.jsonl has {name} {show(line.get(name))} at step {number}, not {show(value)}"
        if not isinstance(line.get("loss"), float) or not math.isfinite(line["loss"]):
            return f"metrics.jsonl has no finite loss at step {number}"
    return ""


def _not_repeatable(runs: JobRuns) -> str:
    whole, stopped, _ = runs.results
    if samples.by_step(whole)[: runs.stop] != samples.by_step(stopped):
        return "two runs draw different samples (is the shuffle seeded?)"
    for one, other in zip(whole.ranks, stopped.ranks, strict=True):
        if _changed(_first_weights(one.steps[0]), _first_weights(other.steps[0])):
            return "two runs begin with different weights (is the seed set before the model is built?)"
    if apart := _apart(runs, runs.metrics[1], "loss"):
        return f"two runs differ: {apart} (is dropout seeded?)"
    return ""


def _first_weights(step: StartedStep) -> dict[str, float]:
    return {"weights": step.before["weights"]} if "weights" in step.before else {}


def _inexact_resume(runs: JobRuns) -> list[str]:
    """The causes that are seen; the loss only where there is none."""
    causes = list(dict.fromkeys(_lost_state(runs)))
    if not causes and (apart := _apart(runs, runs.metrics[2], "loss")):
        causes.append(f"{apart} (is the random state restored?)")
    return [f"resumed after step {runs.stop}, {cause}" for cause in causes]


def _lost_state(runs: JobRuns) -> Iterator[str]:
    whole, stopped, resumed = runs.results
    if samples.by_step(whole)[runs.stop :] != samples.by_step(resumed):
        yield "it draws other samples: the position in the data is not restored"
    elif apart := _apart(runs, runs.metrics[2], "samples"):
        yield f"{apart}: the position in the data is not restored"
    if apart := _apart(runs, runs.metrics[2], "lr"):
        yield f"{apart}: the learning rate is not restored"
    for before, after in zip(stopped.ranks, resumed.ranks, strict=True):
        saved, loaded = before.steps[-1].after, after.steps[0].before
        changed = _changed(saved, loaded) if loaded else []  # fp16 may skip an update
        if "weights" in changed:
            yield "its weights, or their fp32 masters, are not those that it had"
        if state := [name for name in changed if name != "weights"]:
            yield f"the optimizer's state is not restored ({', '.join(sorted(state))})"


def _changed(before: dict[str, float], after: dict[str, float]) -> list[str]:
    return [name for name in before if not _close(before[name], after.get(name, 0.0), tolerances.RESTORED)]


def _apart(runs: JobRuns, other: Metrics, name: str) -> str:
    """The first step at which `other` departs from the run that was not stopped."""
    limit = tolerances.REPEATED
    if name == "loss" and runs.results[0].device == "cuda":  # its kernels add up in no fixed order
        limit = tolerances.MINIATURE[runs.mini.dtype].loss
    for ours, theirs in zip(runs.metrics[0], other, strict=False):
        a, b = ours.get(name), theirs.get(name)
        if a != b and not _close(a, b, limit):
            return f"its {name} at step {ours['step']} is {show(b)}, not {show(a)}"
    return ""


def _close(a: object, b: object, limit: float) -> bool:
    return isinstance(a, int | float) and isinstance(b, int | float) and math.isclose(a, b, rel_tol=limit)
