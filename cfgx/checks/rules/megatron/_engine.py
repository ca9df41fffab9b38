"""The DeepSpeed config of a Megatron-DeepSpeed job."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.checks.rules.megatron._view import MegatronView, Undecided

if TYPE_CHECKING:
    from cfgx.translator.ds_config.config import DeepSpeedConfig


def config_of(view: MegatronView) -> DeepSpeedConfig:
    if view.job.deepspeed_config is None or not view.args.is_mds:
        raise Undecided
    return view.job.deepspeed_config
