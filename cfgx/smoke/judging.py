"""From what the two sides' drivers reported to a verdict. Nothing is run here."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from statistics import median

from cfgx.runtime.drivers import layout
from cfgx.runtime.drivers.protocol import (
    EVERY_STEP_UP_TO,
    Facts,
    Miniature,
    ModelReport,
    Result,
    schedule_points,
)
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.schemas.key_types import PlanKey
from cfgx.smoke import blaming, judging_jobs, judging_models, traces
from cfgx.smoke.facts import compare_facts, compare_peaks, compare_schedules, layout_values
from cfgx.smoke.results import FULL_SIZE, CurvePair, RunDifference, Verification
from cfgx.smoke.starting import JobRuns
from cfgx.translator.driver_input import DriverInput

_CURVE_POINTS = 400
_MESSAGE_LENGTH = 400
_COARSENESS = ["fp32", "fp16", "bf16"].index
# What a miniature can be seen to do, and the field of `Observed` that says so.
_OBSERVED: dict[PlanKey, str] = {
    "recompute.mode": "recompute",
    "sharding.stage": "stage",
    "offload.optimizer": "offload_optimizer",
    "offload.parameters": "offload_parameters",
}


@dataclass
class Side:
    """All that was learnt about one job."""

    name: str  # "source" or "target"
    native: DriverInput
    full: Result
    runs: list[tuple[Miniature, Result]] = field(default_factory=list)
    job: JobRuns | None = None

    @property
    def results(self) -> list[Result]:
        return [self.full, *(result for _, result in self.runs), *(self.job.results if self.job else ())]

    @property
    def facts(self) -> Facts | None:
        return self.full.facts if self.full.outcome == "done" else None

    @property
    def model(self) -> ModelReport | None:
        return self.full.model if self.full.model and not self.full.model.problem else None

    def incomplete(self, mini: Miniature, result: Result) -> str | None:
        if not (mini.own_model and self.model):
            return traces.incomplete(result, mini)
        was_untied = any("head.weight" in step.changes for step in result.steps[:1])
        was_untied &= "head.weight" not in self.model.shapes
        return traces.incomplete(result, mini, self.model.tensors + was_untied)

    @property
    def used_cuda(self) -> bool:
        return (
            any(result.device == "cuda" for _, result in self.runs)
            if self.runs
            else self.full.device == "cuda"
        )

    def whole_runs(self) -> list[tuple[Miniature, Result]]:
        return [(m, r) for m, r in self.runs if r.outcome == "done" and not self.incomplete(m, r)]


def judge(
    source: Side, target: Side, allow: Collection[str] = (), *, miniatures: bool = True
) -> Verification:
    verdict = Verification()
    for side in (source, target):
        _account(side, verdict)
    if source.facts and target.facts:
        _compare_full_size(source, target, verdict, allow)
        judging_models.judge_descriptions(source, target, verdict)
        compared = _compare_miniatures(source, target, verdict, allow)
        if miniatures and not compared and not verdict.faults and not verdict.gaps:
            verdict.gaps.append("no miniature ran on both sides")
        judging_jobs.judge_samples(source, target, verdict)
    differences = [
        each._replace(effect="allowed")
        if each.effect == "fails" and blaming.is_allowed(each, allow)
        else each
        for each in verdict.differences
    ]
    verdict.differences = sorted(
        differences, key=lambda each: ["fails", "allowed", "layout"].index(each.effect)
    )
    for sentences in (verdict.faults, verdict.gaps, verdict.notes, verdict.shrunk, verdict.checked):
        sentences[:] = dict.fromkeys(sentences)
    verdict.notes.sort(key=lambda note: LEFT_OUT not in note)
    ran = [side for side in (source, target) if side.full.outcome != "cannot-run"]
    if ran:
        verdict.device = "cuda" if all(side.used_cuda for side in ran) else "cpu"
        if verdict.faults or verdict.first_difference:
            verdict.status = "failed"
        else:
            verdict.status = "partial" if verdict.gaps else "passed"
    return verdict


def _account(side: Side, verdict: Verification) -> None:
    """What one side shows by itself."""
    results = side.results
    verdict.releases[side.name] = side.full.releases
    notes = [*(side.native.get("upgrades") or ()), *(note for result in results for note in result.notes)]
    gaps = [*(side.native.get("gaps") or ()), *(gap for result in results for gap in result.gaps)]
    verdict.notes += [f"{side.name}: {note}" for note in notes]
    verdict.gaps += [f"{side.name}: {gap}" for gap in gaps]
    _report_ending(side.name, FULL_SIZE, side.full, verdict)
    if not side.facts:
        return
    for part in side.facts.unknown:
        verdict.gaps.append(f"{side.name}: its {part} is not known, so both sides ran the same stand-in")
    for mini, result in side.runs:
        _report_ending(side.name, f"{mini.dtype} small model", result, verdict)
        if result.outcome == "done" and (reason := side.incomplete(mini, result)):
            verdict.faults.append(f"{side.name}, {mini.dtype} miniature: {reason}. Log: {result.log}")
    for mini, result in side.whole_runs():
        verdict.shrunk.append(f"{side.name}: {_shrinkage(side.facts, mini)}, on {result.device}")
        where = f"{side.name}, {mini.dtype} small model"
        if not traces.moved(result):
            verdict.gaps.append(f"{where}: the weights did not move, so the run proves nothing")
        if any(step.grad_norm is None for step in result.steps):
            verdict.gaps.append(f"{where}: the gradient norm could not be read")
        if result.device == "cuda":
            seconds = median(step.seconds for step in result.steps)
            measured = {"peak_memory_bytes": result.peak_memory, "step_seconds": seconds}
            verdict.measurements.append({"side": side.name, "dtype": mini.dtype, **measured})
    if side.whole_runs():
        _check_claims(side, side.facts, verdict)
    if side.job:
        stages = judging_jobs.STARTS if side.job.is_started else ["drawing its samples"]
        for stage, result in zip(stages, side.job.results, strict=False):
            _report_ending(side.name, stage, result, verdict)
        judging_jobs.judge_job(side, side.job, verdict)


def _report_ending(side: str, stage: str, result: Result, verdict: Verification) -> None:
    if result.outcome == "done":
        return
    message = " ".join(result.message.split()).rstrip(".")
    message = message if len(message) <= _MESSAGE_LENGTH else f"{message[:_MESSAGE_LENGTH]}..."
    lead = {"refused": "its own framework rejects it", "crashed": "it did not finish"}
    sentence = (
        f"{side}, {stage}: {lead.get(result.outcome, 'it cannot run here')}: {message}. Log: {result.log}"
    )
    # A source that does not run here says nothing against the translation.
    at_fault = side == "target" and result.outcome != "cannot-run"
    (verdict.faults if at_fault else verdict.gaps).append(sentence)


def _shrinkage(facts: Facts, mini: Miniature) -> str:
    sizes = [
        ("ranks", facts.world, mini.world),
        ("tensor", facts.tensor, mini.tensor),
        ("pipeline", facts.pipeline, mini.pipeline),
        ("global batch", facts.global_batch, mini.global_batch),
    ]
    changed = [f"{name} {full or 'unknown'} to {small}" for name, full, small in sizes if full != small]
    return ", ".join(["its own model in 4 layers" if mini.own_model else "a 4-layer model", *changed])


def _check_claims(side: Side, facts: Facts, verdict: Verification) -> None:
    """Whatever the side's own settings turn on must have been seen to happen, in one run at least."""
    runs = side.whole_runs()
    for kind in ("data", "tensor", "pipeline"):
        if all(kind in layout.lost(facts, mini) for mini, _ in runs):
            verdict.gaps.append(f"{side.name}: there were too few ranks to keep {kind} parallelism")
    for setting, name in _OBSERVED.items():
        quantity, claim = layout_values(facts)[setting]
        able = [result for mini, result in runs if name != "stage" or mini.data > 1]
        if not claim or claim == "none" or not able:
            continue
        seen = [value for result in able if (value := getattr(result.observed, name)) is not None]
        if any(value in (True, claim) if name != "stage" else value >= claim for value in seen):
            verdict.checked.append(f"{side.name}: {quantity} ({claim}) was observed")
        elif not seen or len(runs) < len(side.runs):
            verdict.gaps.append(f"{side.name}: {quantity} could not be observed")
        else:
            observed = "none" if seen[-1] is False else seen[-1]
            detail = f"the {side.name} sets {claim}, but {observed} was observed"
            values: tuple[object, object] = (claim, observed) if side.name == "target" else (observed, claim)
            verdict.differences.append(
                RunDifference("miniature", quantity, None, *values, setting, detail=detail)
            )


