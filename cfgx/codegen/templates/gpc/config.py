"""A gpc.config. The library reads the lower-case keys, train_setup.py the rest."""

from typing import Any

from ..batches import full_batches, global_batch
from ..curve import learning_rate

__all__ = ["AMP_TYPE", "TensorShardStrategy", "full_batches", "global_batch", "learning_rate"]


class When:
    legacy: bool
    zero_in_subpackage: bool


if When.legacy:
    from colossalai.legacy.amp import AMP_TYPE
    from colossalai.legacy.zero.shard_utils import TensorShardStrategy
else:
    from colossalai.amp import AMP_TYPE

    if When.zero_in_subpackage:
        from colossalai.zero.legacy.shard_utils import TensorShardStrategy
    else:
        from colossalai.zero.shard_utils import TensorShardStrategy

parallel: dict[str, Any]
fp16: dict[str, Any]
zero: dict[str, Any]
clip_grad_norm: float
gradient_accumulation: int
ANY_NAME: int | float | str  # a source's own keys are written through
