"""The part of a verdict that is about the started job and the two sides' samples."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from cfgx.runtime.drivers.protocol import Result
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke import job_faults, samples
from cfgx.smoke.results import RunDifference, Verification
from cfgx.smoke.starting import JobRuns, has_known_data

if TYPE_CHECKING:
    from cfgx.smoke.judging import Side

STARTS = ("train.py", "train.py, to be stopped", "train.py, resumed")


def judge_job(side: Side, runs: JobRuns, verdict: Verification) -> None:
    is_edited = side.native["job"]["code"] == "edited"
    if runs.obstacle:
        # An unedited job refuses to start while an input is missing, so it cannot train something else.
        if is_edited:
            verdict.gaps.append(f"{side.name}: the job was not started, since {runs.obstacle}")
        else:
            verdict.notes.append(f"{side.name}: {LEFT_OUT}starting the job, since {runs.obstacle}")
    if len(runs.metrics) < len(STARTS):
        return
    if is_edited and not any(log.steps for log in runs.results[0].ranks):
        verdict.gaps.append(f"{side.name}: its train.py takes its steps in a way that cfgx cannot trace")
        return
    found = job_faults.faults(runs, _rates(side))
    # A source that does not run well says nothing against the translation.
    (verdict.faults if side.name == "target" else verdict.gaps).extend(
        f"{side.name}, train.py: {fault}" for fault in found
    )
    if not found:
        replicas = ", its replicas are equal" * job_faults.has_replicas(runs)
        verdict.checked.append(
            f"{side.name}: train.py starts on {runs.mini.world} unseeded ranks{replicas}, "
            f"and it resumes exactly after step {runs.stop}"
        )


def _rates(side: Side) -> Sequence[float]:
    return () if side.native["job"]["counts_samples"] or _has_ramp(side) else side.full.rates


def _has_ramp(side: Side) -> bool:
    return side.native["job"]["has_ramp"]


def judge_samples(source: Side, target: Side, verdict: Verification) -> None:
    ours, theirs = _drawn(source), _drawn(target)
    if source.job and has_known_data(source) and has_known_data(target):
        verdict.drew_samples = ours is not None and theirs is not None
    if ours is None or theirs is None:
        return
    found = samples.compare(ours, theirs) + _compare_counts(source, ours, target, theirs)
    verdict.differences += found
    verdict.notes.append(
        "both sides read a small generated dataset; paths and tokenizers are compared as text"
    )
    if not found:
        count = sum(map(len, samples.by_step(ours)))
        verdict.checked.append(f"both sides draw the same {count} samples, with the same labels and masks")


def _drawn(side: Side) -> Result | None:
    runs = side.job
    if runs is None or not runs.results or runs.results[0].outcome != "done" or not has_known_data(side):
        return None
    steps = samples.by_step(runs.results[0])
    return runs.results[0] if len(steps) == runs.last_step and all(steps) else None


def _compare_counts(source: Side, ours: Result, target: Side, theirs: Result) -> list[RunDifference]:
    """For how many samples the shuffle is planned. Where the runs' lengths differ, that is blamed."""
    lengths = {(side.facts.steps, side.facts.global_batch) for side in (source, target) if side.facts}
    a, b = _counts(source, ours), _counts(target, theirs)
    if len(lengths) > 1 or _has_ramp(source) or _has_ramp(target) or not a or not b or set(a) & set(b):
        return []
    return [RunDifference(samples.STAGE, "planned samples", None, a[0], b[0], "data.samples")]


def _counts(side: Side, result: Result) -> list[int]:
    """A started job that counts its steps asked for them at the miniature's batch."""
    count, runs, facts = samples.asked(result).get("data.samples"), side.job, side.facts
    if not count or not (runs and facts and facts.global_batch):
        return []
    return [count, count // runs.mini.global_batch * facts.global_batch] if runs.is_started else [count]