def _compare_full_size(source: Side, target: Side, verdict: Verification, allow: Collection[str]) -> None:
    assert source.facts and target.facts
    verdict.differences[:0] = compare_facts(source.facts, target.facts)
    verdict.checked.insert(0, "both frameworks accept their job at full size")
    for side, facts in ((source, source.facts), (target, target.facts)):
        if facts.global_batch is None:
            verdict.gaps.append(f"{side.name}: its global batch is not known, so it was not compared")
        if facts.recompute is None and "full" in (source.facts.recompute, target.facts.recompute):
            verdict.notes.append(f"{side.name}: {LEFT_OUT}recompute, which its files do not show")
        if not side.full.horizon:
            verdict.gaps.append(f"{side.name}: its schedule could not be read at full size")
    length = min(source.full.horizon, target.full.horizon)
    if length and not source.facts.unknown and not target.facts.unknown:
        apart = compare_schedules(source.full, target.full)
        verdict.differences += apart
        if any(each.setting == "schedule" and blaming.is_allowed(each, allow) for each in apart):
            verdict.differences += compare_peaks(source.full, target.full)
        verdict.curves.append(
            CurvePair("learning rate", FULL_SIZE, _thinned(source.full), _thinned(target.full))
        )
        _report_coverage([source.facts.steps, target.facts.steps], length, verdict)
        if not apart:
            verdict.checked.insert(1, f"the schedules agree over {length:,} steps")


