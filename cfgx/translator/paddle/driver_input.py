"""What the Paddle smoke driver is sent."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.translator.driver_input import DriverInput

if TYPE_CHECKING:
    from cfgx.translator.paddle.programs import PaddleProgram


class PaddleInput(DriverInput):
    """A program and its arguments. `steps` is set only where `--set` gives the run's length."""

    program: PaddleProgram
    """Which program reads the arguments."""
    arguments: dict[str, list[Any]]
    """Each name, without dashes, with its words as written. The program's own defaults are among them."""
    updates_every_pass: bool
    """Whether the program's loop steps its optimizer without waiting for the accumulation."""
