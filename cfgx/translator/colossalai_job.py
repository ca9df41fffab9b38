"""What the jobs of ColossalAI's two dialects, the Booster and the legacy engine, have in common."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from cfgx.translator.reading import DialectJob

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.syntax.python.values import Call


@dataclass(kw_only=True, eq=False, repr=False)
class LaunchedColossalJob(DialectJob):
    """A job whose script starts its ranks with one of ColossalAI's launch functions."""

    launch: Launch | None = None
    """The line of the launch script that starts it, where a launch script was read."""
    calls: list[Call] = field(default_factory=list)
    """Every call that the train script makes, in order. Empty where that script was not read."""
