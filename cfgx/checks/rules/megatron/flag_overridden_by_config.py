"""With `--deepspeed`, the DeepSpeed config overrides a Megatron flag.

The DeepSpeed engine does gradient clipping, loss scaling and sharding. Megatron accepts its own flags for
them, but does not use them. Set these values in the DeepSpeed config.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._engine import config_of
from cfgx.checks.rules.megatron._examples import deepspeed_example
from cfgx.checks.rules.megatron._view import MegatronView, Undecided, megatron_rule

_CLIP, _SCALE, _SHARDED = "--clip-grad", "--loss-scale", "--use-distributed-optimizer"


@megatron_rule(
    "warning",
    deepspeed_example(f"{_CLIP} 0.5", f"{_CLIP} 0.5", '"gradient_clipping": 1.0', '"gradient_clipping": 0.5'),
    settings=(_CLIP, _SCALE, _SHARDED),
)
def check(view: MegatronView) -> Iterator[Problem]:
    config_of(view)
    with suppress(Undecided):
        if view.stated(_CLIP) and view[_CLIP] != (norm := view.planned("optimizer.clip_norm")):
            effect = f"clips at {norm:g}" if norm else "does not clip"
            message = f"{view.said(_CLIP)} is not used; the DeepSpeed config's gradient_clipping {effect}"
            yield view.warn(message, f'Put "gradient_clipping": {view[_CLIP]:g} in the config.', _CLIP)
    if view[_SHARDED] and view.planned("sharding.stage") == 0:
        message = f"{_SHARDED} is not used, and the DeepSpeed config shards nothing"
        yield view.warn(message, "Set ZeRO stage 1 in the config.", _SHARDED)
    if view[_SCALE] and view.planned("precision.dynamic_scale"):
        message = f"{view.said(_SCALE)} is not used; the DeepSpeed config's fp16.loss_scale is dynamic"
        yield view.warn(message, "Set the loss scale in the config, or remove the flag.", _SCALE)
