"""The legacy engine's clipping, which depends on its release.

From 0.3.3 on, `Engine.step` hands torch's clipping whatever gradients the optimizer has at that moment.
That is not what earlier releases did, nor what a 16-bit job does, whose gradients it cannot see.
"""

from __future__ import annotations

import re
from typing import Any

from colossalai.legacy.amp import AMP_TYPE
from colossalai.legacy.amp.naive_amp import FP16Optimizer
from colossalai.legacy.engine import Engine
from colossalai.legacy.utils import clip_grad_norm_fp32
from colossalai.legacy.zero import ShardedOptimizerV2

from ..colossalai_shared.optimizers import layers_of
from .config import ConfigDict, amp_mode, smallest_world

CHANGED_IN = (0, 3, 3)


def is_earlier(release: str | None) -> bool:
    return release is not None and tuple(map(int, re.findall(r"\d+", release)[:3])) < CHANGED_IN


def depends_on_release(config: ConfigDict, limit: float) -> bool:
    """Whether the engines before and since the change train this job differently."""
    if "zero" in config:
        return limit > 0
    if amp_mode(config) == AMP_TYPE.NAIVE:
        return False
    if not config.get("clip_grad_norm"):  # since the change, that is a limit of 0
        return True
    in_parts = smallest_world(config) > 1 or (config.get("gradient_accumulation") or 1) > 1
    return limit > 0 and (in_parts or amp_mode(config) is not None)


def clip_once_a_step(limit: float) -> None:
    """Make every engine clip the whole model's gradient just before an update, as the earlier ones did."""

    def step(engine: Any) -> Any:
        engine._all_reduce_gradients()
        outer, layers = engine.optimizer, layers_of(engine.optimizer)
        updates = getattr(outer, "accumulate_step", 0) >= getattr(outer, "accumulate_size", 0)
        if limit > 0 and updates and not any(isinstance(layer, FP16Optimizer) for layer in layers):
            for layer in layers:
                if isinstance(layer, ShardedOptimizerV2):
                    layer._prepare_grads()
                    if not layer.bf16:
                        layer._unscale_grads()
            clip_grad_norm_fp32(engine.model.parameters(), limit)
        return outer.step()

    Engine.step = step
