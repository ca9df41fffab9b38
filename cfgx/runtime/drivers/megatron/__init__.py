"""The Megatron driver. Its settings are a job's own flags, and any entry module that cfgx wrote."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

from ..protocol import Facts, ModelReport, RealScheduler
from ..recording import RankRun

if TYPE_CHECKING:
    from cfgx.translator.megatron.driver_input import MegatronInput


def prepare(device: str) -> None:
    # Megatron wraps small functions in torch.compile as it is imported, which would take minutes.
    os.environ["TORCHDYNAMO_DISABLE"] = "1"
    from . import description, flags, readback, training  # noqa: F401

    flags.parser()
    if device == "cpu":
        from ..standins import megatron

        megatron.install()


def full_size(native: MegatronInput) -> tuple[Facts, RealScheduler | None]:
    from . import readback

    return readback.full_size(native)


def describe_model(native: MegatronInput) -> ModelReport:
    from . import description

    return description.describe(native)


def miniature(run: RankRun) -> None:
    from . import training

    training.train(run)
