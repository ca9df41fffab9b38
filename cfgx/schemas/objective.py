"""The Plan's description of the loss, and of which weights it trains."""

from typing import Literal

from cfgx.schemas.section import Count, Section, key_field

LossKind = Literal["next-token", "masked-lm", "preference", "reward", "reinforcement", "other"]


class Objective(Section):
    """A key is None where the job leaves it to code that cfgx does not read."""

    kind: LossKind | None = key_field(
        "What the loss measures: `next-token`, `masked-lm`, `preference` (DPO, KTO, ORPO), `reward` (a "
        "reward model), `reinforcement` (PPO, GRPO) or `other`."
    )
    sentence_order: bool | None = key_field(
        "Whether a masked-LM loss has a second term, from a head that predicts whether two segments were "
        "swapped."
    )
    trained: Literal["all", "adapters", "some"] | None = key_field(
        "Which weights are updated: `all`, only `adapters` such as LoRA's, or `some` with the rest frozen."
    )
    lora_rank: Count | None = key_field("The LoRA rank.")
    lora_targets: tuple[str, ...] | None = key_field(
        "The names of the modules that get LoRA matrices, sorted. `all-linear` stands for every linear layer "
        "but the output layer."
    )
    base_bits: Count | None = key_field(
        "The number of bits to which the frozen base weights are quantized.", unit="bits"
    )
