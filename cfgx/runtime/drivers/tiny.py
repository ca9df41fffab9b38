"""The tiny Llama, its weights and its data: the same in every framework, release and layout."""

from __future__ import annotations

import copy
from functools import cache
from typing import Any

import torch
from torch import nn

from .tiny_data import (
    FAMILY,
    FFN,
    HEADS,
    HIDDEN,
    LAYERS,
    NORM_EPS,
    ROPE_BASE,
    SEQUENCE,
    VOCABULARY,
    sample,
    shapes,
    values,
)

__all__ = ["FFN", "HEADS", "HIDDEN", "LAYERS", "NORM_EPS", "ROPE_BASE", "SEQUENCE", "VOCABULARY", "sample"]
IGNORED = -100


@cache
def weights() -> dict[str, torch.Tensor]:
    """The initial weights by Hugging Face name; not to be changed in place."""
    return {
        name: torch.tensor(values()[name], device="cpu").reshape(shape) for name, shape in shapes().items()
    }


def model() -> Any:
    """A Hugging Face `LlamaForCausalLM` on the CPU, in fp32 and in training mode."""
    from transformers import LlamaConfig, LlamaForCausalLM

    llama = LlamaForCausalLM(LlamaConfig(**FAMILY.small, use_cache=False, attn_implementation="eager"))
    llama.load_state_dict(weights())
    return llama.train()


def fitting_model(tensor: int, layers: int, experts: int) -> Any:
    """The smallest Llama that has these layers and splits over these ranks; with experts, a Mixtral."""
    import transformers

    kind: Any = transformers.MixtralForCausalLM if experts else transformers.LlamaForCausalLM
    config = kind.config_class(
        vocab_size=VOCABULARY,
        hidden_size=4 * tensor,
        intermediate_size=4 * tensor,
        num_hidden_layers=layers or LAYERS,
        num_attention_heads=tensor,
        use_cache=False,
        attn_implementation="eager",
        num_key_value_heads=tensor,
        **({"num_local_experts": experts, "num_experts_per_tok": 1} if experts else {}),
    )
    return kind(config).train()


class Block(nn.Module):
    """A decoder layer that takes and returns the hidden states alone."""

    def __init__(self, layer: nn.Module, rotary: nn.Module) -> None:
        super().__init__()
        self.layer = layer
        self.rotary = rotary

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        length = hidden.shape[1]
        positions = torch.arange(length, device=hidden.device)[None]
        mask = torch.full((length, length), torch.finfo(hidden.dtype).min, device=hidden.device)
        output = self.layer(
            hidden,
            attention_mask=mask.triu(1).to(hidden.dtype)[None, None],
            position_embeddings=self.rotary(hidden, positions),
        )
        return output[0] if isinstance(output, tuple) else output


def sequential(llama: Any, at_least: int = 0) -> nn.Sequential:
    """`llama`'s own modules in a row, from input_ids to logits. `names(llama)` holds for them too.

    Copies of a block make up `at_least` blocks, for checking a deep pipeline at full size.
    """
    body = llama.model
    blocks = [Block(layer, body.rotary_emb) for layer in body.layers]
    blocks += [copy.deepcopy(blocks[0]) for _ in range(at_least - len(blocks))]
    return nn.Sequential(body.embed_tokens, *blocks, body.norm, llama.lm_head)


def names(llama: Any) -> dict[Any, str]:
    """Each parameter object's Hugging Face name. Take it before a framework wraps the model."""
    return {parameter: name for name, parameter in llama.named_parameters()}


def loss_fn(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """The Hugging Face loss: the mean over the SEQUENCE - 1 next tokens of each sample."""
    return nn.functional.cross_entropy(logits[:, :-1].float().flatten(0, 1), labels[:, 1:].flatten())


def batch(indices: list[int], ragged: bool = False) -> dict[str, torch.Tensor]:
    """`ragged` samples have from 5 to 14 labels, so that it shows how their losses are averaged."""
    tokens = torch.tensor([sample(index) for index in indices], device="cpu")
    labels = tokens.clone()
    for row, index in enumerate(indices if ragged else ()):
        labels[row, 6 + index * index % 11 :] = IGNORED
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": labels}
