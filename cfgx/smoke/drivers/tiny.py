"""The tiny Llama, its weights and its data: the same in every framework, release and layout."""

from __future__ import annotations

import copy
import random
from functools import cache
from typing import Any

import torch
from torch import nn

LAYERS = 4
HIDDEN = 32
HEADS = 4
FFN = 64
VOCABULARY = 128
SEQUENCE = 16
NORM_EPS = 1e-5
ROPE_BASE = 100  # so that every frequency turns within SEQUENCE tokens, and no gradient is mere noise


def _shapes() -> dict[str, tuple[int, ...]]:
    linears = {f"self_attn.{letter}_proj": (HIDDEN, HIDDEN) for letter in "qkvo"}
    linears |= {"mlp.gate_proj": (FFN, HIDDEN), "mlp.up_proj": (FFN, HIDDEN), "mlp.down_proj": (HIDDEN, FFN)}
    shapes: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN)}
    for layer in range(LAYERS):
        for name, shape in linears.items():
            shapes[f"model.layers.{layer}.{name}.weight"] = shape
            shapes[f"model.layers.{layer}.{name}.bias"] = shape[:1]
        for name in ("input_layernorm", "post_attention_layernorm"):
            shapes[f"model.layers.{layer}.{name}.weight"] = (HIDDEN,)
    return shapes | {"model.norm.weight": (HIDDEN,), "lm_head.weight": (VOCABULARY, HIDDEN)}


@cache
def weights() -> dict[str, torch.Tensor]:
    """The initial weights by Hugging Face name; not to be changed in place.

    They are multiples of 1/128, which fp16 and bf16 hold exactly, and come from Python's generator,
    which does not depend on the release of torch.
    """
    generator = random.Random(0)
    made = {}
    for name, shape in _shapes().items():
        centre, spread = (1.0 if "norm" in name else 0.0), (0.5 if name == "lm_head.weight" else 0.2)
        draws = [centre + spread * (2 * generator.random() - 1) for _ in range(torch.Size(shape).numel())]
        made[name] = (torch.tensor(draws, device="cpu").reshape(shape) * 128).round() / 128
    return made


def model() -> Any:
    """A Hugging Face `LlamaForCausalLM` on the CPU, in fp32 and in training mode."""
    llama = wide_model(HEADS)
    llama.load_state_dict(weights())
    return llama


def wide_model(heads: int) -> Any:
    """With random weights, and as wide as a tensor-parallel size of `heads` needs in order to be checked."""
    from transformers import LlamaConfig, LlamaForCausalLM

    config = LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=HIDDEN // HEADS * heads,
        intermediate_size=FFN // HEADS * heads,
        num_hidden_layers=LAYERS,
        num_attention_heads=heads,
        num_key_value_heads=heads,
        max_position_embeddings=SEQUENCE,
        rms_norm_eps=NORM_EPS,
        rope_theta=float(ROPE_BASE),
        attention_bias=True,
        mlp_bias=True,
        tie_word_embeddings=False,
        use_cache=False,
        attn_implementation="eager",
    )
    return LlamaForCausalLM(config).train()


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


def sample(index: int) -> list[int]:
    """The tokens of one sample. Runs of samples draw on few or many tokens, so the gradient norm varies."""
    generator = random.Random(index + 1)
    choices = (VOCABULARY, 6, 40, 3, 16)[index // 8 % 5]
    return [int(generator.random() * choices) for _ in range(SEQUENCE)]


def batch(indices: list[int]) -> dict[str, torch.Tensor]:
    tokens = torch.tensor([sample(index) for index in indices], device="cpu")
    return {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens.clone()}
