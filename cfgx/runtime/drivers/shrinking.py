"""The one rule by which each side shrinks its own model, and the shared weights. Standard library only.

The rule sees sizes alone, and keeps what tells one architecture from another.
"""

from __future__ import annotations

import random
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from .tiny_data import FFN, HEADS, HIDDEN, LAYERS, SEQUENCE, VOCABULARY

__all__ = ["LAYERS", "SEQUENCE", "VOCABULARY"]

TOKENS = VOCABULARY - 8
"""The samples use these rows of the embedding. The others are padding."""
WINDOW = 6
ROTATED_SHARE = 0.5
"""Of each head, where not all of it is rotated."""
QUERY_RANK, KV_RANK, LATENT_SIZE, LATENT_VALUE_SIZE = 20, 12, 8, 6
_SCORES = [score / 128 for score in (-56, -40, -24, -4, 20, 52)]  # one for each of the most experts


class ModelSizes(NamedTuple):
    """What a side reads from its framework's own config, and sets in the small one."""

    hidden: int
    heads: int
    kv_heads: int
    head_size: int
    experts: int = 0
    experts_per_token: int = 0
    groups: int = 1
    groups_per_token: int = 1

    @property
    def ffn(self) -> int:
        """For every MLP, since some classes have one key for dense layers and experts."""
        return 24 if self.experts else FFN

    def traits(self, is_latent: bool) -> dict[str, Any]:
        """For `ModelReport.traits`."""
        limited = self.groups_per_token < self.groups
        return {
            "model.hidden": self.hidden,
            "model.heads": self.heads,
            "model.kv_heads": self.kv_heads,
            "model.head_size": None if is_latent else self.head_size,
            "model.experts": self.experts,
            "model.experts_per_token": self.experts_per_token or None,
            "model.router_groups": self.groups if limited else 1,
            "model.router_groups_per_token": self.groups_per_token if limited else None,
        }

    def shrunk(self) -> ModelSizes:
        has_own_head_size = self.heads * self.head_size != self.hidden
        small = ModelSizes(
            hidden=HIDDEN,
            heads=HEADS,
            kv_heads=HEADS if self.kv_heads == self.heads else HEADS // 2,
            head_size=HIDDEN // HEADS * (2 if has_own_head_size else 1),
        )
        if not self.experts:
            return small
        groups = 2 if self.groups_per_token < self.groups else 1
        experts = 2 + 2 * groups
        chosen = experts if self.experts_per_token == self.experts else min(self.experts_per_token, 2)
        return small._replace(experts=experts, experts_per_token=chosen, groups=groups)


def pattern(full: Sequence[bool], layers: int = LAYERS) -> list[bool]:
    """Which small layers have a trait: it sets in or ends after the first, or alternates, as at full size."""
    switches = sum(this != following for this, following in pairwise(full))
    if switches > 1:
        return [full[0] == (layer % 2 == 0) for layer in range(layers)]
    return [full[0], *[full[-1]] * (layers - 1)]


def window_traits(window: int | None, windowed: Sequence[bool]) -> dict[str, Any]:
    """For `ModelReport.traits`. `windowed` is for each layer."""
    unwindowed = [layer for layer, has_window in enumerate(windowed) if not has_window]
    if not any(windowed):
        return {"model.window": 0}
    return {"model.window": window, "model.unwindowed_layers": unwindowed}


def values(name: str, rows: int, columns: int) -> list[list[float]]:
    """The shared initial weights of a tensor, by its role. Like the stand-in's, they are exact in 16 bits."""
    generator = random.Random(name)
    centre, spread = float(name.endswith("norm.weight")), (0.5 if name == "head.weight" else 0.2)
    made = [
        [round((centre + spread * (2 * generator.random() - 1)) * 128) / 128 for _ in range(columns)]
        for _ in range(rows)
    ]
    _keep_routing_clear(name, made, generator)
    return made


def _keep_routing_clear(name: str, rows: list[list[float]], generator: random.Random) -> None:
    """Rounding must not change a token's experts, or two 16-bit runs of one job would part.

    So the first channels hold scores that lie well apart. The routers read them, and no layer adds to them.
    """
    count = len(_SCORES)
    if name == "embedding.weight":
        for row in rows:
            row[:count] = sorted(_SCORES, key=lambda _: generator.random())
    elif name in ("positions.weight", "token_types.weight"):
        for row in rows:
            row[:count] = [0.0] * count
    elif name.endswith(".router.weight"):
        layer = int(name.partition(".")[0])
        for expert, row in enumerate(rows):
            row[:] = [1.5 if channel == (expert + layer) % count else 0.0 for channel in range(len(row))]
    elif name.endswith((".output.weight", ".output.bias", ".down.weight", ".down.bias", ".mlp_norm.bias")):
        rows[:count] = [[0.0] * len(row) for row in rows[:count]]
    elif name.endswith(".mlp_norm.weight"):
        rows[:count] = [[1.0]] * count
