"""The driver of the Hugging Face Trainer. The libraries are imported only once the device is chosen."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .. import ds_engine
from ..protocol import Facts, RealScheduler

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import TrainerInput

    from ..recording import RankRun


def prepare(device: str) -> None:
    ds_engine.prepare(device)
    importlib.import_module(".stages", __name__)
    if device == "cpu":
        from ..standins import huggingface as standins

        standins.install()


def full_size(native: TrainerInput) -> tuple[Facts, RealScheduler | None]:
    from . import stages

    return stages.full_size(native)


def miniature(run: RankRun) -> None:
    from . import stages

    stages.miniature(run)
