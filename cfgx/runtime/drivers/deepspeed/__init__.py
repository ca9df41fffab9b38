"""The DeepSpeed driver. The framework is imported only once the device is chosen."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

from .. import ds_engine
from ..protocol import Facts, RealScheduler

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.driver_input import DeepSpeedInput

    from ..recording import RankRun


def prepare(device: str) -> None:
    ds_engine.prepare(device)
    importlib.import_module(".stages", __name__)


def full_size(native: DeepSpeedInput) -> tuple[Facts, RealScheduler | None]:
    from . import stages

    return stages.full_size(native)


def miniature(run: RankRun) -> None:
    from . import stages

    stages.miniature(run)
