"""A Paddle job in its own terms."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from cfgx.translator.reading import DialectJob, Setting

if TYPE_CHECKING:
    from cfgx.translator.paddle.arguments import PaddleArguments
    from cfgx.translator.paddle.driver_input import PaddleInput
    from cfgx.translator.paddle.programs import PaddleProgram


class BatchShortfall(NamedTuple):
    """A stated global batch that is not the one that a pretraining program trains on."""

    stated: int
    real: int
    is_rounded: bool
    """Whether it is only rounded down. Otherwise the program does not accumulate at all."""


@dataclass(kw_only=True)
class PaddleJob(DialectJob):
    """The arguments of a Paddle job, and the program that reads them."""

    driver_input: PaddleInput
    program: PaddleProgram
    arguments: PaddleArguments
    batch_shortfall: BatchShortfall | None = None
    unknown_scheduler: Setting | None = None
    """`lr_scheduler_type`, where it names no schedule of the Trainer."""

    @property
    def on_trainer(self) -> bool:
        return self.program.startswith(("trainer", "formers"))
