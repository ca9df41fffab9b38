"""Holds cfgx's reading of a case to what the real parser made of it."""

import math
from typing import Any, NamedTuple

from cfgx.translator.reading import Reading


class Judgement(NamedTuple):
    right: list[str]
    unknown: list[str]
    wrong: list[str]


def judge(reading: Reading, expected: dict[str, Any]) -> Judgement:
    """An expected None means that the job has no such value."""
    judgement = Judgement([], [], [])
    for key, theirs in expected.items():
        ours = reading.plan.get(key)
        if reading.is_unknown(key) or (ours is None and theirs is not None):
            judgement.unknown.append(key)
        elif _same(ours, theirs):
            judgement.right.append(key)
        else:
            judgement.wrong.append(f"{key} is {ours!r}, and the parser has {theirs!r}")
    return judgement


def _same(ours: Any, theirs: Any) -> bool:
    if isinstance(ours, float) and isinstance(theirs, int | float):
        return math.isclose(ours, theirs, rel_tol=1e-9)
    return (list(ours) if isinstance(ours, tuple) else ours) == theirs
