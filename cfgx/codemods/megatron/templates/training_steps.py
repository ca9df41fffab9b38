"""The optimizer and the micro-batch loop of a data-parallel job."""

import dataclasses

import torch
import torch.distributed as dist


@dataclasses.dataclass
class OptimizerSettings:
    optimizer: str = "adam"
    lr: float = None
    min_lr: float = None
    weight_decay: float = 0.01
    decoupled_weight_decay: bool = True
    adam_beta1: float = 0.9
    adam_beta2: float = 0.999
    adam_eps: float = 1e-8
    sgd_momentum: float = 0.9
    clip_grad: float = 1.0


def build_optimizer(config, model_chunks):
    """Biases and vectors get a group of their own, which the scheduler spares from weight decay."""
    (model,) = model_chunks
    members = {1.0: [], 0.0: []}
    for name, parameter in model.named_parameters():
        if parameter.requires_grad:
            members[0.0 if parameter.ndim == 1 or name.endswith(".bias") else 1.0].append(parameter)
    rates = {"max_lr": config.lr, "min_lr": config.min_lr}
    groups = [{"params": found, "wd_mult": share, **rates} for share, found in members.items() if found]
    if config.optimizer == "sgd":
        build, options = torch.optim.SGD, {"momentum": config.sgd_momentum}
    elif config.optimizer == "adam":
        build = torch.optim.AdamW if config.decoupled_weight_decay else torch.optim.Adam
        options = {"betas": (config.adam_beta1, config.adam_beta2), "eps": config.adam_eps}
    else:
        raise NotImplementedError(f"there is no {config.optimizer} optimizer here")
    optimizer = build(groups, lr=config.lr, weight_decay=config.weight_decay, **options)
    model.attach(optimizer, config.clip_grad)
    return optimizer


def forward_backward(
    *, forward_step_func, data_iterator, model, num_microbatches, forward_only=False, **_shapes
):
    """Accumulate the gradient of the mean loss. Returns what the loss function reported each time."""
    (model,) = model if isinstance(model, list) else [model]
    (batches,) = data_iterator if isinstance(data_iterator, list) else [data_iterator]
    reports = []
    for _ in range(num_microbatches):
        output, loss_func = forward_step_func(batches, model)
        loss, *tokens, report = loss_func(output)
        if tokens:
            loss = loss / tokens[0].clamp(min=1)
        if not forward_only:
            model.backward(loss / num_microbatches)
        reports.append(report)
    return reports


def print_on_first_rank(message):
    if not dist.is_initialized() or dist.get_rank() == 0:
        print(message, flush=True)
