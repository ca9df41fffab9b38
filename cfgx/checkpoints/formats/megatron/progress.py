"""How far a saved run has come, and what it records of its job."""

from typing import Any

from ...state import LossScale, Progress
from ...storage import torch_files
from ...storage.files import reading
from ...tensors import item
from .saved import TRAIN_STATE, Saved, inner_of

ARGUMENTS = {
    "batch.global": "global_batch_size",
    "optimizer.lr": "lr",
    "optimizer.weight_decay": "weight_decay",
    "schedule.min_lr": "min_lr",
}
"""What a converted checkpoint needs of the Plan's keys, if it is written for no job."""
_AS_NAMED = {
    **ARGUMENTS,
    "batch.micro": "micro_batch_size",
    "parallel.world": "world_size",
    "parallel.context": "context_parallel_size",
    "parallel.chunks": "virtual_pipeline_model_parallel_size",
    "model.sequence": "seq_length",
    "optimizer.name": "optimizer",
    "optimizer.clip_norm": "clip_grad",
    "run.steps": "train_iters",
    "run.seed": "seed",
}
_OF_OPTIMIZER = {
    "adam": {"optimizer.beta1": "adam_beta1", "optimizer.beta2": "adam_beta2", "optimizer.eps": "adam_eps"},
    "sgd": {"optimizer.momentum": "sgd_momentum"},
}


def read_settings(saved: Saved) -> dict[str, Any]:
    args, keys = saved.args, _AS_NAMED | _OF_OPTIMIZER.get(saved.optimizer_name, {})
    found = {key: args[name] for key, name in keys.items() if args.get(name) is not None}
    if "bf16" in args:
        found["precision.dtype"] = "bf16" if args["bf16"] else "fp16" if args.get("fp16") else "fp32"
    return found


def read_progress(saved: Saved) -> Progress:
    step, samples = saved.common.get("iteration"), saved.args.get("consumed_train_samples")
    if (path := saved.folder / TRAIN_STATE).exists():
        with reading(path):
            state = torch_files.load(path)
            step, samples = item(state["step"]), item(state["consumed_train_samples"])
    if saved.folder.name == "release" or not isinstance(step, int):
        return Progress()  # weights to start from
    batch = saved.args.get("global_batch_size")
    if samples is None and batch and not _ramps(saved):
        samples = step * batch
    updates = _count_updates(saved)
    return Progress(step, updates, _schedule_step(saved, step, samples, updates), samples, _loss_scale(saved))


def _ramps(saved: Saved) -> bool:
    return any(map(saved.args.get, ("rampup_batch_size", "step_batch_size_schedule")))


def _count_updates(saved: Saved) -> int | None:
    """torch's Adam counts for each parameter, and the fused ones for each group."""
    for inner in map(inner_of, saved.optimizers if saved.optimizer_name == "adam" else ()):
        states = inner.get("state", {})
        counts = [
            each.get("step")
            for each in (*inner.get("param_groups", ()), *states.values())
            if isinstance(each, dict)
        ]
        known = [int(item(count)) for count in (states.get("common_step"), *counts) if count is not None]
        if known:
            return max(known)
    return None


def _schedule_step(saved: Saved, step: int, samples: int | None, updates: int | None) -> int | None:
    """The schedule counts samples, and not those of a step that overflowed."""
    counted = saved.common.get("opt_param_scheduler", {}).get("num_steps")
    if counted is None:
        return None
    if counted == samples:
        return step
    batch = saved.args.get("global_batch_size")
    return step - (samples - counted) // batch if samples and batch and not _ramps(saved) else updates


def _loss_scale(saved: Saved) -> LossScale | None:
    scaler = next((each["grad_scaler"] for each in saved.optimizers if each.get("grad_scaler")), None)
    if scaler:
        left = max(scaler["hysteresis_tracker"], 1)  # from 1 down, each overflow lowers the scale
        return LossScale(float(item(scaler["scale"])), scaler["growth_tracker"], left)
    is_fixed = saved.optimizers and saved.args.get("fp16") and saved.args.get("loss_scale")
    return LossScale(float(saved.args["loss_scale"])) if is_fixed else None
