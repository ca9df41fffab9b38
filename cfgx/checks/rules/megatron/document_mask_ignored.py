"""`--reset-attention-mask` builds a mask that attention never reads.

Transformer Engine's layers and flash attention apply a plain causal mask. Tokens then still attend across the
documents of a packed sequence.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._examples import example
from cfgx.checks.rules.megatron._pairs import holds
from cfgx.checks.rules.megatron._view import MegatronView, megatron_rule
from cfgx.frameworks import megatron

_MASK = "--reset-attention-mask"
_FLASH = "--use-flash-attn | --use-flash-attn-v2 | --use-flash-attn-triton"


@megatron_rule(
    "warning", example(_MASK, f"{_MASK} --transformer-impl local"), settings=(_MASK, "--transformer-impl")
)
def check(view: MegatronView) -> Iterator[Problem]:
    if not view[_MASK] or view.is_open or view.stated("--spec", "--dataloader-inter-document-masking"):
        return
    if view["--transformer-impl"] == "transformer_engine":
        message = f"{_MASK} has no effect with {view.said('--transformer-impl')}, whose mask is always causal"
        yield view.warn(message, "Use --transformer-impl local, or remove the flag.", _MASK)
    elif (flash := holds(view, _FLASH)) and (
        not view.does(megatron.CORE_MODELS_BY_DEFAULT) or view["--use-legacy-models"]
    ):
        message = f"{_MASK} has no effect with {view.spelled(flash[0])}, whose mask is always causal"
        yield view.warn(message, "Remove one of the two.", _MASK)
