"""The optimizer and the scheduler of every setup module."""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from colossalai.nn import lr_scheduler
from colossalai.nn.optimizer import HybridAdam
from deepspeed.ops.adam import DeepSpeedCPUAdam
from torch.optim.lr_scheduler import LambdaLR

from cfgx.codegen.marks import comments, inline

from .batches import full_batches
from .constants import LEARNING_RATE, NO_DECAY
from .curve import learning_rate


class When:
    optimizer: Literal["AdamW", "Adam", "SGD", "Adagrad", "HybridAdam", "DeepSpeedCPUAdam", "missing"]
    groups: Literal["none", "vectors", "names", "missing"]
    shapes: Literal["whole", "ds_shape", "attached"]
    has_schedule: bool
    built_in: Literal[
        "none",
        "CosineAnnealingLR",
        "CosineAnnealingWarmupLR",
        "ExponentialLR",
        "FlatAnnealingWarmupLR",
        "LinearWarmupLR",
        "MultiStepWarmupLR",
        "PolynomialWarmupLR",
        "StepLR",
    ]
    ramped: bool
    in_config: bool
    """The constants and the curve are in a gpc.config."""
    legacy: bool


class Hole:
    hyperparameters: dict[str, Any]
    scheduler_arguments: dict[str, Any]
    why_no_groups: Sequence[str]
    why_no_optimizer: Sequence[str]
    why_no_scheduler: Sequence[str]


if When.legacy:
    from colossalai.legacy.core import global_context as gpc
else:
    from colossalai.core import global_context as gpc


def parameter_groups(model):
    if When.groups == "missing":
        comments(Hole.why_no_groups)
        raise NotImplementedError("return the parameter groups")
    else:
        if When.groups == "vectors":
            """Biases and norms are not decayed."""
            decayed = [p for p in model.parameters() if dimensions(p) > 1]
            spared = [p for p in model.parameters() if dimensions(p) <= 1]
        else:
            """NO_DECAY says what is not decayed."""
            if When.in_config:
                config = gpc.config
            named = list(model.named_parameters())
            decayed = [p for name, p in named if not any(part in name for part in no_decay(config))]
            spared = [p for name, p in named if any(part in name for part in no_decay(config))]
        return [{"params": decayed}, {"params": spared, "weight_decay": 0.0}]


@inline
def dimensions(p):
    # A sharded parameter is flat, so its own shape does not tell a matrix from a bias.
    if When.shapes == "ds_shape":
        return len(getattr(p, "ds_shape", p.shape))
    if When.shapes == "attached":
        return getattr(p, "whole", p).ndim
    return p.ndim


@inline
def no_decay(config):
    return config.NO_DECAY if When.in_config else NO_DECAY


@inline
def parameters(model):
    return model.parameters() if When.groups == "none" else parameter_groups(model)


def build_optimizer(model):
    if When.optimizer == "missing":
        comments(Hole.why_no_optimizer)
        raise NotImplementedError("return the source's optimizer")
    else:
        if When.in_config:
            config = gpc.config  # noqa: F841
        return optimizer_class()(
            parameters(model),
            **Hole.hyperparameters,
        )


@inline
def optimizer_class():
    if When.optimizer == "HybridAdam":
        return HybridAdam
    if When.optimizer == "DeepSpeedCPUAdam":
        return DeepSpeedCPUAdam
    if When.optimizer == "SGD":
        return torch.optim.SGD
    if When.optimizer == "Adagrad":
        return torch.optim.Adagrad
    return torch.optim.Adam if When.optimizer == "Adam" else torch.optim.AdamW


def build_scheduler(optimizer):
    if not When.has_schedule:
        comments(Hole.why_no_scheduler)
        raise NotImplementedError("return a scheduler to step once for each optimizer step")
    elif When.built_in != "none":
        return scheduler_class()(
            optimizer,
            **Hole.scheduler_arguments,
        )
    elif not When.in_config:
        return LambdaLR(optimizer, rate_factor())
    else:
        config = gpc.config
        if When.ramped:
            return LambdaLR(
                optimizer, lambda step: config.learning_rate(config.full_batches(step)) / config.LEARNING_RATE
            )
        else:
            return LambdaLR(optimizer, lambda step: config.learning_rate(step) / config.LEARNING_RATE)


@inline
def scheduler_class():
    if When.built_in == "CosineAnnealingLR":
        return lr_scheduler.CosineAnnealingLR
    if When.built_in == "CosineAnnealingWarmupLR":
        return lr_scheduler.CosineAnnealingWarmupLR
    if When.built_in == "ExponentialLR":
        return lr_scheduler.ExponentialLR
    if When.built_in == "FlatAnnealingWarmupLR":
        return lr_scheduler.FlatAnnealingWarmupLR
    if When.built_in == "LinearWarmupLR":
        return lr_scheduler.LinearWarmupLR
    if When.built_in == "MultiStepWarmupLR":
        return lr_scheduler.MultiStepWarmupLR
    if When.built_in == "PolynomialWarmupLR":
        return lr_scheduler.PolynomialWarmupLR
    return lr_scheduler.StepLR


@inline
def rate_factor():
    if When.ramped:
        return lambda step: learning_rate(full_batches(step)) / LEARNING_RATE
    return lambda step: learning_rate(step) / LEARNING_RATE
