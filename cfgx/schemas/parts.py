"""The six parts of a job, and how far a verdict covers each."""

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, get_args

Part = Literal["recipe", "model", "objective", "data", "state", "launch"]
PARTS: tuple[Part, ...] = get_args(Part)

Coverage = Literal["compared", "not-compared", "not-stated"]
"""`not-stated` where one side or neither has the part, as a bare DeepSpeed JSON has no model."""


def nothing_compared() -> dict[Part, Coverage]:
    return dict.fromkeys(PARTS, "not-compared")


def describe_coverage(covered: Mapping[Part, Coverage], stating: Sequence[Collection[Part]] = ()) -> str:
    """As in "for the recipe; B states no model". `stating` holds the parts that A states, and B."""
    compared = [part for part in PARTS if covered[part] == "compared"]
    phrases = [f"for the {_listed(compared, 'and')}"] if compared else []
    if skipped := [part for part in PARTS if covered[part] == "not-compared"]:
        phrases.append(f"not compared: {_listed(skipped, 'and')}")
    subjects = {
        (False, True): "A states no",
        (True, False): "B states no",
        (False, False): "neither states its",
    }
    for sides, subject in subjects.items():
        if parts := [part for part in PARTS if tuple(part in each for each in stating) == sides]:
            phrases.append(f"{subject} {_listed(parts, 'or')}")
    return "; ".join(phrases)


def _listed(parts: Sequence[Part], conjunction: str) -> str:
    *others, last = ("checkpoint" if part == "state" else part for part in parts)
    return f"{', '.join(others)} {conjunction} {last}" if others else last
