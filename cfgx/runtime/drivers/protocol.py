"""What the host and the drivers say to each other. Standard library only.

A driver is a folder of this package, with a `driver.json` (see `catalog`) and these functions:

    prepare(device: str) -> None
        Import the framework and, on "cpu", install its stand-ins. Runs once, before any fork, so it
        must start no thread and no process group.
    full_size(native: DriverInput) -> tuple[Facts, RealScheduler | None]
        The framework's own validation at the job's world size, in a process of its own.
    describe_model(native: DriverInput) -> ModelReport
        Only for a framework that builds the model itself. It is called after `full_size`, in its process.
    miniature(run: recording.RankRun) -> None
        Train `run.mini.steps` steps, in each rank, with torchrun's variables set.

A driver of a dialect that cfgx writes also has a module `start`, with:

    start(run: starting.run.JobRun) -> None
        Run the written train.py up to `run.last_step`, in each rank.
    draw(run: starting.run.JobRun) -> None
        Log the samples of those steps, in one process and without a model.

The stages may raise `Refused` or `CannotRun`; any other exception is reported as a crash.
"""

from __future__ import annotations

import base64
import json
import os
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from cfgx.translator.driver_input import DriverInput

PythonKey = Literal["module", "entry"]
_PYTHON_KEYS: tuple[PythonKey, ...] = ("module", "entry")

STAND_IN_OPTIMIZER: dict[str, Any] = {"lr": 1e-3, "betas": (0.9, 0.999), "eps": 1e-8, "weight_decay": 0.0}
"""The Adam that both sides run where one side's optimizer is unknown. The stand-in schedule is constant."""

RAMP_GAP = "the batch ramp-up did not run, and only its last size was compared"
ATTENTION_WEIGHTS = "attention weights"
"""Ends the name of a site of attention dropout."""
BUNDLE_FILE = "cfgx-bundle.json"
EVERY_STEP_UP_TO = 2_000_000
_UNSAMPLED_START = 200_000
DEFAULT_HORIZON = 10_000


class Refused(Exception):
    """The framework itself rejects the job."""


class CannotRun(Exception):
    """The job may be fine, but this stage cannot run here. The message says why."""


@contextmanager
def refusals() -> Iterator[None]:
    """Wrap the framework's own validation: whatever it raises is its refusal."""
    try:
        yield
    except (Refused, CannotRun):
        raise
    except (Exception, SystemExit) as error:
        raise Refused(f"{type(error).__name__}: {error}") from error


@dataclass
class Facts:
    """What the framework's own objects say about the job at full size. None: not known."""

    world: int | None = None
    data: int | None = None
    tensor: int = 1
    pipeline: int = 1
    chunks: int = 1  # model chunks on each stage of an interleaved pipeline
    micro: int | None = None
    accumulation: int | None = None  # micro-batches of one data rank in one optimizer step
    global_batch: int | None = None  # samples really consumed by one optimizer step
    dtype: str = "fp32"
    stage: int = 0
    offload_optimizer: str = "none"  # none | cpu | nvme; only where it takes effect
    offload_parameters: str = "none"
    recompute: str | None = None  # none | selective | full
    clip_norm: float | None = None  # 0 is off
    optimizer: str | None = None  # the family in lower case: "adam" (AdamW too), "sgd", "lamb", ...
    optimizer_class: str | None = None
    betas: list[float] | None = None
    eps: float | None = None
    momentum: float | None = None
    weight_decay: float | None = None  # the largest of any group
    decoupled: bool | None = None
    steps: int | None = None  # the length of the run
    schedule_steps: int | None = None  # where the schedule ends, if the run's length is not known
    unknown: list[str] = field(default_factory=list)  # "optimizer", "schedule": ran with the stand-in
    idle: list[str] = field(default_factory=list)  # Plan keys that the job sets, but to no effect


@dataclass
class ModelReport:
    """A job's own model, as its framework built it. Tensors are named by their roles (see `roles`)."""

    problem: str = ""  # why it cannot be built here; then there is nothing else
    shapes: dict[str, list[int]] = field(default_factory=dict)  # at full size, but with few experts
    traits: dict[str, Any] = field(default_factory=dict)  # by Plan key: what shapes and shrinking hide
    hints: dict[str, Any] = field(default_factory=dict)  # by Plan key: only to explain other differences
    frequencies: list[float] = field(default_factory=list)  # RoPE's, at full size
    padding: list[int] | None = None  # the tokens and the multiple, where the layout pads the vocabulary
    balances: bool = False  # the loss has a term from the routers
    logits: str = ""  # of the small model on the shared weights, `pack`ed
    tensors: int = 0  # in the small model
    config: dict[str, Any] | None = None  # the small model's config.json, where it has one


class RealScheduler(NamedTuple):
    """The real scheduler, standing before the first optimizer step."""

    rate: Callable[[], float]  # the rate that the next optimizer step would use
    advance: Callable[[int], None]  # what the framework does to it in so many optimizer steps


