"""Comparing the samples that two jobs drew, and finding the setting to blame."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.runtime.drivers.protocol import IGNORED, Result, Sample
from cfgx.smoke.results import RunDifference

STAGE = "data"
_SHOWN = 6
# What Megatron's builder is asked for, by Plan key. Those that choose the samples come first.
_ASKED = {
    "data.kind": "kind of data",
    "data.seed": "seed of the shuffle",
    "data.blend": "weights of the blend",
    "data.split": "share of the documents for training",
    "model.sequence": "tokens in a sample",
}
_MASKS = {"positions": "data.reset_positions", "attention": "data.reset_attention"}


def by_step(result: Result) -> list[list[Sample]]:
    """Each step's samples, once each and sorted: which rank drew one, and how many did, is layout."""
    steps = zip(*(log.steps for log in result.ranks), strict=False)
    drawn = ({str(sample): sample for rank in ranks for sample in rank.samples} for ranks in steps)
    return [[samples[key] for key in sorted(samples)] for samples in drawn]


def asked(result: Result) -> dict[str, Any]:
    return next((log.asked for log in result.ranks if log.asked), {})


def compare(source: Result, target: Result) -> list[RunDifference]:
    ours, theirs = asked(source), asked(target)
    found = {
        key: RunDifference(STAGE, quantity, None, ours[key], theirs[key], key)
        for key, quantity in _ASKED.items()
        if key in ours and key in theirs and ours[key] != theirs[key]
    }
    is_explained = bool(found.keys() - {"model.sequence"})
    for step, (a, b) in enumerate(zip(by_step(source), by_step(target), strict=True), 1):
        for difference in _compare_step(step, a, b):
            if difference.quantity != "samples" or not is_explained:
                found.setdefault(difference.setting, difference)
    return list(found.values())


def _compare_step(step: int, ours: list[Sample], theirs: list[Sample]) -> Iterator[RunDifference]:
    a, b = ([sample["tokens"] for sample in samples] for samples in (ours, theirs))
    if a != b:
        only = [next((_beginning(x) for x in p if x not in q), "none") for p, q in ((a, b), (b, a))]
        yield RunDifference(STAGE, "samples", step, only[0], only[1], "data.order")
        return
    for one, other in zip(ours, theirs, strict=True):
        if one["labels"] != other["labels"]:
            yield _labels(step, one["labels"], other["labels"])
        for part, setting in _MASKS.items():
            if one[part] != other[part]:
                yield RunDifference(STAGE, part, step, *_from_first_gap(one[part], other[part]), setting)


def _labels(step: int, ours: list[int], theirs: list[int]) -> RunDifference:
    shown = _from_first_gap(ours, theirs)
    if _agree_where_scored(ours, theirs):
        return RunDifference(STAGE, "loss mask", step, *shown, "data.mask_eod_loss")
    return RunDifference(STAGE, "labels", step, *shown, "objective.kind", detail=shift(ours, theirs))


def shift(ours: list[int], theirs: list[int]) -> str:
    """In words, if `theirs` are `ours` moved by one position."""
    if _agree_where_scored(ours[1:], theirs):
        return "the labels are shifted twice"
    return "the labels are not shifted" if _agree_where_scored(ours, theirs[1:]) else ""


def _agree_where_scored(ours: list[int], theirs: list[int]) -> bool:
    return all(a == b or IGNORED in (a, b) for a, b in zip(ours, theirs, strict=False))


def _from_first_gap(ours: list[int], theirs: list[int]) -> tuple[str, str]:
    first = next((n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
    return _beginning(ours[first:]), _beginning(theirs[first:])


def _beginning(values: list[int]) -> str:
    return " ".join(map(str, values[:_SHOWN])) + " ..." * (len(values) > _SHOWN)
