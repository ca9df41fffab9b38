"""Trains a Hugging Face model of the Megatron job's shape. Start it with launch.sh."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import train_setup
from transformers import AutoConfig

from cfgx.codegen.marks import comments

from ..constants import MICRO_BATCH, SEED, SEQ_LENGTH, TRAIN_STEPS, VOCAB_SIZE


class When:
    knows_model: bool
    has_model_inputs: bool
    masks_tokens: bool
    orders_sentences: bool


class Hole:
    model_inputs: dict[str, Any]
    model_todo: Sequence[str]
    data_todo: Sequence[str]


def build_model():
    if not When.knows_model:
        comments(Hole.model_todo)
        raise NotImplementedError("build the model here")
    elif When.has_model_inputs:
        shape = json.loads((Path(__file__).parent / "model" / "config.json").read_text())
        shape.update(**Hole.model_inputs)
        return train_setup.build_model(AutoConfig.for_model(**shape))
    else:
        return train_setup.build_model()


def micro_batches(rank, size):
    """The micro-batches of data-parallel rank `rank` of `size`. The labels are not shifted."""
    comments(Hole.data_todo)
    generator = torch.Generator().manual_seed(SEED + rank)
    while True:
        tokens = torch.randint(VOCAB_SIZE, (MICRO_BATCH, SEQ_LENGTH), generator=generator)
        batch = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}
        if When.masks_tokens:
            masked = torch.arange(SEQ_LENGTH) % 7 == 1  # token 0 stands in for [MASK]
            batch.update(input_ids=tokens.masked_fill(masked, 0), labels=tokens.masked_fill(~masked, -100))
        if When.orders_sentences:
            batch["next_sentence_label"] = torch.randint(2, (MICRO_BATCH,), generator=generator)
        yield batch


def main():
    torch.manual_seed(SEED)  # every rank builds the same weights
    state = train_setup.setup(build_model())
    batches = micro_batches(state.data_rank, state.data_size)
    for step in range(1, TRAIN_STEPS + 1):
        loss = train_setup.train_step(state, batches)
        if loss is not None and state.data_rank == 0:
            print(f"step {step}: loss {loss:.4f}", flush=True)


if __name__ == "__main__":
    main()
