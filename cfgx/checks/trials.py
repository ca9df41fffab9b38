"""Chooses the values that a hint offers, by checking the job with each of them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import CannotEdit, Set
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT

if TYPE_CHECKING:
    from cfgx.editing.editor import Editor

_TRIED_ON_EACH_SIDE = 8
_SEARCHED = 4096


def divisors(total: int) -> list[int]:
    return [size for size in range(1, min(total, _SEARCHED) + 1) if total % size == 0]


def multiples(value: int, unit: int, less: int = 0) -> list[int]:
    """The values around `value` that, with `less` added, are multiples of `unit`."""
    below = (value + less) // unit * unit - less
    sizes = (below + unit * step for step in range(1 - _TRIED_ON_EACH_SIDE, _TRIED_ON_EACH_SIDE + 1))
    return [size for size in sizes if size > 0]


def working(subject: Subject, setting: str, value: int, candidates: Iterable[int]) -> str:
    """The nearest candidates below and above `value` that fix a fault and cause none, as in `4 or 8`.

    `setting` is spelled as in the ledger, or is `--world-size`. The result is empty if no candidate works.
    """
    if subject.is_trial:
        return ""
    candidates, before = sorted(candidates), subject.shared(_faults)
    sides = ([n for n in reversed(candidates) if n < value], [n for n in candidates if n > value])
    try:
        best = [_best(side, before, lambda n: _faults_with(subject, setting, n)) for side in sides]
    except CannotEdit:  # so only the rule's own arithmetic is known to hold
        return " or ".join(str(side[0]) for side in sides if side)
    found = [each for each in best if each is not None]
    fewest = min((left for left, _ in found), default=0)
    return " or ".join(str(size) for left, size in found if left == fewest)


def offer(*options: tuple[str, str]) -> str:
    """A hint of the options that have values. Each is a phrase with `{}`, and the result of `working`."""
    phrases = [phrase.format(values) for phrase, values in options if values]
    return f"Use {', or '.join(phrases)}." if phrases else "Change these sizes together."


def _best(
    side: list[int], before: Counter[str], faults: Callable[[int], Counter[str]]
) -> tuple[int, int] | None:
    """How many faults the best candidate leaves, and that candidate."""
    found = []
    for size in side[:_TRIED_ON_EACH_SIDE]:
        with suppress(CfgxError):
            if (after := faults(size)) < before:
                found.append((after.total(), size))
                if not after:
                    break
    return min(found, key=lambda each: each[0], default=None)


def _faults_with(subject: Subject, setting: str, size: int) -> Counter[str]:
    editor = subject.shared(_editor)
    editor = (
        editor.having(world_size=size) if setting == WORLD_SIZE_INPUT else editor.apply(Set(setting, size))
    )
    return _faults(Subject(editor.reading, subject.hardware))


def _editor(subject: Subject) -> Editor:
    from cfgx.editing.editor import Editor

    return Editor(subject.reading, is_relayout=True)


def _faults(subject: Subject) -> Counter[str]:
    """A size that does not divide counts even where it is only a warning, as in a fork."""
    from cfgx.checks.running import check_job

    findings = (each.finding for each in check_job(subject.reading, is_trial=True))
    return Counter(
        found.code
        for found in findings
        if found.severity == "error" or found.code.endswith(("not-divisible", "not-shardable"))
    )
