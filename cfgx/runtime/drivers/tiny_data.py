"""The tiny Llama's sizes, initial weights and samples, as plain numbers. Standard library only."""

from __future__ import annotations

import math
import random
from functools import cache

LAYERS = 4
HIDDEN = 32
HEADS = 4
FFN = 64
VOCABULARY = 128
SEQUENCE = 16
NORM_EPS = 1e-5
ROPE_BASE = 100  # so that every frequency turns within SEQUENCE tokens, and no gradient is mere noise


def shapes() -> dict[str, tuple[int, ...]]:
    """By Hugging Face name."""
    linears = {f"self_attn.{letter}_proj": (HIDDEN, HIDDEN) for letter in "qkvo"}
    linears |= {"mlp.gate_proj": (FFN, HIDDEN), "mlp.up_proj": (FFN, HIDDEN), "mlp.down_proj": (HIDDEN, FFN)}
    found: dict[str, tuple[int, ...]] = {"model.embed_tokens.weight": (VOCABULARY, HIDDEN)}
    for layer in range(LAYERS):
        for name, shape in linears.items():
            found[f"model.layers.{layer}.{name}.weight"] = shape
            found[f"model.layers.{layer}.{name}.bias"] = shape[:1]
        for name in ("input_layernorm", "post_attention_layernorm"):
            found[f"model.layers.{layer}.{name}.weight"] = (HIDDEN,)
    return found | {"model.norm.weight": (HIDDEN,), "lm_head.weight": (VOCABULARY, HIDDEN)}


@cache
def values() -> dict[str, list[float]]:
    """Each tensor's elements in a row.

    They are multiples of 1/128, which fp16 and bf16 hold exactly, and come from Python's generator,
    which does not depend on any framework's release.
    """
    generator = random.Random(0)
    made = {}
    for name, shape in shapes().items():
        centre, spread = (1.0 if "norm" in name else 0.0), (0.5 if name == "lm_head.weight" else 0.2)
        draws = (centre + spread * (2 * generator.random() - 1) for _ in range(math.prod(shape)))
        made[name] = [round(draw * 128) / 128 for draw in draws]
    return made


def sample(index: int) -> list[int]:
    """The tokens of one sample. Runs of samples draw on few or many tokens, so the gradient norm varies."""
    generator = random.Random(index + 1)
    choices = (VOCABULARY, 6, 40, 3, 16)[index // 8 % 5]
    return [int(generator.random() * choices) for _ in range(SEQUENCE)]
