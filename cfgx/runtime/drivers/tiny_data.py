"""The tiny Llama's sizes, initial weights and samples, as plain numbers. Standard library only."""

from __future__ import annotations

import math
import random
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cfgx.models.families import llama
else:
    llama = import_module(".models.families.llama", __package__)

FAMILY = llama.FAMILY
_MODEL = FAMILY.read(FAMILY.small).completed()
LAYERS = _MODEL.layers
HIDDEN = _MODEL.hidden
HEADS = _MODEL.heads
FFN = _MODEL.ffn
VOCABULARY = _MODEL.vocab
SEQUENCE = _MODEL.max_positions
NORM_EPS: float = FAMILY.small["rms_norm_eps"]
ROPE_BASE = int(FAMILY.small["rope_theta"])


def shapes() -> dict[str, tuple[int, ...]]:
    """By Hugging Face name, in the order in which the initial weights are drawn."""
    return FAMILY.shapes(_MODEL)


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
