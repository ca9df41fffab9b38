"""The samples of a hop. They are the same for any job and layout, and all have equally many labels."""

from __future__ import annotations

from typing import Any

import torch
from torch.nn import functional

from .. import trainee
from ..own_samples import own_batch
from ..protocol import IGNORED

_COUNT = 4096


class Samples(torch.utils.data.Dataset):
    """Under Transformers' names."""

    def __len__(self) -> int:
        return _COUNT

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {name: rows[0] for name, rows in trainee.current().batch([index]).items()}


class MegatronSamples(Samples):
    """As a GPTDataset gives them."""

    def __getitem__(self, index: int) -> dict[str, Any]:
        batch = own_batch([index], ragged=False, masked=False, has_order=False)
        tokens = batch["input_ids"][0]
        labels = functional.pad(batch["labels"][0, 1:], (0, 1), value=IGNORED)
        return {
            "tokens": tokens,
            "labels": labels.clamp(min=0),
            "loss_mask": (labels != IGNORED).float(),
            "position_ids": torch.arange(len(tokens)),
            "attention_mask": torch.ones(1, len(tokens), len(tokens)).triu(1).bool(),
        }


REPLACED = {
    "build_datasets": lambda *_: (Samples(), None),
    "datasets": lambda *_, **__: (MegatronSamples(), None, None),
    "check_data": lambda args: None,
    "check_inputs": lambda *_: None,
    "TRAIN_STEPS": _COUNT,
    "STEPS_PER_EPOCH": _COUNT,
}
"""Of a written train.py's names: its data, and the inputs that follow from it."""
