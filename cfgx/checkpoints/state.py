"""The state of a run under way, in no framework's terms."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    import torch

Slot = Literal["weight", "master", "exp_avg", "exp_avg_sq", "momentum"]
"""`master` is the fp32 copy of a 16-bit weight. `momentum` is SGD's."""

JobRecord = dict[str, list[Any]]
"""What the run was trained with, mostly by the Plan's keys. An optimizer's groups may give several values."""


class LazyTensor(NamedTuple):
    """A whole tensor, whatever ranks held it, that is still on the disk."""

    shape: tuple[int, ...]
    dtype: str
    """torch's name, as in `bfloat16`."""
    read: Callable[[int, int], torch.Tensor]
    """Gives the rows from `start` up to `stop`, and reads little else. A scalar counts as one row.

    Threads may call it at once.
    """


class Layout(NamedTuple):
    """The ranks that save or load a checkpoint. None where that is not known."""

    data: int | None = None
    tensor: int | None = None
    pipeline: int | None = None
    expert: int | None = None
    zero_stage: int | None = None


class LossScale(NamedTuple):
    scale: float
    good_steps: int | None = None
    """Steps since the scale last changed."""
    hysteresis: int | None = None
    """Overflows still to come before it is lowered."""


class Progress(NamedTuple):
    """How far the run has come. None for what the checkpoint does not say."""

    step: int | None = None
    """The steps of the loop that are done, those that an overflow skipped among them."""
    optimizer_step: int | None = None
    """The updates that Adam has counted."""
    schedule_step: int | None = None
    """How often the schedule has moved on."""
    samples: int | None = None
    loss_scale: LossScale | None = None


class Omission(NamedTuple):
    """Something that the source did not save, or that cannot move. It becomes a row of the ledger."""

    what: str
    why: str
    changes_training: bool = False
    """False for another random stream, or for rounding."""


class ParameterGroup(NamedTuple):
    """One of the optimizer's groups."""

    names: tuple[str, ...]
    settings: Mapping[str, Any]
    """Those of `lr`, `initial_lr`, `betas`, `eps`, `weight_decay` and `momentum` that are known."""


@dataclass
class RunState:
    """What a reader gives, and a writer takes.

    A model of a known family has the names and shapes of `Family.shapes`, with its vocabulary's padding rows.
    Any other keeps its own names.
    """

    format: str
    """Such as `megatron torch_dist` or `deepspeed universal`."""
    folder: Path
    """The one step's folder that was read."""
    parameters: dict[str, dict[Slot, LazyTensor]]
    """In the order of `named_parameters()`. Each has a `weight`; a frozen one has nothing else."""
    buffers: dict[str, LazyTensor] = field(default_factory=dict)
    tied: dict[str, str] = field(default_factory=dict)
    """Each further name of a parameter, with the name that it has in `parameters`."""
    config: Mapping[str, Any] | None = None
    """The model's config.json, where the checkpoint or the job gives one."""
    optimizer: Literal["adam", "sgd"] | None = None
    groups: list[ParameterGroup] = field(default_factory=list)
    progress: Progress = field(default_factory=Progress)
    layout: Layout = field(default_factory=Layout)
    settings: dict[str, Any] = field(default_factory=dict)
    """What it records of its job, by the Plan's keys, such as `batch.global`."""
    record: JobRecord | None = None
    """Only a converted checkpoint has one, since its `settings` may be those of the job that loads it."""
    native: dict[str, Any] = field(default_factory=dict)
    """What its own framework compares with a job as it loads it, in that framework's terms. For `check`."""
    omissions: list[Omission] = field(default_factory=list)
    decoded: dict[str, tuple[LazyTensor, LazyTensor]] = field(default_factory=dict)
    """The copy that a nameless buffer holds of an fp32 weight, and that weight. It proves the decoding."""
    refusal: Exception | None = None
    """Why the optimizer's state cannot be read, where the weights can. Only they can then be converted."""
    weights_only: bool = False
    """Whether the user asked for the weights alone."""
    keeps_groups: bool = False
    """Whether `groups` stand for the loading job's, which follow no rule of the Plan."""


@dataclass
class JobFacts:
    """What a job says that its checkpoint may not. It is plain JSON, since it goes to another interpreter."""

    dialect: str | None = None
    """None if no job is given."""
    release: str | None = None
    config: Mapping[str, Any] | None = None
    """The model's config.json."""
    plan: Mapping[str, Any] = field(default_factory=dict)
    """The known values of the Plan, by their dotted keys."""
    native: Mapping[str, Any] = field(default_factory=dict)
    """What only this format needs, such as a Booster's plugin."""
    unknown: Sequence[str] = field(default_factory=list)
    """The keys of the Plan whose values cfgx could not read."""
