"""The Plan's description of the loss, and of which weights it trains."""

from typing import Literal

from cfgx.schemas.section import Section, key_field

LossKind = Literal["next-token", "masked-lm", "preference", "reward", "reinforcement", "other"]


class Objective(Section):
    """A key is None where the job leaves it to code that cfgx does not read."""

    kind: LossKind | None = key_field(
        "What the loss measures: `next-token`, `masked-lm`, `preference` (DPO, KTO, ORPO), `reward` (a "
        "reward model), `reinforcement` (PPO, GRPO) or `other`."
    )
    sentence_order: bool | None = key_field(
        "A masked-LM loss has a second term, from a head that tells whether two segments were swapped."
    )
    trained: Literal["all", "adapters", "some"] | None = key_field(
        "Which weights are updated: `all`, only `adapters` such as LoRA's, or `some` with the rest frozen."
    )
