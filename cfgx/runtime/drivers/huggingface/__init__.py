"""The driver of the Hugging Face Trainer. The libraries are imported only once the device is chosen."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .. import deepspeed as engine
from ..protocol import Facts, Schedule

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import TrainerInput

    from ..recording import Run


def prepare(device: str) -> None:
    engine.prepare(device)
    importlib.import_module(".stages", __name__)
    if device == "cpu":
        from ..standins import huggingface as standins

        standins.install()


def full_size(native: TrainerInput) -> tuple[Facts, Schedule | None]:
    from . import stages

    return stages.full_size(native)


def miniature(run: Run) -> None:
    from . import stages

    stages.miniature(run)
