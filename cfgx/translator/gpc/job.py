"""A legacy engine's job in its own terms."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cfgx.translator.colossalai_job import LaunchedColossalJob

if TYPE_CHECKING:
    from cfgx.translator.gpc.config import GpcConfig
    from cfgx.translator.gpc.driver_input import GpcInput
    from cfgx.translator.gpc.script import EngineScript
    from cfgx.translator.reading import Setting


@dataclass(kw_only=True, eq=False, repr=False)
class GpcJob(LaunchedColossalJob):
    """The config and the train script that the reader found, for the rules and the writer."""

    driver_input: GpcInput
    config: GpcConfig | None = None
    """None where the job names a config that is not found."""
    script: EngineScript | None = None
    """None where the config was read alone."""
    schedule_constants: list[Setting] = field(default_factory=list)
    """The constants that shape a learning-rate schedule which the job does not show."""
