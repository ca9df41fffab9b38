"""The six parts of a job, and how far a verdict covers each."""

from typing import Literal, get_args

Part = Literal["recipe", "model", "objective", "data", "state", "launch"]
PARTS: tuple[Part, ...] = get_args(Part)

Coverage = Literal["compared", "not-compared", "not-stated"]
"""`not-stated` where one side or neither has the part, as a bare DeepSpeed JSON has no model."""


def nothing_compared() -> dict[Part, Coverage]:
    return dict.fromkeys(PARTS, "not-compared")
