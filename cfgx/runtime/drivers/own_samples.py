"""The samples on which a job's own model is trained, with the labels of its objective."""

from __future__ import annotations

import torch

from .shrinking import SEQUENCE, TOKENS
from .tiny import IGNORED, batch

LOGITS_SAMPLES = [0, 1]


def own_batch(indices: list[int], *, ragged: bool, masked: bool, has_order: bool) -> dict[str, torch.Tensor]:
    """Every sample has positions without a label. Unless `ragged`, all have equally many."""
    made = batch(indices, ragged)
    made["input_ids"] %= TOKENS
    tokens, labels = made["input_ids"], made["labels"]
    labels[:] = tokens.where(labels != IGNORED, IGNORED)
    for row, index in enumerate(indices):
        if masked:
            hidden = torch.arange(SEQUENCE) % 4 == index % 4
            labels[row, ~hidden] = IGNORED
            tokens[row, hidden] = TOKENS - 1
        else:
            labels[row, 0] = IGNORED  # nothing predicts it, but the Trainer counts it for some classes
            labels[row, 1 + index % 3 : 3 + index % 3] = IGNORED
    if masked and has_order:
        made["token_type_ids"] = (torch.arange(SEQUENCE) >= SEQUENCE // 2).long().repeat(len(indices), 1)
        made["next_sentence_label"] = torch.tensor([index // 3 % 2 for index in indices])
    return made
