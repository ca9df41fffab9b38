"""The `optimizer` and `scheduler` sections, where JSON can say them exactly."""

from __future__ import annotations

from typing import Any

from cfgx.schemas.keys import schema
from cfgx.translator.comparison import first_different_step
from cfgx.translator.output import Output
from cfgx.translator.pytorch.built_in import Scheduler, choose_built_in, curve_of, share_of

_TYPES = {"adam": "AdamW", "sgd": "SGD", "lion": "Lion", "adagrad": "Adagrad"}
_IN_THE_MODULE = ("optimizer.clip_norm", "optimizer.no_decay", "optimizer.no_decay_names")


def optimizer_section(output: Output) -> dict[str, Any] | None:
    """None where a value is unknown or DeepSpeed lacks the optimizer, so that the module has to build it."""
    optimizer, reading = output.plan.optimizer, output.reading
    if any(key not in _IN_THE_MODULE for key in reading.unknown_keys("optimizer.")):
        return None
    kind = _TYPES.get(optimizer.name or "")
    own = schema("deepspeed").get(f"optimizer.params.{optimizer.name}")
    # Each library's LAMB and Muon compute something else, so only DeepSpeed's own carries over.
    is_own = reading.dialect == "deepspeed" or reading.origins["optimizer.name"].setting == "optimizer.type"
    if kind is None and is_own and own is not None and own.exists_in(output.release):
        kind = own.name.rpartition(".")[2]
    if kind is None:
        return None
    values = {
        "lr": optimizer.lr,
        "betas": None if optimizer.beta1 is None else [optimizer.beta1, optimizer.beta2],
        "eps": optimizer.eps,
        "momentum": optimizer.momentum,
        "weight_decay": optimizer.weight_decay,
    }
    params: dict[str, Any] = {name: value for name, value in values.items() if value is not None}
    if optimizer.name == "adam" and optimizer.decay_mode == "coupled":
        kind, params["adam_w_mode"] = "Adam", False
    output.exact(("optimizer.name", "optimizer.decay_mode"), "optimizer.type")
    output.exact(("optimizer.beta1", "optimizer.beta2"), "optimizer.params.betas")
    output.exact("optimizer.lr", "optimizer.params.lr")
    output.exact("optimizer.eps", "optimizer.params.eps")
    output.exact("optimizer.momentum", "optimizer.params.momentum")
    output.exact("optimizer.weight_decay", "optimizer.params.weight_decay")
    return {"type": kind, "params": params}


def scheduler_section(output: Output) -> dict[str, Any] | None:
    """A built-in scheduler with the job's rate at every step, if there is one."""
    plan = output.plan
    schedule, peak = plan.schedule, plan.optimizer.lr
    if output.reading.unknown_keys("schedule.") or plan.batch.ramp or not peak:
        return None
    if schedule.warmup not in ("linear", "log") or schedule.warmup_start != 1:
        return None
    warm = {"warmup_num_steps": round((schedule.warmup_end or 0) - 1), "warmup_type": schedule.warmup}
    rates = {"warmup_min_lr": schedule.start_lr or 0, "warmup_max_lr": peak}
    ratios = {
        "warmup_min_ratio": share_of(schedule.start_lr, peak),
        "cos_min_ratio": share_of(schedule.min_lr, peak),
    }
    end = round(schedule.decay_end or 0)
    candidates: dict[str | None, tuple[str, dict[str, Any]]] = {
        "constant": ("WarmupLR", rates | warm),
        "linear": ("WarmupDecayLR", rates | warm | {"total_num_steps": end - 1}),
        "cosine": ("WarmupCosineLR", ratios | warm | {"total_num_steps": end}),
    }
    name, params = candidates.get(schedule.decay, ("", {}))
    curve = curve_of(output, "deepspeed", Scheduler(name, params)) if name else None
    if curve is None or first_different_step(plan, plan.model_copy(update={"schedule": curve})) is not None:
        return None
    output.exact("schedule", f"scheduler: {name}")
    return {"type": name, "params": params}


def nearest_section(output: Output) -> dict[str, Any] | None:
    """For `--native`, where no built-in scheduler is exact."""
    schedule = output.plan.schedule
    if (schedule.warmup, schedule.decay) == ("none", "constant"):
        return None
    scheduler = choose_built_in(output, "deepspeed", "scheduler")
    return {"type": scheduler.name, "params": scheduler.arguments} if scheduler else None
