"""The legacy engine's checkpoint: a file for each part of the state. Its own has no master weights."""

from pathlib import Path

import torch
import torch.distributed as dist


class When:
    sharded: bool
    may_overflow: bool
    ramped: bool
    has_own_layers: bool
    legacy: bool


if When.legacy:
    from colossalai.legacy.context import ParallelMode
    from colossalai.legacy.context.random import get_states, set_seed_states
    from colossalai.legacy.core import global_context as gpc
else:
    from colossalai.context import ParallelMode
    from colossalai.context.random import get_states, set_seed_states
    from colossalai.core import global_context as gpc


def wrappers(optimizer):
    """The engine's optimizer, and each one inside it."""
    while optimizer is not None:
        yield optimizer
        optimizer = vars(optimizer).get("optim", vars(optimizer).get("_optimizer"))


def wrapper_with(optimizer, name):
    return next((each for each in wrappers(optimizer) if hasattr(each, name)), None)


def own_tensors(state):
    """This rank's weights, master weights and buffers."""
    if When.sharded:
        if zero := wrapper_with(state.optimizer, "master_params"):
            masters = [master.payload for master in zero.master_params.values()]
            return [each.data for each in (*masters, *state.model.buffers())]
    updated = [p for group in state.optimizer.param_groups for p in group["params"]]
    return [
        each.data for each in dict.fromkeys([*state.model.parameters(), *updated, *state.model.buffers()])
    ]


def state_file(folder):
    if When.sharded:
        return Path(folder) / f"rank-{dist.get_rank()}.pt"
    else:
        """The data ranks hold the same, so they share the file of the first."""
        return Path(folder) / f"rank-{gpc.get_ranks_in_group(ParallelMode.DATA)[0]}.pt"


def save_state(state, folder):
    """Every rank calls it."""
    if not When.sharded:
        if state.data_rank != 0:
            return
    *_, inner = wrappers(state.optimizer)
    saved = {
        "tensors": own_tensors(state),
        "optimizer": [inner.state.get(p, {}) for group in inner.param_groups for p in group["params"]],
        "scheduler": state.scheduler.state_dict(),
    }
    if When.may_overflow:
        if amp := wrapper_with(state.optimizer, "grad_scaler"):
            fields = vars(amp.grad_scaler)  # its own state_dict leaves out the two counters
            changing = ("_scale", "_growth_step", "_hysteresis_step")
            saved["scaler"] = {name: fields[name] for name in changing if name in fields}
    if When.ramped:
        saved["steps"] = state.steps
    if When.has_own_layers:
        saved["random"] = get_states()[ParallelMode.TENSOR]
    torch.save(saved, state_file(folder))


def load_state(state, folder):
    """Every rank calls it, on the layout that saved."""
    saved = torch.load(state_file(folder), map_location="cpu", weights_only=True)
    for live, stored in zip(own_tensors(state), saved["tensors"], strict=True):
        live.copy_(stored)
    *_, inner = wrappers(state.optimizer)
    updated = [p for group in inner.param_groups for p in group["params"]]
    if When.sharded:
        zero = wrapper_with(state.optimizer, "master_params")
        if zero:
            zero._copy_master_model_to_model_fp16()
    for p, moments in zip(updated, saved["optimizer"], strict=True):
        if When.sharded:
            device = zero.master_params[p].device if zero else p.device
        else:
            device = p.device
        inner.state[p] = {name: each if name == "step" else each.to(device) for name, each in moments.items()}
    state.scheduler.load_state_dict(saved["scheduler"])
    for group, rate in zip(inner.param_groups, state.scheduler.get_last_lr(), strict=True):
        group["lr"] = rate
    if When.may_overflow:
        if amp := wrapper_with(state.optimizer, "grad_scaler"):
            saved["scaler"]["_scale"] = saved["scaler"]["_scale"].to(amp.grad_scaler.scale.device)
            vars(amp.grad_scaler).update(saved["scaler"])
    if When.ramped:
        state.steps = saved["steps"]
    if When.has_own_layers:
        set_seed_states(ParallelMode.TENSOR, saved["random"])
