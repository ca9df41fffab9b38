"""What a converted checkpoint holds beside its tensors: the optimizer's groups, the schedule, the counts.

Megatron finds a group by its settings, takes all of them from the checkpoint, and refuses another schedule
than its flags give. So these are the loading job's own.
"""

from collections.abc import Collection
from typing import Any

from ...state import LazyTensor, Progress
from ...tensors import constant
from .saved import Args

SHARDING = "fully_reshardable"
SCHEDULE = {name: name for name in ("min_lr", "lr_warmup_steps", "lr_decay_steps", "lr_decay_style")}
SCHEDULE["max_lr"] = "lr"
"""The argument behind each of the scheduler's own values."""


def optimizer_state(
    args: Args, progress: Progress, dense: Collection[float], experts: Collection[float]
) -> dict[Any, Any]:
    """`dense` and `experts` are the factors on weight decay that their parameters have.

    Only experts with an optimizer of their own count as such.
    """
    first = _optimizer(args, progress, dense, False)
    return {0: first, 1: _optimizer(args, progress, experts, True)} if experts else first


def _optimizer(
    args: Args, progress: Progress, factors: Collection[float], of_experts: bool
) -> dict[str, Any]:
    """The plain, the 16-bit and the distributed optimizer each read their own keys of this."""
    step = progress.optimizer_step or 0
    default = {"max_lr": args["lr"], "min_lr": args["min_lr"], "default_config": True}
    rates = [(factor, default) for factor in sorted(factors, reverse=True)]
    if args.get("decoupled_lr") is not None and not of_experts:
        lowest = args["min_lr"] if args.get("decoupled_min_lr") is None else args["decoupled_min_lr"]
        rates.append((1.0, {"max_lr": args["decoupled_lr"], "min_lr": lowest, "default_config": False}))
    shared: dict[str, Any] = {
        "is_expert_parallel": of_experts,
        "lr_mult": 1.0,
        "is_decoupled_lr": False,
        "step": step,
    }
    if args["optimizer"] == "sgd":
        shared |= {"momentum": args["sgd_momentum"], "dampening": 0, "nesterov": False}
    else:
        betas = (args["adam_beta1"], args["adam_beta2"])
        shared |= {"betas": betas, "eps": args["adam_eps"], "bias_correction": True}
    groups = [
        {
            "wd_mult": factor,
            "weight_decay": factor * args["weight_decay"],
            "lr": args["next_lr"],
            **rate,
            **shared,
        }
        for factor, rate in rates
    ]
    # torch's Adam needs a count for each parameter, and Transformer Engine's cannot take one.
    has_counts = args["optimizer"] == "adam" and not args.get("has_engine_adam")
    inner = {"state": {"common_step": constant(step)} if has_counts else {}, "param_groups": groups}
    state = {**inner, "optimizer": inner, "param_state_sharding_type": SHARDING}
    if scale := progress.loss_scale:
        state["grad_scaler"] = {
            "scale": constant([scale.scale]),
            "growth_tracker": min(scale.good_steps or 0, args["loss_scale_window"] - 1),
            "hysteresis_tracker": args["hysteresis"] if scale.hysteresis is None else scale.hysteresis,
        }
    return state


def scheduler_state(args: Args, step: int, schedule_step: int, samples: int) -> dict[str, Any]:
    """It counts samples, and not those of the steps that overflowed."""
    skipped = (step - schedule_step) * (args.get("global_batch_size") or samples // max(step, 1))
    return {key: args.get(name) for key, name in SCHEDULE.items()} | {"num_steps": samples - skipped}


def train_state(step: int, samples: int) -> dict[str, LazyTensor]:
    """Megatron works out the validation samples where there are none."""
    counts = {
        "step": step,
        "consumed_train_samples": samples,
        "skipped_train_samples": 0,
        "consumed_valid_samples": 0,
    }
    state = {name: constant(count, "int64") for name, count in counts.items()}
    return state | {"floating_point_operations_so_far": constant(0, "float64")}
