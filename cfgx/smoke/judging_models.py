"""The part of a verdict that is about the jobs' own models and objectives."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from cfgx.runtime.drivers.catalog import drivers
from cfgx.runtime.drivers.protocol import Miniature, Result
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke import models, tolerances, traces
from cfgx.smoke.results import RunDifference, Verification
from cfgx.translator.driver_input import DriverInput

if TYPE_CHECKING:
    from cfgx.smoke.judging import Side

_STAND_IN = "both sides trained a stand-in Llama"
_OUTPUTS = ("loss", "gradient norm", "change in weights")


def states_model(native: DriverInput) -> bool:
    return bool(native.get("family") if "family" in native else native.get("model_config"))


def can_compare(source: DriverInput, target: DriverInput) -> bool:
    return all(states_model(side) and drivers()[side["driver"]].own_models for side in (source, target))


def agree(source: Side, target: Side) -> bool:
    """Whether the two small models are one function. If not, training them would show nothing more."""
    ours, theirs = source.model, target.model
    return bool(ours and theirs and models.same_logits(ours, theirs))


def judge_descriptions(source: Side, target: Side, verdict: Verification) -> None:
    ours, theirs = source.model, target.model
    if not (ours and theirs):
        _explain_stand_in(source, target, verdict)
        return
    found = models.compare_models(ours, theirs)
    verdict.differences += found
    verdict.covered["model"] = "compared"
    for key, quantity in (
        ("model.vocab", "the vocabulary size"),
        ("model.sequence", "the sequence length"),
    ):
        for side, report in ((source, ours), (target, theirs)):
            if report.traits[key] is None:
                verdict.notes.append(f"{side.name}: {LEFT_OUT}{quantity}, which it does not state")
    if all(each.stage == models.SMALL or each.effect == "layout" for each in found):
        verdict.checked.append("the two models have the same shapes at full size")
    if agree(source, target):
        verdict.checked.append(
            f"the small models' logits agree (largest gap {models.logits_gap(ours, theirs):.1g})"
        )
    elif source.runs and not source.runs[0][0].own_model:
        verdict.notes.append(f"{LEFT_OUT}dropout and initialisation: the models differ, so {_STAND_IN}")


def _explain_stand_in(source: Side, target: Side, verdict: Verification) -> None:
    sides = (source, target)
    if any("compares_model" not in side.native for side in sides):  # the models were not asked for
        return
    silent = [side.name for side in sides if not states_model(side.native)]
    if silent:
        who = f"the {silent[0]} states no" if len(silent) == 1 else "neither side states a"
        verdict.notes.append(f"{who} model, so {_STAND_IN}")
        return
    for side in sides:
        if side.full.model and side.full.model.problem:
            reason = f"its model cannot be built here ({side.full.model.problem[:300].rstrip('.')})"
            verdict.gaps.append(f"{side.name}: {reason}, so {_STAND_IN}")
        elif not drivers()[side.native["driver"]].own_models:
            verdict.gaps.append(f"{side.name}: its framework is not run on a job's own model, so {_STAND_IN}")


def judge_observed(source: Side, target: Side, ours: Result, theirs: Result, verdict: Verification) -> None:
    """For two miniatures of the jobs' own models."""
    if source.native.get("withheld") or target.native.get("withheld"):  # that code may have set them
        return
    found = models.compare_observed(ours.observed, theirs.observed)
    known = {(each.quantity, each.setting) for each in verdict.differences}
    verdict.differences += [each for each in found if (each.quantity, each.setting) not in known]
    if not found:
        verdict.checked.append(
            "dropout has the same places and probabilities, and new weights have the same standard deviation"
        )
    if _ran_own_loss(source.native) and _ran_own_loss(target.native):
        verdict.covered["objective"] = "compared"


def _ran_own_loss(native: DriverInput) -> bool:
    """A train script of the user's own is not run, so the model's class gave the loss in its place."""
    return bool(native.get("module") or native.get("entry") or native.get("family"))


def comparable(
    source: Side, target: Side, found: list[RunDifference], verdict: Verification
) -> list[RunDifference]:
    """Those of the traces' differences that count, given a loss that balances the experts."""
    if not any(side.model and side.model.balances for side in (source, target)):
        return found
    if source.runs[0][0].micro != target.runs[0][0].micro and found:
        verdict.gaps.append(
            "the load balancing loss depends on the micro batch size, which differs between the runs"
        )
        return [each for each in found if each.quantity not in _OUTPUTS]
    if source.native["driver"] == target.native["driver"]:
        return found
    verdict.notes.append(f"{LEFT_OUT}the reported loss, which only some frameworks add the balancing term to")
    return [each for each in found if each.quantity != "loss"]


def first_suspect(source: Side, target: Side, mini: Miniature, ours: Result, theirs: Result) -> str | None:
    """What the first fp32 step says of the objective and the model, where the logits agree."""
    first, second = ours.steps[0], theirs.steps[0]
    if mini.dtype != "fp32" or first.samples != second.samples:
        return None
    limits = tolerances.MINIATURE["fp32"]
    means = {side.native.get("loss_mean") for side in (source, target)}
    same_norm = not traces.apart(first.grad_norm, second.grad_norm, limits.grad_norm)
    if source.native.get("ragged") and len(means) > 1 and not same_norm:
        return "batch.loss_mean"
    if not mini.own_model or not source.model or not target.model:
        return None
    moved = {name for name, gap in traces.weight_gaps(first, second, "fp32").items() if gap > limits.weights}
    if not same_norm and _is_multiple(first.grad_norm, second.grad_norm):
        return None
    heads = {"head.weight" in step.changes for step in (first, second)}
    if len(heads) > 1 or (heads == {False} and moved == {"embedding.weight"} and not same_norm):
        return "model.tied"
    same_decay = not traces.compare_decay(ours, theirs, "fp32")
    if source.model.balances != target.model.balances:
        return "model.balance_loss"
    if source.model.balances and (moved or not same_norm) and same_decay:
        return "model.balance_coefficient"
    if traces.apart(first.loss, second.loss, limits.loss) and not source.model.balances and not same_norm:
        return "batch.loss_mean" if source.native.get("ragged") else "objective.kind"
    return next((key for key in models.hinted(source.model, target.model) if "bias_rate" in key), None)


def _is_multiple(ours: float | None, theirs: float | None) -> bool:
    """As where a loss is divided by the accumulation once too often."""
    if not ours or not theirs or not math.isfinite(ours / theirs):
        return False
    ratio = max(ours / theirs, theirs / ours)
    return math.isclose(ratio, round(ratio), rel_tol=1e-3) and ratio > 1.5


def blamed(difference: RunDifference, suspect: str | None) -> RunDifference:
    if suspect and difference.quantity in _OUTPUTS:
        is_weighting = (suspect, difference.quantity) == ("batch.loss_mean", "loss")
        still_fits = is_weighting or difference.quantity == "change in weights"
        return difference._replace(setting=suspect, detail=difference.detail if still_fits else "")
    return difference