def _report_coverage(lengths: list[int | None], compared: int, verdict: Verification) -> None:
    """How much of the run the comparison of the schedules covers."""
    stated = [length for length in lengths if length]
    if compared > EVERY_STEP_UP_TO:
        verdict.gaps.append(f"the run is over {EVERY_STEP_UP_TO:,} steps, so its schedule was only sampled")
    if not stated:
        verdict.notes.append(f"{LEFT_OUT}the schedule past step {compared:,}; neither side states its steps")
    elif compared < min(stated):
        verdict.gaps.append(f"the schedules were compared over {compared:,} of {min(stated):,} steps")
    elif len(stated) == 1:
        verdict.notes.append("only one side states its length in optimizer steps; the other ran as long")


def _thinned(full: Result) -> list[tuple[int, float]]:
    """Evenly spread points, and more near the start, where the warm-up is."""
    points, rates = schedule_points(full.horizon), full.rates
    shares = [(index / _CURVE_POINTS) ** 2 for index in range(_CURVE_POINTS + 1)]
    indices = sorted({round(share * (len(points) - 1)) for share in shares})
    return [(points[index], rates[index]) for index in indices]


def _pairs(source: Side, target: Side) -> Iterator[tuple[Miniature, Result, Result]]:
    """Each run with the other side's in the same role: fp32 with fp32, own precision with own precision."""
    assert source.facts and target.facts
    for dtypes in dict.fromkeys([("fp32", "fp32"), (source.facts.dtype, target.facts.dtype)]):
        ours = [run for run in source.whole_runs() if run[0].dtype == dtypes[0]]
        theirs = [run for run in target.whole_runs() if run[0].dtype == dtypes[1]]
        for index in range(max(len(ours), len(theirs)) if ours and theirs else 0):
            (mini, first), (_, second) = ours[index % len(ours)], theirs[index % len(theirs)]
            yield replace(mini, dtype=max(dtypes, key=_COARSENESS)), first, second


def _compare_miniatures(source: Side, target: Side, verdict: Verification, allow: Collection[str]) -> bool:
    pairs = list(_pairs(source, target))
    assert source.facts and target.facts
    # In a bundle, the side that ran first may not have known that the other needs a stand-in.
    unknown = {*source.facts.unknown, *target.facts.unknown}
    for mini, _ in (*source.runs, *target.runs) if unknown else ():
        if ("optimizer" in unknown and not mini.stand_in_optimizer) or not mini.stand_in_schedule:
            verdict.gaps.append("only one side ran the stand-in; remove traces/ and run that side first")
            return False
    own = {mini.own_model for mini, _ in (*source.runs, *target.runs)}
    if True in own and (False in own or not judging_models.agree(source, target)):  # only in a bundle
        verdict.gaps.append("the two sides trained different models, so their steps were not compared")
        return False
    suspect = None
    known = [each for each in verdict.differences if each.effect == "fails"]
    for mini, ours, theirs in pairs:
        found = traces.compare_traces(ours, theirs, mini)
        if mini.own_model:
            judging_models.judge_observed(source, target, ours, theirs, verdict)
            found = judging_models.comparable(source, target, found, verdict)
        if found:
            suspect = suspect or judging_models.first_suspect(source, target, mini, ours, theirs)
        for difference in found:
            if source.native.get("ragged") and (difference.quantity, difference.step) == (
                "loss",
                mini.first_step,
            ):
                difference = difference._replace(detail="is each micro-batch weighted by its labels?")
            explained = blaming.explained(difference, verdict.differences, allow, mini.first_step)
            is_known = any(each.setting == explained.setting for each in known)
            verdict.differences.append(explained if is_known else judging_models.blamed(explained, suspect))
        steps = traces.comparable_steps(ours, theirs, mini.dtype)
        if steps < mini.steps:
            verdict.notes.append(
                f"{LEFT_OUT}{mini.steps - steps} of the {mini.dtype} steps, at so high a rate"
            )
        if not found:
            last = mini.first_step + steps - 1
            verdict.checked.append(f"steps {mini.first_step:,} to {last:,} train the same in {mini.dtype}")
        elif all(blaming.is_allowed(each, allow) for each in verdict.differences[-len(found) :]):
            verdict.notes.append(f"{LEFT_OUT}any smaller difference that the allowed one hides in miniature")
        if all(curve.stage != mini.dtype for curve in verdict.curves):
            for quantity, name in (("loss", "loss"), ("gradient norm", "grad_norm")):
                lines = (_line(result, name, mini.first_step) for result in (ours, theirs))
                verdict.curves.append(CurvePair(quantity, mini.dtype, *lines))
    return bool(pairs)


def _line(result: Result, name: str, first_step: int) -> list[tuple[int, float]]:
    values = enumerate((getattr(step, name) for step in result.steps), first_step)
    return [(number, value) for number, value in values if value is not None]
