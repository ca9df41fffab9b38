"""The DeepSpeed config of a Megatron-DeepSpeed job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.base.values import Unknown
from cfgx.checks.rules.megatron._view import Undecided, View

if TYPE_CHECKING:
    from cfgx.translator.ds_config.config import Config

STAGE = "zero_optimization.stage"


def config_of(view: View) -> Config:
    engine = view.subject.parts["engine"]
    if engine is None or isinstance(engine.config, Unknown) or not view.args.is_mds:
        raise Undecided
    config: Config = engine.config
    return config
