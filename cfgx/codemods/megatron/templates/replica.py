"""What the two targets' wrappers have in common."""

import contextlib

import torch


class Replica(torch.nn.Module):
    """One data-parallel copy of `module`. Every backward pass averages the gradients over the ranks."""

    def __init__(self, module, find_unused_parameters=False):
        super().__init__()
        self.module, self.find_unused_parameters = module, find_unused_parameters
        self.run, self.clip_norm = module.__call__, 0.0

    def forward(self, *args, **kwargs):
        return self.run(*args, **kwargs)

    def no_sync(self):
        return contextlib.nullcontext()

    def step(self):
        """Returns whether the weights were updated, the gradient norm if it clips, and None."""
        norm = None
        if self.clip_norm > 0:  # holds while every rank has whole gradients, so not under ZeRO
            norm = torch.nn.utils.clip_grad_norm_(self.module.parameters(), self.clip_norm).item()
        self.update()
        return True, norm, None
