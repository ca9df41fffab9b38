"""A small real data set in the place of the job's own, and Megatron's builder cut down to its size."""

from __future__ import annotations

import copy
import json
import os
import random
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy
import torch
from megatron.core.datasets import gpt_dataset
from megatron.core.datasets.blended_megatron_dataset_builder import BlendedMegatronDatasetBuilder
from megatron.core.datasets.indexed_dataset import IndexedDatasetBuilder

from ..shrinking import SEQUENCE, TOKENS

DOCUMENTS = 1000
_PLANNED = (256, 64, 64)  # samples for training, validation and testing


class Tokenizer:
    """What Megatron's data sets ask of a tokenizer. The job's own needs the cluster's files."""

    vocab_size = TOKENS
    eod = eos = TOKENS - 1

    @property
    def unique_identifiers(self) -> dict[str, str]:
        return {"class": "small"}


def placed(places: Mapping[str, Sequence[str]], folder: Path) -> list[str]:
    """The job's flags for the places of data, with its weights, and a small data set for each path."""
    words = []
    for flag, values in places.items():
        if flag.endswith("args-path"):
            words += [flag, _blend_file(folder, per_split=flag.startswith("--per-split"))]
        elif flag.endswith("data-path"):
            words += [flag, *_blend(values, folder)]
        elif flag == "--split":
            words += [flag, values[0]]
        elif flag == "--data-cache-path":
            words += [flag, str(folder / "cache")]
        else:
            (folder / "tokenizer").touch()
            words += [flag, str(folder / "tokenizer")]
    return words


def _blend(words: Sequence[str], folder: Path) -> list[str]:
    is_weighted = len(words) % 2 == 0 and all(map(_is_number, words[::2]))
    if not is_weighted:
        return [_data_set(number, folder) for number in range(len(words))]
    return [word for n, weight in enumerate(words[::2]) for word in (weight, _data_set(n, folder))]


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _blend_file(folder: Path, *, per_split: bool) -> str:
    blend = _blend(["0.7", "first", "0.3", "second"], folder)
    text = json.dumps(dict.fromkeys(("train", "valid", "test"), blend)) if per_split else " ".join(blend)
    partial = folder / f"blend.{os.getpid()}"
    partial.write_text(text)
    return str(partial.replace(folder / "blend"))


def _data_set(number: int, folder: Path) -> str:
    """Every rank may be making the same files, so each is put in place whole, and the index last."""
    prefix = folder / f"part-{number}"
    if not os.path.exists(f"{prefix}.idx"):
        generator, partial = random.Random(number), f"{prefix}.{os.getpid()}"
        builder = IndexedDatasetBuilder(f"{partial}.bin", numpy.uint16)
        for _ in range(DOCUMENTS):
            text = generator.choices(range(Tokenizer.eod), k=generator.randint(2, SEQUENCE + 6))
            builder.add_document(torch.tensor([*text, Tokenizer.eod]), [len(text) + 1])
        builder.finalize(f"{partial}.idx")
        for kind in ("bin", "idx"):
            os.replace(f"{partial}.{kind}", f"{prefix}.{kind}")
    return str(prefix)


def shrink_builder(asked: dict[str, Any], cache: Path) -> None:
    """From now on the builder makes few, short samples. What the job asks of it goes into `asked`."""
    create = BlendedMegatronDatasetBuilder.__init__

    def create_small(self: Any, cls: Any, sizes: Any, is_built_on_rank: Any, config: Any) -> None:
        asked.update(_asked(sizes[0], config) | asked)
        small = copy.copy(config)
        small.sequence_length, small.tokenizer, small.path_to_cache = SEQUENCE, Tokenizer(), str(cache)
        small.fast_cache_load, small.sequences_per_dataset = False, None
        if config.blend:  # a share of less than one document is none
            spans = [span or (0, 0) for span in config.split_matrix]
            small.split = ",".join(str(round(b * DOCUMENTS) - round(a * DOCUMENTS)) for a, b in spans)
        planned = [size and few for size, few in zip(sizes, _PLANNED, strict=True)]
        create(self, cls, planned, is_built_on_rank, small)

    BlendedMegatronDatasetBuilder.__init__ = create_small
    mock = gpt_dataset.MockGPTLowLevelDataset
    mock.size, mock.max_sequence_length = 3 * DOCUMENTS, 4 * SEQUENCE


def _asked(samples: int | None, config: Any) -> dict[str, Any]:
    """By Plan key. Some of these could differ at full size and not show on few documents."""
    blend = config.blend or (config.blend_per_split or [None])[0]
    asked = {
        "data.kind": "indexed" if blend else "mock",
        "data.seed": config.random_seed,
        "data.samples": samples,
        "model.sequence": config.sequence_length,
    }
    if blend:
        paths, weights = blend
        shares = [round(weight / sum(weights), 9) for weight in weights or ()]
        asked["data.blend"] = shares if shares and len(paths) > 1 else f"{len(paths)} by size"
        asked["data.split"] = round(config.split_matrix[0][1], 9) if config.blend else 1.0
    return asked
