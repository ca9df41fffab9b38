"""The Plan's description of the data: where the samples come from, their order, and their masks."""

from typing import Annotated, Literal

from pydantic import Field

from cfgx.schemas.section import Amount, Count, Section, key_field

TokenizerOption = tuple[str, bool | int | str | tuple[str, ...]]


class Data(Section):
    """A key is None where the job states no data. A path is text, and may hold a `${NAME}`."""

    kind: Literal["indexed", "mock", "own"] | None = key_field(
        "Where the samples come from: Megatron's `indexed` .bin and .idx files, its `mock` generator, or "
        "the job's `own` code."
    )
    blend: tuple[str, ...] | None = key_field(
        "The path prefixes of the training data, each after its weight. Without weights, each dataset is "
        "weighted by its size."
    )
    valid_blend: tuple[str, ...] | None = key_field(
        "The path prefixes of the validation data, if it is not split from the training data.",
        weight="reporting",
    )
    test_blend: tuple[str, ...] | None = key_field("The path prefixes of the test data.", weight="reporting")
    blend_file: str | None = key_field(
        "A file that holds the data blend: weights and paths if there is a split, and otherwise JSON with a "
        "blend each for training, validation and testing."
    )
    split: tuple[Amount, Amount, Amount] | None = key_field(
        "The proportions in which each file's documents go to training, validation and testing."
    )
    seed: int | None = key_field("The seed for shuffling documents and samples.")
    samples: Annotated[int, Field(ge=0)] | None = key_field(
        "The number of samples for which the shuffle is built, if the job states it. Otherwise it is the "
        "number that the run uses.",
        unit="samples",
    )
    surplus: Amount | None = key_field(
        "The surplus of samples that is built from each dataset of a weighted blend, beyond its share.",
        unit="fraction",
    )
    order: Literal["sequential", "reshuffled", "sharded"] | None = key_field(
        "How the loader draws the planned samples: `sequential`, `reshuffled` for each pass, or `sharded`, "
        "where each data-parallel rank reshuffles a part of its own."
    )
    order_cut: tuple[Count, Count] | None = key_field(
        "The micro-batch and the number of data-parallel ranks for which a loader reshuffles.",
        weight="layout",
    )
    tokenizer: str | None = key_field("The kind of tokenizer, by Megatron's name for it.")
    tokenizer_model: str | None = key_field("The tokenizer's file, folder or name.")
    vocab_file: str | None = key_field("The tokenizer's vocabulary.")
    merge_file: str | None = key_field("The merges of a byte-pair tokenizer.")
    tokenizer_options: tuple[TokenizerOption, ...] | None = key_field(
        "Pairs of a name and a value that the tokenizer is built with, such as its size and special tokens."
    )
    mask_eod_loss: bool | None = key_field(
        "Whether the token after an end-of-document token is masked out of the loss."
    )
    reset_positions: bool | None = key_field(
        "Whether position ids restart from 0 after each end-of-document token."
    )
    reset_attention: bool | None = key_field(
        "Whether attention to earlier documents in the same sample is masked."
    )
    cache: str | None = key_field("The directory that caches the shuffled indices.", weight="reporting")
