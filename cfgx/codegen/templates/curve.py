"""The learning rate as a function of the step."""

import math
from typing import Literal

from cfgx.codegen.marks import inline

from .constants import (
    DECAY_END,
    DECAY_FACTOR,
    DECAY_GAIN,
    DECAY_PERIOD,
    DECAY_POWER,
    DECAY_START,
    FIRST_LR,
    LEARNING_RATE,
    LOWEST_LR,
    MILESTONES,
    MIN_LR,
    START_LR,
    STEPS_PER_EPOCH,
    WARMUP_END,
    WARMUP_START,
)


class When:
    warmup: Literal["none", "linear", "log", "cosine"]
    decay: Literal[
        "constant",
        "linear",
        "cosine",
        "polynomial",
        "halving",
        "sqrt",
        "inverse-sqrt",
        "milestones",
        "staircase",
    ]
    runs_on: bool
    by_epoch: bool
    has_first_lr: bool
    has_start_lr: bool
    has_warmup_start: bool
    has_decay_start: bool
    has_lowest_lr: bool
    has_gain: bool


def learning_rate(step):
    """The rate once `step` optimizer steps are done."""
    if When.by_epoch:
        step //= STEPS_PER_EPOCH
    if When.warmup != "none":
        if When.has_first_lr:
            if step < WARMUP_START:
                return FIRST_LR
        if step < WARMUP_END:
            if When.has_warmup_start:
                share = warmup_share(step - WARMUP_START, WARMUP_END - WARMUP_START)
                return warming(share)
            else:
                return warming(warmup_share(step, WARMUP_END))
    if When.decay == "constant":
        return floored(LEARNING_RATE)
    elif When.decay == "milestones":
        return floored(LEARNING_RATE * DECAY_FACTOR ** sum(step >= milestone for milestone in MILESTONES))
    else:
        if When.has_decay_start:
            if step < DECAY_START:
                return floored(LEARNING_RATE)
        if When.decay == "staircase":
            return floored(LEARNING_RATE * DECAY_FACTOR ** (since_decay_start(step) // DECAY_PERIOD))
        elif When.decay == "inverse-sqrt":
            if not When.runs_on:
                if step > DECAY_END:
                    return floored(MIN_LR)
            return floored(max(MIN_LR, LEARNING_RATE * math.sqrt(decay_start() / step)))
        else:
            if not When.runs_on:
                if step >= DECAY_END:
                    return floored(MIN_LR)
            progress = since_decay_start(step) / since_decay_start(DECAY_END)
            return floored(MIN_LR + decay_height() * remaining(progress))


@inline
def warmup_share(done, length):
    if When.warmup == "log":
        return math.log(done + 1) / math.log(max(2, length))
    if When.warmup == "cosine":
        return (1 - math.cos(math.pi * done / length)) / 2
    return done / length


@inline
def warming(share):
    return START_LR + (LEARNING_RATE - START_LR) * share if When.has_start_lr else LEARNING_RATE * share


@inline
def floored(rate):
    return max(LOWEST_LR, rate) if When.has_lowest_lr else rate


@inline
def decay_start():
    if When.has_decay_start:
        return DECAY_START
    return 0 if When.warmup == "none" else WARMUP_END


@inline
def since_decay_start(step):
    return step - decay_start() if When.has_decay_start or When.warmup != "none" else step


@inline
def decay_height():
    return (LEARNING_RATE - MIN_LR) * DECAY_GAIN if When.has_gain else LEARNING_RATE - MIN_LR


@inline
def remaining(progress):
    if When.decay == "cosine":
        return (1 + math.cos(math.pi * progress)) / 2
    if When.decay == "polynomial":
        return max(0, 1 - progress) ** DECAY_POWER
    if When.decay == "halving":
        return 2 * 0.5**progress - 1
    if When.decay == "sqrt":
        return 1 - math.sqrt(progress)
    return 1 - progress
