"""A Booster's checkpoint: its own files, and beside them what those lack for an exact resume."""

import json
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

import torch
import torch.distributed as dist
from colossalai.checkpoint_io import HybridParallelCheckpointIO, MoECheckpointIO

from cfgx.codegen.marks import inline

from .colossalai_shared import check_release


class When:
    masters: Literal["none", "replicated", "sharded", "chunked"]
    plugin: Literal[
        "TorchDDPPlugin",
        "LowLevelZeroPlugin",
        "GeminiPlugin",
        "HybridParallelPlugin",
        "MoeHybridParallelPlugin",
    ]
    hybrid: bool
    splits_tensors: bool
    shards_optimizer: bool
    has_stale_chunks: bool
    uses_nvme: bool
    splits_experts_twice: bool
    may_scale: bool
    autocast: Literal["none", "fp16", "bf16"]
    ramped: bool
    may_overflow: bool


def loss_scaler(optimizer):
    """None unless PRECISION is fp16."""
    if When.autocast == "fp16":
        return getattr(optimizer, "scaler", None)
    else:
        parts = vars(optimizer).values()
        return next((part.grad_scaler for part in parts if hasattr(part, "grad_scaler")), None)


def loss_scale(optimizer):
    scaler = loss_scaler(optimizer)
    if When.autocast == "fp16":
        return scaler.get_scale() if scaler else 1.0
    else:
        return scaler.scale.item() if scaler else 1.0


def plugin_optimizer(state):
    """Autocast in fp16 wraps the plugin's optimizer once more, and then the Booster cannot load into it."""
    return state.optimizer.unwrap() if loss_scaler(state.optimizer) else state.optimizer


@inline
def boosted(state):
    return plugin_optimizer(state) if When.autocast == "fp16" else state.optimizer


def numbered_names(model, optimizer):
    """The Booster saves the optimizer's states under numbers. These are their parameters' names."""
    names = {id(p): name for name, p in model.named_parameters()}
    held = [p for group in optimizer.param_groups for p in group["params"]]
    if When.plugin == "LowLevelZeroPlugin":
        return [names[id(p)] for p in held if p.requires_grad]
    else:
        return [names[id(p)] for p in held]


def updated_shares(state):
    """Each parameter that this rank updates, by name, with the tensor that the optimizer updates for it."""
    if When.masters == "chunked":
        optimizer, shares = state.optimizer, {}
        for number, share in optimizer.id_to_fake_params.items():
            chunk, (begin, end) = optimizer.param_to_chunk16[share], optimizer.param_to_range[share]
            shares[state.names[number]] = (chunk.paired_chunk or chunk).payload[begin:end]
        return shares
    elif When.masters == "none" and not When.shards_optimizer:
        return {name: p for name, p in state.model.unwrap().named_parameters() if p.requires_grad}
    else:
        masters = state.optimizer.get_working_to_master_map() or {}
        named = state.model.unwrap().named_parameters()
        return {name: masters.get(id(p), p) for name, p in named if p.requires_grad}


def master_weights(state):
    """This rank's fp32 weights. The Booster saves only their 16-bit copies."""
    dtypes = {name: p.dtype for name, p in state.model.unwrap().named_parameters()}
    return {name: share.data for name, share in updated_shares(state).items() if share.dtype != dtypes[name]}


@inline
def saved_masters(state):
    if When.splits_tensors:
        return {
            "masters": master_weights(state),
            "tensor_rank": dist.get_rank(state.booster.plugin.tp_group),
            "shapes": {name: tuple(p.shape) for name, p in state.model.unwrap().named_parameters()},
        }
    return {"masters": master_weights(state)}


@inline
def owner(state):
    """The rank that saves this rank's master weights."""
    if When.masters == "replicated":
        return dist.get_global_rank(state.booster.plugin.dp_group, 0)
    return dist.get_rank()


@contextmanager
def moments_in_memory(adam):
    """HybridAdam cannot save or load while its moments are on NVMe."""
    check_release("moments_in_memory")
    offloader, adam.offloader = adam.offloader, None
    for p in (p for p, is_away in adam.is_on_nvme.items() if is_away):
        offloader.sync_read(adam.state[p]["exp_avg"])
        offloader.sync_read(adam.state[p]["exp_avg_sq"])
    yield
    adam.offloader = offloader
    updated = {p: moments for p, moments in adam.state.items() if moments}
    room = adam.nvme_offload_fraction * sum(moments["exp_avg"].numel() for moments in updated.values())
    for p, moments in updated.items():
        adam.is_on_nvme[p] = moments["exp_avg"].is_cpu and 0 < moments["exp_avg"].numel() <= room
        if adam.is_on_nvme[p]:
            room -= moments["exp_avg"].numel()
            offloader.sync_write(moments["exp_avg"])
            offloader.sync_write(moments["exp_avg_sq"])


