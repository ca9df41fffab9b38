"""The smallest model that fits a layout, and the layout that fits the small model."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import transformers

from .. import tiny
from ..protocol import Miniature

if TYPE_CHECKING:
    pass


def divisible_model(tensor: int, layers: int, experts: int = 0) -> Any:
    """The smallest Llama that has these layers and splits over these ranks; with experts, a Mixtral."""
    kind: Any = transformers.MixtralForCausalLM if experts else transformers.LlamaForCausalLM
    config = kind.config_class(
        vocab_size=tiny.VOCABULARY,
        hidden_size=4 * tensor,
        intermediate_size=4 * tensor,
        num_hidden_layers=layers,
        num_attention_heads=tensor,
        use_cache=False,
        attn_implementation="eager",
        num_key_value_heads=tensor,
        **({"num_local_experts": experts, "num_experts_per_tok": 1} if experts else {}),
    )
    return kind(config).train()


def chunks_that_fit(chunks: int, mini: Miniature) -> int:
    """How many model chunks a stage of the tiny model can have."""
    fits = mini.pipeline > 1 and mini.accumulation % mini.pipeline == 0
    return max(1, min(chunks, tiny.LAYERS // mini.pipeline)) if fits else 1
