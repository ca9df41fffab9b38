"""Loads a converted checkpoint into a DeepSpeed engine."""

import deepspeed
import torch
from deepspeed.checkpoint import universal_checkpoint

from cfgx.codegen.marks import inline


class When:
    by_autotp: bool
    may_be_sgd: bool
    checks_shapes: bool
    """The model is the user's own, so the conversion could not compare the checkpoint with it."""


def load_into_engine(engine, folder):
    """The weights, the optimizer's state and the loss scale. The optimizer keeps this job's settings."""
    if not engine.zero_optimization() and engine.optimizer is not engine.basic_optimizer:
        raise RuntimeError(f"in 16 bits, {folder} needs ZeRO stage 1 or higher")
    settings = [dict(group) for group in engine.optimizer.param_groups]
    if (folder / "latest_universal").exists():
        load_universal(engine, folder)
    elif engine.zero_optimization():
        raise RuntimeError(f"{folder} was converted for ZeRO stage 0: convert it again for this job")
    else:
        engine.load_checkpoint(str(folder), load_lr_scheduler_states=False)
    for group, own in zip(engine.optimizer.param_groups, settings, strict=True):
        group.update(own)
    # ZeRO-3 gives all sub-groups one step tensor, which each of them would then count up.
    is_torchs = isinstance(engine.basic_optimizer, (torch.optim.Adam, torch.optim.AdamW))
    for moments in engine.basic_optimizer.state.values():
        if (step := moments.get("step")) is not None:
            moments["step"] = torch.as_tensor(step).float().clone() if is_torchs else int(step)


def load_universal(engine, folder):
    zero = folder / (folder / "latest_universal").read_text() / "zero"
    weights, stage = dict(engine.module.named_parameters()), engine.zero_optimization_stage()
    if missing := [name for name in weights if not (zero / name).is_dir()]:
        raise RuntimeError(f"{folder} has no {missing[0]}: it is of another model, or for another layout")
    if When.checks_shapes:
        # Not every framework's checkpoint tells a buffer from a frozen parameter.
        weights |= {name: each for name, each in engine.module.named_buffers() if (zero / name).is_dir()}
        for path in zero.glob("*/fp32.pt"):
            name, shape = path.parent.name, torch.load(path, mmap=True, weights_only=True)["param"].shape
            if name not in weights or shape != getattr(weights[name], "ds_shape", weights[name].shape):
                raise RuntimeError(f"the model has no {name} of shape {tuple(shape)}, which {folder} has")
    loads_states = any(zero.glob("*/exp_avg.pt")) if stage == 3 else stage > 0
    engine._config.load_universal_checkpoint = True  # not in the config: the job's own saves are plain
    path, _ = engine.load_checkpoint(
        str(folder), load_optimizer_states=loads_states, load_lr_scheduler_states=False
    )
    engine._config.load_universal_checkpoint = False
    if path is None:
        raise RuntimeError(f"DeepSpeed {deepspeed.__version__} did not load {folder} as universal")
    for name, weight in weights.items():
        if stage == 0 or not weight.requires_grad:  # the engine loads only what ZeRO's optimizer holds
            load_parameter(engine, weight, zero / name)
    if When.may_be_sgd:
        if stage == 3 and not loads_states:
            load_sharded_sgd(engine.optimizer, zero)


@inline
def saved_tensor(engine, weight, saved):
    return own_share(engine, weight, saved["param"]) if When.by_autotp else saved["param"]


def load_parameter(engine, weight, folder):
    files = {path.stem: torch.load(path, weights_only=True) for path in folder.glob("*.pt")}
    step = {"step": files.pop("step")} if "step" in files else {}
    with deepspeed.zero.GatheredParameters(weight, modifier_rank=0):
        tensors = {key: saved_tensor(engine, weight, saved).to(weight) for key, saved in files.items()}
        weight.data.copy_(tensors.pop("fp32"))
    if weight.requires_grad and tensors:
        engine.optimizer.state[weight] = tensors | step


def own_share(engine, weight, whole):
    rank, size = engine.mpu.get_model_parallel_rank(), engine.mpu.get_model_parallel_world_size()
    share = universal_checkpoint._resolve_autotp_partition(weight, {}, whole, rank, size)
    return whole if share is None else share.view_as(weight).clone()


def load_sharded_sgd(optimizer, zero):
    """ZeRO-3 loads the state of no other optimizer than Adam."""
    saved = torch.load(zero / "optimizer_state.pt", weights_only=False)
    optimizer.loss_scaler = saved.get("loss_scaler", optimizer.loss_scaler)
    if any(zero.glob("*/momentum_buffer.pt")):
        for flat, weights in zip(optimizer.fp32_partitioned_groups_flat, optimizer.fp16_groups, strict=True):
            folders = {weight: zero / optimizer.param_names[weight] for weight in weights}
            parts = [optimizer.load_hp_checkpoint_state(folders[w], "momentum_buffer", w) for w in weights]
            optimizer.state[flat]["momentum_buffer"] = torch.cat(parts).to(flat)