def schedule_points(steps: int) -> list[int]:
    """The optimizer steps, from 1, at which a schedule is read: all, unless the run is too long for that."""
    start = steps if steps <= EVERY_STEP_UP_TO else _UNSAMPLED_START
    points = list(range(1, start + 1))
    while start < steps:
        stride = start // 10_000
        points += range(start + stride, min(2 * start, steps) + 1, stride)
        start *= 2
    return points if not points or points[-1] == steps else [*points, steps]


@dataclass
class Miniature:
    """One side's shrunken layout. Optimizer and schedule keep their real constants."""

    world: int = 1
    tensor: int = 1
    pipeline: int = 1
    micro: int = 2
    accumulation: int = 2
    dtype: str = "fp32"
    steps: int = 6
    first_step: int = 1  # the scheduler is advanced `first_step - 1` times before training
    loss_scale: float = 256.0  # the initial scale under fp16
    stand_in_optimizer: bool = False
    stand_in_schedule: bool = False
    own_model: bool = False  # if not, the stand-in Llama
    is_hop: bool = False  # a start that saves or loads for another framework: no dropout, and shared samples

    @property
    def data(self) -> int:
        return self.world // (self.tensor * self.pipeline)

    @property
    def global_batch(self) -> int:
        return self.micro * self.accumulation * self.data


@dataclass
class Observed:
    """What was seen to happen in a miniature, as opposed to what was configured. None: not observable."""

    recompute: str | None = None  # none | selective | full
    stage: int | None = None  # 1: optimizer state is split, 2: gradients too, 3: parameters too
    offload_optimizer: bool | None = None
    offload_parameters: bool | None = None
    decay: dict[str, float] = field(default_factory=dict)  # by parameter name, from the live optimizer
    # Of a job's own model, after its own code has changed it:
    dropout: dict[str, float] = field(default_factory=dict)  # by site, where the rate is not 0
    spreads: dict[str, list[float]] = field(default_factory=dict)  # a new tensor's size and root mean square


@dataclass
class Step:
    """One optimizer step."""

    samples: list[int]  # the indices of the samples that were drawn
    rate: float | None
    loss: float | None
    grad_norm: float | None
    changes: dict[str, str]  # by parameter name, `pack`ed
    seconds: float = 0.0


Sample = dict[str, list[int]]
"""For each position: its `tokens`, `labels`, `positions`, and how many tokens its `attention` sees."""
IGNORED = -100  # the label of a position that has no loss


@dataclass
class StartedStep:
    """One optimizer step of a started job, on one rank. A tensor is given as the sum of its magnitudes."""

    samples: list[Sample] = field(default_factory=list)
    losses_on: list[list[int]] = field(default_factory=list)  # the labels of each cross-entropy
    weights: dict[str, float] = field(default_factory=dict)  # the model's, before the update
    before: dict[str, float] = field(default_factory=dict)  # the optimizer's weights and state
    after: dict[str, float] = field(default_factory=dict)


@dataclass
class RankLog:
    """One rank of a started job, or all ranks of a job whose samples were only drawn."""

    asked: dict[str, Any] = field(default_factory=dict)  # of Megatron's data sets, by Plan key
    steps: list[StartedStep] = field(default_factory=list)


@dataclass
class Start:
    """A start of the job itself, at the size of the task's miniature."""

    folder: str  # for its small data set and model
    output: str  # its OUTPUT_DIR; empty where its samples are only drawn
    last_step: int
    cut: list[int]  # the micro-batch and data ranks for which a loader reshuffles
    checkpoint: str = ""  # its START_CHECKPOINT


@dataclass
class Task:
    """The full-size stage, or a miniature where `mini` is given, or with `start` the job itself."""

    name: str
    native: Any  # the driver's own extension of `DriverInput`, as it came in JSON
    mini: Miniature | None = None
    facts: Facts | None = None
    horizon: int | None = None  # read the schedule over this many steps, not over the job's own length
    timeout: float = 180.0
    start: Start | None = None

    @property
    def ranks(self) -> int:
        only_draws = self.start is not None and not self.start.output
        return 1 if self.mini is None or only_draws else self.mini.world

    @staticmethod
    def from_json(data: dict[str, Any]) -> Task:
        mini, facts = data.get("mini"), data.get("facts")
        parts: dict[str, Any] = {
            "mini": None if mini is None else Miniature(**mini),
            "facts": None if facts is None else Facts(**facts),
            "start": Start(**data["start"]) if data.get("start") else None,
        }
        return Task(**(data | parts))


