"""Builds a job's optimizer or its stand-in, and reads what ColossalAI's wrappers hold."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import torch

from .. import clients, generated
from ..protocol import Facts, Miniature

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput


def layers_of(optimizer: Any) -> list[Any]:
    """An optimizer's wrappers from the outside in, ending with the optimizer itself."""
    inner = vars(optimizer).get("optim") or vars(optimizer).get("_optimizer")
    return [optimizer] if inner is None else [optimizer, *layers_of(inner)]


def describe(facts: Facts, optimizer: Any, scheduler: Any) -> None:
    """Fill in what the unwrapped optimizer and scheduler hold."""
    clients.describe_optimizer(facts, optimizer)
    on_disk = getattr(optimizer, "asked_for_nvme", False) or getattr(optimizer, "nvme_offload_fraction", 0)
    if on_disk and facts.offload_optimizer == "cpu":
        facts.offload_optimizer = "nvme"
    facts.schedule_steps = _schedule_end(scheduler)


def _schedule_end(scheduler: Any) -> int | None:
    own = getattr(scheduler, "total_steps", None) or getattr(scheduler, "T_max", None)
    if own or not hasattr(scheduler, "after_scheduler"):
        return int(own) if own else None
    rest = _schedule_end(scheduler.after_scheduler)
    return rest and rest + sum(int(getattr(scheduler, f"{part}_epochs", 0)) for part in ("warmup", "delay"))


def script_optimizer(native: DriverInput, named: Any, mini: Miniature | None, stand_in: Any) -> Any:
    """The script's optimizer, or the stand-in Adam of the class `stand_in`."""
    if "optimizer" in script_unknowns(native) or (mini and mini.stand_in_optimizer):
        return clients.stand_in_optimizer([parameter for _, parameter in named], stand_in)
    return clients.build_optimizer(native, named)


def script_unknowns(native: DriverInput) -> list[str]:
    """ColossalAI has no optimizer of its own, so a script without one builds it elsewhere."""
    return sorted({*clients.unknowns(native), *([] if native.get("optimizer") else ["optimizer"])})


def stand_in_for_builders(module: Any, mini: Miniature | None, adam: Any) -> list[str]:
    """Answer for the builders that `module` leaves to the user. The list names them once setup has run."""
    used: list[str] = []

    def optimizer(model: Any) -> Any:
        return clients.stand_in_optimizer(model.parameters(), adam)

    always = bool(mini and mini.stand_in_optimizer)
    generated.stand_in(module, "build_optimizer", optimizer, always=always, used=used)
    always = bool(mini and mini.stand_in_schedule)
    generated.stand_in(module, "build_scheduler", clients.stand_in_scheduler, always=always, used=used)
    return used


def lower_loss_scale(scaler: Any, scale: float) -> None:
    """Start where a real run would be after its first overflows, which a miniature has no time for."""
    if isinstance(scaler, torch.amp.GradScaler):
        scaler._init_scale = min(scaler._init_scale, scale)
    elif scaler is not None:
        scaler._scale.clamp_(max=scale)


def loss_scale(scaler: Any) -> float:
    if isinstance(scaler, torch.amp.GradScaler):
        return float(scaler.get_scale())
    return 1.0 if scaler is None else float(scaler.scale)
