"""ColossalAI leaves a layer alone in a step that did not use it. ZeRO would decay it, and apply momentum."""

import inspect
from collections import Counter

import torch
import torch.distributed as dist

from .ranks import get_current_device


def on_any_rank(flags):
    flags = torch.tensor(flags, dtype=torch.int32, device=get_current_device())
    dist.all_reduce(flags, dist.ReduceOp.MAX)
    return flags.tolist()


class UnusedLayers:
    """At ZeRO stages 1 and 2, keeps each weight and its optimizer state as they are in steps that skip it.

    The optimizer sees one flat tensor. A weight that has missed a step is copied out of it, updated by
    itself with its own step count if it has a gradient, and copied back.
    """

    def __init__(self, engine):
        zero = engine.optimizer
        self.weights = [weight for group in zero.bit16_groups for weight in group]
        self.missed, self.used, self.pieces, self.unused = Counter(), set(), [], set()
        for index, weight in enumerate(self.weights):
            weight.register_post_accumulate_grad_hook(lambda _, index=index: self.used.add(index))
        self.zero_step, zero.step = zero.step, self.step
        self.zero = zero
        zero.optimizer.register_step_pre_hook(self.copy_out)
        zero.optimizer.register_step_post_hook(self.copy_back)

    def step(self):
        used = on_any_rank([index in self.used for index in range(len(self.weights))])
        self.unused = {index for index, is_used in enumerate(used) if not is_used}
        self.used.clear()
        self.zero_step()
        if not self.zero.overflow:
            self.missed.update(self.unused)

    @torch.no_grad()
    def copy_out(self, optimizer, *_):
        (group,) = optimizer.param_groups  # ZeRO steps one group at a time
        (flat,) = group["params"]
        for index in sorted({*self.unused, *self.missed}):
            mapping = self.weights[index]._hp_mapping  # None if other ranks hold all of it
            if mapping is None or mapping.hp_fragment._base is not flat:
                continue
            place = mapping.hp_fragment_address
            span = slice(place.start, place.start + place.numel)
            piece = flat[span].clone()
            state = {
                key: value - self.missed[index] if key == "step" else part_of(value, flat, span)
                for key, value in optimizer.state[flat].items()
            }
            if index not in self.unused:
                piece.grad, optimizer.state[piece], group["params"] = flat.grad[span], state, [piece]
                inspect.unwrap(type(optimizer).step)(optimizer)  # without the hooks, which would recurse
                group["params"] = [flat]
                del optimizer.state[piece]
            self.pieces.append((flat, span, piece, state))

    @torch.no_grad()
    def copy_back(self, optimizer, *_):
        while self.pieces:
            flat, span, piece, state = self.pieces.pop()
            flat[span] = piece
            for key, value in optimizer.state[flat].items():
                if torch.is_tensor(value) and value.shape == flat.shape:
                    value[span] = state.get(key, 0)


def part_of(value, flat, span):
    if not torch.is_tensor(value):
        return value
    return (value[span] if value.shape == flat.shape else value).clone()
