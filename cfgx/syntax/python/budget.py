"""How much work reading a script may take."""

from __future__ import annotations

from cfgx.syntax.python.operators import LimitError

MAX_STEPS = 100_000
MAX_IMPORTED_STEPS = 150_000
MAX_STEPS_OF_ONE_IMPORTED_CALL = 50_000
ITEMS_PER_STEP = 32


class StepBudget:
    """Counts the work that is left, so that reading always ends."""

    __slots__ = ("imported_steps", "in_import", "steps")

    def __init__(self) -> None:
        self.steps = MAX_STEPS
        self.imported_steps = MAX_IMPORTED_STEPS  # for all of the project's other modules together
        self.in_import = False

    def spend(self, steps: int = 1) -> None:
        self.steps -= steps
        if self.steps < 0:
            raise LimitError("reading the code takes more steps than the limit allows")
