"""The arguments of the job that is to load a converted checkpoint."""

from typing import Any

from ...errors import unsupported
from ...state import JobFacts, RunState
from .common_state import SCHEDULE
from .progress import ARGUMENTS
from .saved import LOADING_ARGUMENTS
from .shares import uses_engine

_DEFAULTS = {
    "optimizer": "adam",
    "min_lr": 0.0,
    "weight_decay": 0.01,
    "adam_beta1": 0.9,
    "adam_beta2": 0.999,
    "adam_eps": 1e-8,
    "sgd_momentum": 0.9,
    "hysteresis": 2,
    "loss_scale_window": 1000,
}


def loading_arguments(state: RunState, job: JobFacts) -> dict[str, Any]:
    """Without a job, it is taken to be like the one that saved."""
    if why := job.native.get("refusal"):
        raise unsupported(state.folder, f"cfgx writes torch_dist for megatron-core 0.21, and {why}")
    stated = {name: {**state.settings, **job.plan}.get(key) for key, name in ARGUMENTS.items()}
    args = dict(_DEFAULTS)
    for found in (_of_groups(state), stated, job.native if job.dialect == "megatron" else _of_source(state)):
        args |= {name: value for name, value in found.items() if value is not None}
    rate = state.groups[0].settings.get("lr") if state.groups else None
    return args | {"next_lr": args.get("lr") if rate is None else rate}


def _of_groups(state: RunState) -> dict[str, Any]:
    first = state.groups[0].settings if state.groups else {}
    beta1, beta2 = first.get("betas") or (None, None)
    return {
        "optimizer": state.optimizer,
        "lr": first.get("initial_lr", first.get("lr")),
        "weight_decay": max((group.settings.get("weight_decay", 0) for group in state.groups), default=None),
        "adam_beta1": beta1,
        "adam_beta2": beta2,
        "adam_eps": first.get("eps"),
        "sgd_momentum": first.get("momentum"),
    }


def _of_source(state: RunState) -> dict[str, Any]:
    """Empty unless Megatron saved it."""
    if not state.format.startswith("megatron"):
        return {}
    args, scheduler = state.native["args"], state.native["scheduler"] or {}
    return {
        **{name: args.get(name) for name in LOADING_ARGUMENTS},
        **{name: scheduler.get(key) for key, name in SCHEDULE.items()},
        "stacks_layers": args.get("stacks_layers", args.get("moe_layer_freq", 1) == 1),
        "has_engine_adam": args.get("has_engine_adam", uses_engine(args)),
    }
