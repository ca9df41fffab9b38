"""A plain PyTorch loop on one rank, in fp32: what the other drivers are tested against.

It trains on the miniature's whole global batch at once.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch

from . import clients, tiny, trainee
from .protocol import Facts, RealScheduler
from .recording import RankRun, RecomputeWatch, norm

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput

    class ReferenceInput(DriverInput, total=False):
        """What a test states for this driver. No reader makes one."""

        clip: float | None
        """The limit of the gradient norm."""
        recompute: bool
        """Whether whole layers are recomputed."""
        micro_batch: int
        """Reported at full size only, as is `accumulation`."""
        accumulation: int


def prepare(device: str) -> None:
    tiny.model()


def full_size(native: ReferenceInput) -> tuple[Facts, RealScheduler | None]:
    optimizer = clients.build_optimizer(native, trainee.current().fitting_model().named_parameters())
    world, micro = native.get("world_size") or 1, native.get("micro_batch", 1)
    facts = Facts(world=world, data=world, micro=micro, accumulation=native.get("accumulation", 1))
    facts.global_batch = world * micro * native.get("accumulation", 1)
    facts.clip_norm = native.get("clip") or 0.0
    facts.recompute = "full" if native.get("recompute") else "none"
    facts.steps = native.get("steps")
    facts.unknown = clients.unknowns(native)
    clients.describe_optimizer(facts, optimizer)
    return facts, clients.schedule(optimizer, clients.build_scheduler(native, optimizer))


def miniature(run: RankRun) -> None:
    model = run.trainee.model()
    run.trainee.hand_over(model)
    watch = RecomputeWatch(run.trainee.mlps(model.to(run.device)))
    if run.native.get("recompute"):
        model.gradient_checkpointing_enable()
    optimizer = clients.build_optimizer(run.native, model.named_parameters(), run.mini)
    scheduler = clients.build_scheduler(run.native, optimizer, run.mini)
    clients.advance(scheduler, run.mini.first_step - 1)
    batches = run.batches(0, 1, run.mini.global_batch)
    for _ in range(run.mini.steps):
        loss = model(**{key: value.to(run.device) for key, value in next(batches).items()}).loss
        loss.backward()
        grad_norm = norm(each.grad for each in model.parameters() if each.grad is not None)
        if run.native.get("clip"):
            torch.nn.utils.clip_grad_norm_(model.parameters(), run.native["clip"])
        rate = clients.rate(optimizer)
        optimizer.step()
        optimizer.zero_grad()
        clients.advance(scheduler, 1)
        run.record(rate=rate, loss=loss.item(), grad_norm=grad_norm, weights=dict(model.named_parameters()))
    names = run.trainee.names(model)
    run.observed.recompute = watch.mode
    run.observed.decay = {
        names[parameter]: group.get("weight_decay", 0.0)
        for group in optimizer.param_groups
        for parameter in group["params"]
    }
