"""How a Booster takes over from a converted checkpoint."""

import json
import warnings
from pathlib import Path
from typing import Literal

import torch
import torch.distributed as dist
from colossalai.tensor import d_tensor, padded_tensor

from cfgx.codegen.marks import inline

from .booster_state import loss_scaler, moments_in_memory, plugin_optimizer, updated_shares


class When:
    masters: Literal["none", "replicated", "sharded", "chunked"]
    splits_tensors: bool
    shards_optimizer: bool
    has_other_shard_groups: bool
    pads_vocabulary: bool
    may_be_gpt2: bool
    counts_in_python: bool
    uses_nvme: bool
    may_scale: bool
    autocast: Literal["none", "fp16", "bf16"]
    ramped: bool
    may_overflow: bool


def map_shards(folder):
    """What a folder's files hold. A rank reads only the parts that it uses."""
    shards = (torch.load(path, mmap=True, weights_only=True) for path in folder.glob("*-of-*.bin"))
    return {key: value for shard in shards for key, value in shard.items()}


def own_part(whole, p, name):
    if When.splits_tensors:
        """The part of a whole tensor that lines up with this rank's parameter `p`."""
    else:
        """The tensor for the parameter `p`, once its shape has been checked."""
    if When.pads_vocabulary:
        if padded_tensor.is_padded_tensor(p) and len(whole) == p._origin_length:
            whole = padded_tensor.to_padded_tensor(whole.detach(), p._current_length, 0)
    if When.splits_tensors:
        if d_tensor.is_distributed_tensor(p):
            split = d_tensor.get_device_mesh(p), d_tensor.get_sharding_spec(p)
            whole = d_tensor.distribute_tensor(whole.detach(), *split)
        elif d_tensor.is_customized_distributed_tensor(p):
            whole = p.shard_fn(whole)
    if whole.shape != p.shape:
        raise SystemExit(f"the checkpoint's {name} does not have the shape of this model's")
    return whole


def own_shard(part, share, first):
    """The elements from `first` on that ZeRO gives this rank. The last rank's are filled up with zeros."""
    shard = part.flatten()[first : first + share.numel()]
    return torch.nn.functional.pad(shard, (0, share.numel() - shard.numel()))


@inline
def shard_rank(state, p):
    return dist.get_rank(state.optimizer.param_to_pg[p]) if When.has_other_shard_groups else state.data_rank


@inline
def own_values(whole, p, name, share, first):
    if When.shards_optimizer:
        return own_shard(own_part(whole, p, name), share, first)
    return own_part(whole, p, name)


@inline
def step_count(value):
    return int(value) if When.counts_in_python else value.clone()


@torch.no_grad()
def fill_optimizer(state, notes, weights, saved_states):
    """By name. `booster.load_optimizer` goes by position, replaces the job's settings, and has no masters."""
    parameters = dict(state.model.unwrap().named_parameters())
    optimizer = plugin_optimizer(state).unwrap() if When.autocast == "fp16" else state.optimizer.unwrap()
    numbers = {name: number for number, name in enumerate(notes["names"])}
    if When.masters == "chunked":
        own_numbers = {name: number for number, name in enumerate(state.names)}
    for name, share in updated_shares(state).items():
        p = parameters[name]
        if When.masters == "chunked":
            first = state.optimizer.get_offsets(own_numbers[name])[1]
            own = optimizer.state[state.optimizer.id_to_fake_params[own_numbers[name]]]
        elif When.shards_optimizer:
            first, own = shard_rank(state, p) * share.numel(), optimizer.state[share]
        else:
            own = optimizer.state[share]
        share.copy_(own_values(weights[name], p, name, share, first))
        for key, value in saved_states.get(numbers.get(notes["tied"].get(name, name)), {}).items():
            if key == "step":
                own[key] = step_count(value)
                continue
            if When.may_be_gpt2:
                if name in notes["fused"]:  # saved with each tensor rank's queries, keys and values together
                    value = value.unflatten(-1, (notes["tensor"], 3, -1)).transpose(-3, -2).flatten(-3)
            own[key] = torch.empty_like(share).copy_(own_values(value, p, name, share, first))


def load_converted(state, folder, progress):
    """Takes over from a converted checkpoint, in any layout. Every rank calls it."""
    folder = Path(folder)
    if not (folder / "booster.json").is_file():
        raise SystemExit(f"{folder} was not converted for ColossalAI")
    notes = json.loads((folder / "booster.json").read_text())
    weights, saved_states = map_shards(folder / "model"), map_shards(folder / "optimizer")
    missing = {name for name, _ in state.model.unwrap().named_parameters()} - weights.keys()
    if strangers := missing | ({notes["names"][number] for number in saved_states} - set(state.names)):
        raise SystemExit(f"{folder} is of another model: only one of the two trains {min(strangers)}")
    state.booster.load_model(state.model, str(folder / "model"), strict=False)
    if When.uses_nvme:
        with moments_in_memory(state.optimizer.unwrap()):
            fill_optimizer(state, notes, weights, saved_states)
    else:
        fill_optimizer(state, notes, weights, saved_states)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # that the optimizer has not stepped yet
        for _ in range(progress["schedule_step"] or 0):
            state.scheduler.step()
    if When.ramped and When.may_overflow:
        state.steps = progress["step"] or 0
    if When.may_scale:
        scaler, saved = loss_scaler(state.optimizer), progress["loss_scale"]
        if scaler and saved:
            if When.autocast == "fp16":
                good_steps = (saved["good_steps"] or 0) % scaler.get_growth_interval()
                moved = {"scale": saved["scale"], "_growth_tracker": good_steps}
                scaler.load_state_dict(scaler.state_dict() | moved)
            else:
                scaler.scale.fill_(saved["scale"]).clamp_(scaler._min_scale, scaler._max_scale)
                scaler._growth_step = (saved["good_steps"] or 0) % scaler._growth_interval
                if saved["hysteresis"] is not None:
                    scaler._hysteresis_step = max(scaler._hysteresis - saved["hysteresis"], 0)
