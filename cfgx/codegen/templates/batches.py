"""A batch that grows, and the loss over a step's micro-batches."""

from typing import Literal

import torch
import torch.distributed as dist

from cfgx.codegen.marks import inline

from .constants import BATCH_RAMP


class When:
    loss_mean: Literal["token", "rank-token"]
    weighs_labels: bool


def global_batch(step):
    """The samples in the optimizer step that follows `step` finished ones."""
    return next(size for first, size in reversed(BATCH_RAMP) if step >= first)


def full_batches(step):
    """The samples that `step` optimizer steps consume, counted in batches of the final size."""
    ends = [first for first, _ in BATCH_RAMP[1:]] + [step]
    spans = zip(BATCH_RAMP, ends, strict=True)
    return sum(size * max(0, min(step, end) - first) for (first, size), end in spans) / BATCH_RAMP[-1][1]


def next_tokens(batch):
    """The token that each position predicts, or -100 where it is not scored."""
    if "shift_labels" in batch:
        return batch["shift_labels"]
    return torch.nn.functional.pad(batch["labels"][:, 1:], (0, 1), value=-100)


def label_weights(batches, device):
    if When.loss_mean == "token":
        """Factors that turn the mean over micro-batches and ranks into the mean over all of a step's labels."""  # noqa: E501
    else:
        """Factors that turn the mean over this rank's micro-batches into the mean over their labels."""
    counts = torch.stack([(next_tokens(batch) != -100).sum() for batch in batches]).to(device)
    if When.loss_mean == "token":
        total = counts.sum()
        dist.all_reduce(total)
        return (counts * len(batches) * dist.get_world_size() / total).tolist()
    else:
        return (counts * len(batches) / counts.sum()).tolist()


@inline
def next_weight(weights):
    return next(weights)


@inline
def weighted(loss, weights):
    return loss * next_weight(weights) if When.weighs_labels else loss


def token_loss(logits, targets):
    return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), targets.flatten())
