"""What every dialect shares about data: Megatron's names for its places, and what its values mean."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cfgx.base.values import Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.syntax.shell import Word
from cfgx.translator.reading import Setting

DATA_INPUT = "load_data()"
"""The function of a written job that raises until it is given the source's own data."""
DEFAULT_SURPLUS = 0.005
GPT2_TOKENIZER = "GPT2BPETokenizer"
TOKENIZER_PACKAGES = {
    GPT2_TOKENIZER: "transformers",
    "BertWordPieceCase": "transformers",
    "BertWordPieceLowerCase": "transformers",
    "HuggingFaceTokenizer": "transformers",
    "SFTTokenizer": "transformers",
    "Llama2Tokenizer": "sentencepiece",
    "SentencePieceTokenizer": "sentencepiece",
    "GPTSentencePieceTokenizer": "sentencepiece",
    "TikTokenizer": "tiktoken",
}
"""What megatron-core needs to build each type, and does not install."""
MASKS: dict[PlanKey, str] = {
    "data.mask_eod_loss": "--eod-mask-loss",
    "data.reset_positions": "--reset-position-ids",
    "data.reset_attention": "--reset-attention-mask",
}
BLENDS: tuple[PlanKey, ...] = ("data.blend", "data.valid_blend", "data.test_blend")
TOKENIZER_FILES: dict[PlanKey, str] = {
    "data.tokenizer_model": "--tokenizer-model",
    "data.vocab_file": "--vocab-file",
    "data.merge_file": "--merge-file",
}
PLACES: dict[str, PlanKey] = {
    "--data-path": "data.blend",
    "--train-data-path": "data.blend",
    "--valid-data-path": "data.valid_blend",
    "--test-data-path": "data.test_blend",
    "--data-args-path": "data.blend_file",
    "--per-split-data-args-path": "data.blend_file",
    "--split": "data.split",
    "--data-cache-path": "data.cache",
    **{flag: key for key, flag in TOKENIZER_FILES.items()},
}
"""The flags that Megatron and a written train.py both take."""


def is_megatron_data(plan: Plan) -> bool:
    """Whether megatron-core's GPT data sets make the samples."""
    return plan.data.kind in ("indexed", "mock")


def orders_by_itself(setting: Setting) -> bool:
    """Whether it has the Trainer draw its samples in another way than by a shuffle."""
    name = setting.schema_key.lstrip("-")
    return name in ("group_by_length", "train_sampling_strategy") and setting.value not in (False, "random")


def constant_of(flag: str) -> str:
    """The name under which written code holds what a flag says."""
    return flag[2:].upper().replace("-", "_")


def place_flags(keys: Sequence[PlanKey]) -> dict[PlanKey, str]:
    """The flag for each of the places among `keys`, which are those that a job has."""
    per_split = ("--train-data-path", "--per-split-data-args-path")
    left_out = per_split if "data.split" in keys else ("--data-path", "--data-args-path")
    in_the_file = BLENDS if "data.blend_file" in keys else ()
    return {
        key: flag
        for flag, key in PLACES.items()
        if key in keys and key not in in_the_file and flag not in left_out
    }


def place_value(key: PlanKey, words: Sequence[Word], condition: Unknown | None = None) -> object:
    """The Plan's value for the words after one of `PLACES`. None where they are empty."""
    unknown = first_unknown([condition, *(word.condition for word in words)])
    if unknown is not None:
        return unknown
    if key == "data.split" and words:
        text = words[0].value
        return text if isinstance(text, Unknown) else _shares(text, words[0])
    texts = tuple(word.shown for word in words)
    return (texts if key in BLENDS else "".join(texts)) or None


def _shares(text: str, word: Word) -> tuple[float, ...] | Unknown:
    try:
        shares = [float(number) for number in re.findall(r"[.0-9]+", text)]
    except ValueError:
        shares = []
    if not any(shares) or len(shares) > 3:
        return Unknown(
            f"{text!r:.40} is not a valid split into training, validation and testing", word.position
        )
    return (*shares, 0.0, 0.0)[:3]


def place_texts(key: PlanKey, value: object) -> list[str]:
    """The words after the flag, for a value of the Plan."""
    items = value if isinstance(value, tuple) else (value,)
    if key == "data.split":
        from decimal import Decimal

        # Megatron's parser knows no exponent.
        return [",".join(format(Decimal(repr(share)).normalize(), "f") for share in items)]
    return list(map(str, items))


def weights_and_paths(blend: Sequence[str]) -> tuple[list[float] | None, list[str]]:
    """A blend's words, as Megatron divides them. The weights add up to 1."""
    try:
        weights = [float(word) for word in blend[::2]]
    except ValueError:
        weights = []
    if len(blend) % 2 or not sum(weights):
        return None, list(blend)
    return [weight / sum(weights) for weight in weights], list(blend[1::2])


def needs_end_token(plan: Plan) -> bool:
    """Whether the samples depend on the token that ends a document."""
    return plan.data.kind == "mock" or any(map(plan.get, MASKS))