def gather_on_every_rank():
    """The MoE plugin joins ZeRO's shards on one rank only, so joining the tensor ranks' parts fails."""
    check_release("gather_on_every_rank")
    gather = HybridParallelCheckpointIO.gather_from_sharded_optimizer_state

    def gather_in_own_group(moments, p, global_dp_group, moe_dp_group, is_moe_param, **arguments):
        return gather(moments, p, dp_group=moe_dp_group if is_moe_param else global_dp_group, **arguments)

    MoECheckpointIO.gather_from_sharded_optimizer_state = staticmethod(gather_in_own_group)


def save_state(state, folder):
    """Every rank calls it."""
    booster, folder = state.booster, Path(folder)
    if When.splits_experts_twice:
        gather_on_every_rank()
    if When.has_stale_chunks:
        # On the host, Gemini updates the 16-bit copy only at its next use.
        for chunk in state.model.chunk_manager.get_chunks(state.model.fp32_params):
            chunk.paired_chunk.payload.copy_(chunk.payload)
    for group in state.optimizer.param_groups:  # saving fails on a weight that has never been updated
        for p in group["params"]:
            boosted(state).unwrap().state.setdefault(p, {})
    booster.save_model(state.model, str(folder / "model"), shard=True)
    if When.uses_nvme:
        with moments_in_memory(state.optimizer.unwrap()):
            booster.save_optimizer(state.optimizer, str(folder / "optimizer"), shard=True)
    else:
        booster.save_optimizer(state.optimizer, str(folder / "optimizer"), shard=True)
    booster.save_lr_scheduler(state.scheduler, str(folder / "scheduler.pt"))
    if dist.get_rank() == 0:
        if When.hybrid:
            plugin = booster.plugin
            layout = {"data": state.data_size, "tensor": plugin.tp_size, "pipeline": plugin.pp_size}
        else:
            layout = {"data": state.data_size, "tensor": 1, "pipeline": 1}
        (folder / "booster.json").write_text(json.dumps({"version": 1, **layout, "names": state.names}))
    if When.masters == "replicated":
        if state.data_rank == 0:
            torch.save(saved_masters(state), folder / f"masters-{dist.get_rank()}.pt")
    elif When.masters != "none":
        torch.save(saved_masters(state), folder / f"masters-{dist.get_rank()}.pt")
    if When.may_scale:
        scaler = loss_scaler(state.optimizer)
        if scaler and dist.get_rank() == 0:
            if When.autocast == "fp16":
                saved = scaler.state_dict()
            else:
                # Its own state_dict leaves out the two counters.
                saved = {**scaler.state_dict(), "counters": (scaler._growth_step, scaler._hysteresis_step)}
            if When.ramped and When.may_overflow:
                saved["steps"] = state.steps
            torch.save(saved, folder / "scaler.pt")


def load_state(state, folder):
    """Every rank calls it, on the layout that saved."""
    booster, folder = state.booster, Path(folder)
    booster.load_model(state.model, str(folder / "model"), strict=False)  # a tied head is saved once
    if When.uses_nvme:
        with moments_in_memory(state.optimizer.unwrap()):
            booster.load_optimizer(state.optimizer, str(folder / "optimizer"))
    else:
        booster.load_optimizer(boosted(state), str(folder / "optimizer"))
    if When.splits_experts_twice:
        for moments in state.optimizer.unwrap().state.values():  # an expert's may come back in its shape
            moments |= {key: value.flatten() for key, value in moments.items() if key != "step"}
    booster.load_lr_scheduler(state.scheduler, str(folder / "scheduler.pt"))
    if When.masters != "none":
        rank = owner(state)
        stored = torch.load(folder / f"masters-{rank}.pt", map_location="cpu", weights_only=True)
        for name, master in master_weights(state).items():
            master.copy_(stored["masters"][name])
    if When.may_scale:
        if scaler := loss_scaler(state.optimizer):
            saved = torch.load(folder / "scaler.pt", map_location="cpu", weights_only=True)
            scaler.load_state_dict(saved)
            if When.autocast != "fp16":
                scaler._growth_step, scaler._hysteresis_step = saved["counters"]
            if When.ramped and When.may_overflow:
                state.steps = saved["steps"]
