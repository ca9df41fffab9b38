"""The bytes that a job needs on each GPU and on each node."""

from __future__ import annotations

from typing import Any, NamedTuple

from cfgx.memory.activations import Activations, Kept
from cfgx.memory.building import Building, building
from cfgx.memory.facts import MemoryFacts
from cfgx.memory.hardware import Hardware
from cfgx.memory.layouts import layout_of
from cfgx.memory.layouts.layout import States
from cfgx.memory.lora import Lora
from cfgx.memory.models import model_of
from cfgx.memory.shares import share_of, stage_layers
from cfgx.schemas.plan import Plan
from cfgx.translator.reading import Reading

_NOT_COUNTED = (
    "Not counted: the CUDA context, the allocator's unused reserve, NCCL's buffers, data loaders, and "
    "checkpoints."
)


class Usage(NamedTuple):
    """Bytes at the peak."""

    weights: int = 0
    gradients: int = 0
    optimizer: int = 0
    activations: int = 0
    buffers: int = 0
    """Buckets, workspaces, gathered layers, and what the update needs beyond the activations' room."""

    @property
    def total(self) -> int:
        return sum(self)

    def to_json(self) -> dict[str, int]:
        return {**self._asdict(), "total": self.total}


class Stage(NamedTuple):
    """Any rank of one pipeline stage."""

    gpu: Usage
    ranks: int
    layers: int
    parameters: int
    states: States
    kept: Kept

    @property
    def without_activations(self) -> int:
        return _peak(self.states, Kept()).total


class Estimate(NamedTuple):
    """What a job needs on each pipeline stage's GPUs and on a node, and what that rests on."""

    layout: str
    parameters: int
    stages: tuple[Stage, ...]
    node: Usage
    """The host memory of the fullest node."""
    ranks_per_node: int
    disk: int
    """NVMe bytes of that node."""
    building: Building
    """It is over before training starts, so `gpu`, `host` and `fits` leave it out."""
    guessed: bool
    """The activations rest on an assumption."""
    assumptions: tuple[str, ...]

    @property
    def fullest(self) -> Stage:
        return max(self.stages, key=lambda stage: stage.gpu.total)

    @property
    def gpu(self) -> int:
        return self.fullest.gpu.total

    @property
    def host(self) -> int:
        return self.node.total

    def fits_gpu(self, hardware: Hardware) -> bool:
        return hardware.holds(gpu=self.gpu)

    def fits_host(self, hardware: Hardware) -> bool:
        return hardware.holds(host=self.host)

    def fits(self, hardware: Hardware) -> bool:
        return self.fits_gpu(hardware) and self.fits_host(hardware)

    def to_json(self) -> dict[str, Any]:
        stages = [
            {"stage": at, "ranks": stage.ranks, "layers": stage.layers, "parameters": stage.parameters}
            | stage.gpu.to_json()
            for at, stage in enumerate(self.stages)
        ]
        return {
            "layout": self.layout,
            "parameters": self.parameters,
            "gpu": self.fullest.gpu.to_json(),
            "stages": stages,
            "host": {"ranks": self.ranks_per_node, **self.node.to_json()},
            "nvme": self.disk,
            "building": {"way": self.building.way, "gpu": self.building.gpu, "host": self.building.host},
            "assumptions": list(self.assumptions),
        }


def estimate(reading: Reading, hardware: Hardware, plan: Plan | None = None) -> Estimate:
    """`plan` is a changed copy of the job's. Raises CfgxError where a fact is missing."""
    facts = MemoryFacts(reading, plan or reading.plan)
    layout = layout_of(facts)
    layers = layout.layers(facts)
    model = model_of(facts, layers, hardware.parameters)
    activations = Activations(facts, layers, model)
    lora = Lora(facts, model, rank) if (rank := facts.lora_rank) else None
    stages, shares = [], []
    for stage, span in enumerate(stage_layers(facts, layers, model.architecture.depth)):
        share = share_of(facts, layers, model.architecture, stage, span, model.scale)
        shares.append(share)
        kept = activations.on(stage, span)
        states = lora.states(layout, share) if lora else layout.states(share)
        gpu, ranks = _peak(states, kept), facts.world // facts.pipeline
        stages.append(Stage(gpu, ranks, len(span), round(share.whole), states, kept))
    if facts.plan.precision.fp8 and not layers.keeps_fp8_inputs():
        facts.assume("fp8 is counted as 16 bits.")
    if facts.lacks_adapter_size:
        facts.assume(
            "All weights are counted as trained, as the LoRA rank is unknown (--set objective.lora_rank=N)."
        )
    elif lora is None:
        facts.assume("Every parameter is trained.")
    node, disk = _fullest_node(stages, facts.ranks_per_node)
    built = building(facts, layout, shares, model.parameters, lora)
    assumptions = (*facts.assumptions, _NOT_COUNTED)
    return Estimate(
        layout.name,
        model.parameters,
        tuple(stages),
        node,
        facts.ranks_per_node,
        disk,
        built,
        activations.guessed,
        assumptions,
    )


def _peak(states: States, kept: Kept) -> Usage:
    weights, gradients, optimizer, buffers = states.gpu
    activations = kept.saved + kept.passing
    buffers += kept.workspace + max(states.passing, states.update - activations)
    return Usage(*map(round, (weights, gradients, optimizer, activations, buffers)))


def _fullest_node(stages: list[Stage], ranks: int) -> tuple[Usage, int]:
    sums = [0.0] * 6
    for stage in sorted(stages, key=lambda stage: -sum(stage.states.host)):
        count = min(ranks, stage.ranks)
        ranks -= count
        sizes = (*stage.states.host, stage.kept.offloaded, stage.states.disk)
        sums = [total + count * size for total, size in zip(sums, sizes, strict=True)]
    weights, gradients, optimizer, buffers, activations, disk = map(round, sums)
    return Usage(weights, gradients, optimizer, activations, buffers), disk
