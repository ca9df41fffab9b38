"""Sequence parallelism for Megatron's own layers, in place of Transformer Engine's."""

from typing import Any
from unittest import mock

from megatron.core.ops.norm.torch_norm import WrappedTorchNorm
from megatron.core.tensor_parallel import mappings
from megatron.core.transformer.multi_latent_attention import MLASelfAttention


def split_norms() -> None:
    """Megatron's plain norm refuses to. It needs only the mark that has its gradient summed."""
    build = WrappedTorchNorm.__new__

    def marked(kind: type, config: Any, *args: Any, **kwargs: Any) -> Any:
        with mock.patch.object(config, "sequence_parallel", False):
            norm = build(kind, config, *args, **kwargs)
        for parameter in norm.parameters():
            parameter.sequence_parallel = True
        return norm

    WrappedTorchNorm.__new__ = marked


def split_latent_projection() -> None:
    """Whole rows for a part of the sequence. Given columns, the rotary key loses other ranks' gradients."""
    project = MLASelfAttention._qkv_down_projection

    def by_sequence(self: Any, hidden: Any) -> tuple[Any, Any]:
        queries, columns = project(self, hidden)
        rows = mappings.gather_from_tensor_model_parallel_region(columns)
        return queries, mappings.scatter_to_sequence_parallel_region(rows)

    MLASelfAttention._qkv_down_projection = by_sequence
