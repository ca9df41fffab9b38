"""What the jobs that run on DeepSpeed's engine have in common, whichever dialect starts it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

from cfgx.translator.reading import DialectJob

if TYPE_CHECKING:
    from cfgx.translator.ds_config.config import DeepSpeedConfig


@dataclass(kw_only=True, eq=False, repr=False)
class HostsDeepSpeed(DialectJob):
    """A job that may hold a DeepSpeed config."""

    deepspeed_config: DeepSpeedConfig | None = None

    @property
    def embedded(self) -> Mapping[str, str | None]:
        return {} if self.deepspeed_config is None else {"deepspeed": self.deepspeed_config.release}
