"""How a ColossalAI setup module, for Booster or the legacy engine, avoids holding its model whole."""

from __future__ import annotations

from cfgx.frameworks import colossalai
from cfgx.translator.pytorch.module import WrittenModule
from cfgx.translator.starting_weights import starting_weights


def choose_lazy_building(module: WrittenModule, *, splits: bool) -> None:
    """`splits`: no rank keeps all the weights.

    ColossalAI's lazy `from_pretrained` skips, without a word, the weights whose names it does not find.
    """
    is_new = starting_weights(module.output.reading) is None
    module.choose(
        builds_lazily=splits and is_new and colossalai.BUILDS_LAZILY.holds_in(module.output.release)
    )