@dataclass
class Result:
    """How a task ended, on one rank or on all of them together."""

    outcome: str = "done"  # done | refused | cannot-run | crashed
    message: str = ""
    log: str = ""
    device: str = "cpu"
    releases: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)  # what was stood in for; the verdict stands
    gaps: list[str] = field(default_factory=list)  # what could not run; the verdict is partial
    facts: Facts | None = None
    model: ModelReport | None = None
    horizon: int = 0
    packed_rates: str = ""  # at `schedule_points(horizon)`
    steps: list[Step] = field(default_factory=list)
    observed: Observed = field(default_factory=Observed)
    peak_memory: int | None = None  # bytes on one GPU
    ranks: list[RankLog] = field(default_factory=list)  # of a `Start`

    @property
    def rates(self) -> array[float]:
        return unpack(self.packed_rates, "d")

    @staticmethod
    def from_json(data: dict[str, Any]) -> Result:
        parts: dict[str, Any] = {
            "facts": Facts(**data["facts"]) if data["facts"] else None,
            "model": ModelReport(**data["model"]) if data.get("model") else None,
            "steps": [Step(**step) for step in data["steps"]],
            "observed": Observed(**data["observed"]),
            "ranks": [
                RankLog(log["asked"], [StartedStep(**step) for step in log["steps"]])
                for log in data.get("ranks", ())
            ],
        }
        return Result(**(data | parts))


@dataclass
class Request:
    """What `main.py` is started with. Each task leaves NAME.json and NAME.log in `folder`."""

    driver: str
    folder: str = "."  # relative to the request's file
    device: str = "auto"  # auto | cpu | cuda
    kernels: str = ""  # where compiled kernels are kept
    serve: bool = False  # then take more tasks from standard input, one a line
    tasks: list[Task] = field(default_factory=list)

    @staticmethod
    def from_json(data: dict[str, Any]) -> Request:
        parts: dict[str, Any] = {"tasks": [Task.from_json(task) for task in data.get("tasks", [])]}
        return Request(**(data | parts))


def python_files(native: DriverInput) -> dict[PythonKey, str]:
    """The paths of the job's own Python that a driver would run."""
    return {key: path for key in _PYTHON_KEYS if (path := native.get(key))}


def with_python_files(native: DriverInput, move: Callable[[str], str | None]) -> DriverInput:
    """A copy in which each of `python_files` is replaced by `move(path)`."""
    moved = native.copy()
    for key, path in python_files(native).items():
        moved[key] = move(path)
    return moved


def pack(values: Iterable[float], kind: str = "f") -> str:
    return base64.b64encode(array(kind, values).tobytes()).decode()


def unpack(text: str, kind: str = "f") -> array[float]:
    values: array[float] = array(kind)
    values.frombytes(base64.b64decode(text))
    return values


def save(message: Request | Result, path: Path) -> None:
    """Write atomically, so that a file that exists is whole."""
    partial = path.with_name(f"{path.name}.{os.getpid()}.part")
    partial.write_text(json.dumps(asdict(message)))
    partial.replace(path)


def load_result(path: Path) -> Result:
    return Result.from_json(json.loads(path.read_text()))


def merge(ranks: list[Result]) -> Result:
    """The ranks' results as one. Each rank need only report what it holds."""
    failed = next((rank for rank in ranks if rank.outcome != "done"), None)
    if failed:
        return failed
    whole = Result(device=ranks[0].device, releases=ranks[0].releases, facts=ranks[0].facts)
    whole.model = ranks[0].model
    whole.ranks = [log for rank in ranks for log in rank.ranks]
    whole.horizon, whole.packed_rates = ranks[0].horizon, ranks[0].packed_rates
    whole.notes = list(dict.fromkeys(note for rank in ranks for note in rank.notes))
    whole.gaps = list(dict.fromkeys(gap for rank in ranks for gap in rank.gaps))
    whole.peak_memory = max((rank.peak_memory or 0 for rank in ranks), default=0) or None
    for name in ("recompute", "stage", "offload_optimizer", "offload_parameters"):
        seen = [value for rank in ranks if (value := getattr(rank.observed, name)) is not None]
        strength = ["none", "selective", "full"].index if name == "recompute" else int
        setattr(whole.observed, name, max(seen, key=strength, default=None))
    for rank in ranks:
        whole.observed.decay |= rank.observed.decay
        whole.observed.dropout |= rank.observed.dropout
        whole.observed.spreads |= rank.observed.spreads
    for index in range(min(len(rank.steps) for rank in ranks)):
        parts = [rank.steps[index] for rank in ranks]
        losses = [part.loss for part in parts if part.loss is not None]
        whole.steps.append(
            Step(
                samples=sorted({sample for part in parts for sample in part.samples}),
                rate=next((part.rate for part in parts if part.rate is not None), None),
                loss=sum(losses) / len(losses) if losses else None,
                grad_norm=next((part.grad_norm for part in parts if part.grad_norm is not None), None),
                changes={name: change for part in reversed(parts) for name, change in part.changes.items()},
                seconds=max(part.seconds for part in parts),
            )
        )
    return whole
