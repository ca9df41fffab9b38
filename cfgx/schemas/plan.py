"""The neutral description of a training job. Every reader fills one, and every writer starts from one."""

from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeGuard, cast

from pydantic import Field

from cfgx.base.values import Position
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.model import Model
from cfgx.schemas.objective import Objective
from cfgx.schemas.samples import Data
from cfgx.schemas.schedule import Schedule
from cfgx.schemas.section import Amount, Count, Fraction, KeyProperties, Section, Weight, key_field

Device = Literal["none", "cpu", "nvme"]


class Batch(Section):
    micro: Count | None = key_field(
        "The number of samples in one forward and backward pass on one data-parallel rank.",
        unit="samples",
        weight="layout",
    )
    accumulation: Count | None = key_field(
        "The gradient accumulation steps: the micro-batches that one data-parallel rank runs for each "
        "optimizer step, including those of a pipeline.",
        unit="micro-batches",
        weight="layout",
    )
    global_: Count | None = key_field(
        "The number of samples in one optimizer step on all GPUs together: micro x accumulation x data.",
        unit="samples",
        alias="global",
    )
    ramp: tuple[tuple[int, Count], ...] | None = key_field(
        "The batch size ramp-up, as pairs of an optimizer step (counted from 0) and the global batch size "
        "from that step on. It is empty if the batch size is constant.",
        neutral=(),
    )
    loss_mean: Literal["micro-batch", "token", "rank-token"] | None = key_field(
        "Whether a step's loss is the mean of its micro-batches' means, or the mean over all of its "
        "tokens. They differ where samples differ in length.",
        neutral="micro-batch",
    )


class Parallel(Section):
    weight = "layout"

    world: Count | None = key_field(
        "The world size, which is the number of GPUs (processes) of the job: data x tensor x pipeline x "
        "context.",
        unit="ranks",
    )
    ranks_per_node: Count | None = key_field(
        "The number of GPUs (processes) on one node. They share its host memory.", unit="ranks"
    )
    data: Count | None = key_field(
        "The data-parallel size: the number of model replicas that train on different samples and average "
        "their gradients.",
        unit="ranks",
    )
    tensor: Count | None = key_field(
        "The tensor-parallel size: the number of GPUs over which each layer's weight matrices are split.",
        unit="ranks",
        neutral=1,
    )
    pipeline: Count | None = key_field(
        "The pipeline-parallel size: the number of stages into which the layers are split, each on its own "
        "GPUs.",
        unit="stages",
        neutral=1,
    )
    context: Count | None = key_field(
        "The context-parallel size: the number of GPUs over which one sequence is split, in addition to "
        "tensor parallelism.",
        unit="ranks",
        neutral=1,
    )
    expert: Count | None = key_field(
        "The expert-parallel size: the number of data-parallel ranks over which the experts of a layer are "
        "distributed.",
        unit="ranks",
        neutral=1,
    )
    chunks: Count | None = key_field(
        "The number of model chunks (virtual stages) on each pipeline rank. Above 1, the schedule is "
        "interleaved.",
        unit="chunks",
        neutral=1,
    )
    sequence: bool | None = key_field(
        "Whether sequence parallelism is on: the tensor-parallel ranks also split the activations of norms "
        "and dropout along the sequence.",
        neutral=False,
    )
    tensor_mode: Literal["1d", "2d", "2.5d", "3d", "sequence"] | None = key_field(
        "The tensor-parallel mode. Only ColossalAI's legacy layers support a mode other than `1d`.",
        neutral="1d",
    )


class Precision(Section):
    weight = "rounding"

    dtype: Literal["fp32", "fp16", "bf16"] | None = key_field(
        "The data type of the forward and backward passes.",
        weight="training",
        if_missing="the job does not state its precision",
    )
    weights: Literal["master", "autocast", "half"] | None = key_field(
        "How the weights are stored: `master` is a 16-bit model with fp32 master weights, `autocast` is an "
        "fp32 model with 16-bit operations, and `half` is 16-bit weights only."
    )
    gradients: Literal["fp32", "half"] | None = key_field("The data type in which gradients are accumulated.")
    fp8: bool | None = key_field("Whether matrix multiplications use fp8.", weight="training", neutral=False)
    loss_scale: Annotated[float, Field(gt=0)] | None = key_field(
        "The initial loss scale in fp16, which keeps small gradients from underflowing."
    )
    dynamic_scale: bool | None = key_field(
        "Whether the loss scale is dynamic: it decreases after an overflow, and increases after many steps "
        "without one."
    )
    min_scale: Amount | None = key_field("The minimum of a dynamic loss scale.")
    scale_window: Count | None = key_field(
        "The number of steps without an overflow after which the loss scale increases.", unit="steps"
    )
    hysteresis: Annotated[int, Field(ge=0)] | None = key_field(
        "The number of overflows after which the loss scale decreases.", unit="overflows"
    )

    def has_harmful_scale(self) -> bool:
        """Whether fp16 runs at a fixed scale so low that gradients vanish, or so high that they overflow."""
        is_fixed = self.dtype == "fp16" and self.dynamic_scale is False
        return is_fixed and self.loss_scale is not None and not 8 <= self.loss_scale <= 2**16


class Sharding(Section):
    weight = "layout"

    stage: Annotated[int, Field(ge=0, le=3)] | None = key_field(
        "The ZeRO stage. Stage 0 shards nothing, 1 shards the optimizer state, 2 also the gradients, and 3 "
        "also the weights.",
        neutral=0,
    )


class Offload(Section):
    weight = "layout"

    optimizer: Device | None = key_field(
        "The device to which the optimizer state is offloaded.", neutral="none"
    )
    parameters: Device | None = key_field("The device to which the weights are offloaded.", neutral="none")
    fraction: Fraction | None = key_field(
        "The fraction of the optimizer state that is offloaded.", unit="fraction"
    )
    path: str | None = key_field("The directory on the NVMe drive for offloaded tensors.")


class Recompute(Section):
    weight = "layout"

    mode: Literal["none", "selective", "full"] | None = key_field(
        "Activation recomputation (gradient checkpointing): whether no activations, those of attention, or "
        "those of whole layers are recomputed in the backward pass.",
        neutral="none",
    )


class Optimizer(Section):
    name: str | None = key_field(
        "The optimizer: `adam`, `sgd`, `lamb`, `lion`, `adagrad`, or the name of a class.",
        if_missing="cannot find the code that builds the optimizer",
    )
    lr: Amount | None = key_field(
        "The peak learning rate, reached at the end of warm-up.",
        if_missing="cannot find the code that builds the optimizer",
    )
    weight_decay: Amount | None = key_field(
        "The strength with which each update pulls the weights toward zero.",
        if_missing="cannot find the code that builds the optimizer",
    )
    decay_mode: Literal["decoupled", "coupled"] | None = key_field(
        "`decoupled` shrinks the weights directly, as AdamW does; `coupled` adds an L2 term to the "
        "gradient, which Adam then rescales."
    )
    no_decay: Literal["none", "vectors", "names"] | None = key_field(
        "The parameters that get no weight decay: none, all 1-D parameters (biases and norms), or those "
        "that `no_decay_names` matches."
    )
    no_decay_names: tuple[str, ...] | None = key_field(
        "Parts of parameter names. A parameter whose name contains one of them gets no weight decay."
    )
    beta1: Fraction | None = key_field(
        "The decay rate of the moving average of the gradient (the first moment)."
    )
    beta2: Fraction | None = key_field(
        "The decay rate of the moving average of the squared gradient (the second moment)."
    )
    eps: Amount | None = key_field(
        "The epsilon that is added to the denominator of the update, to avoid division by zero."
    )
    momentum: Amount | None = key_field("The share of the previous update that SGD adds to the next one.")
    clip_norm: Amount | None = key_field(
        "The maximum global L2 norm for gradient clipping. 0 turns clipping off.",
        if_missing="the job does not show whether gradients are clipped",
    )


class Run(Section):
    steps: Annotated[int, Field(ge=0, le=2**62)] | None = key_field(
        "The number of optimizer updates after which training ends.",
        unit="steps",
        if_missing="the job does not say how many optimizer steps it runs",
    )
    epochs: Amount | None = key_field(
        "The number of epochs in the run, if no number of steps is given.", unit="epochs"
    )
    seed: int | None = key_field(
        "The random seed, which determines the initial weights and the dropout masks.",
        weight="rounding",
    )
    log_interval: Count | None = key_field("How often progress is printed.", unit="steps", weight="reporting")
    eval_interval: Count | None = key_field(
        "How often the validation loss is measured.", unit="steps", weight="reporting"
    )
    eval_steps: Annotated[int, Field(ge=0)] | None = key_field(
        "The number of global batches in each evaluation. 0 turns evaluation off.",
        unit="steps",
        weight="reporting",
    )
    tensorboard: str | None = key_field("The folder of the TensorBoard log.", weight="reporting")
    wandb_project: str | None = key_field("The Weights & Biases project of the run.", weight="reporting")
    wandb_name: str | None = key_field("The run's name in that project.", weight="reporting")


class Checkpoint(Section):
    weight = "reporting"

    save_interval: Count | None = key_field("How often a checkpoint is saved.", unit="steps")
    folder: str | None = key_field("Where the job saves its checkpoints.")
    load: str | None = key_field("Where the job looks for a checkpoint to resume from.")


class Plan(Section):
    """A training job in no framework's terms. Its keys are dotted, as in `batch.global`."""

    batch: Batch = Field(default_factory=Batch.model_construct)
    parallel: Parallel = Field(default_factory=Parallel.model_construct)
    precision: Precision = Field(default_factory=Precision.model_construct)
    sharding: Sharding = Field(default_factory=Sharding.model_construct)
    offload: Offload = Field(default_factory=Offload.model_construct)
    recompute: Recompute = Field(default_factory=Recompute.model_construct)
    optimizer: Optimizer = Field(default_factory=Optimizer.model_construct)
    schedule: Schedule = Field(default_factory=Schedule.model_construct)
    run: Run = Field(default_factory=Run.model_construct)
    model: Model = Field(default_factory=Model.model_construct)
    objective: Objective = Field(default_factory=Objective.model_construct)
    data: Data = Field(default_factory=Data.model_construct)
    checkpoint: Checkpoint = Field(default_factory=Checkpoint.model_construct)

    @classmethod
    def empty(cls) -> "Plan":
        """As `Plan()`, but without building the validator or inspecting the factories."""
        sections: dict[str, Any] = {name: kind.model_construct() for name, kind in _SECTIONS.items()}
        return cls.model_construct(set(), **sections)

    def get(self, key: PlanKey) -> Any:
        """The value at a dotted key, such as `batch.global`."""
        field = FIELDS[key]
        return getattr(getattr(self, field.section), field.attribute)

    def set(self, key: PlanKey, value: object) -> None:
        field = FIELDS[key]
        section: Section = getattr(self, field.section)
        section.assign(field.attribute, value)

    def having(self, values: Mapping[PlanKey, object]) -> "Plan":
        """A copy with these keys changed."""
        copy = self.model_copy(update={name: getattr(self, name).model_copy() for name in Plan.model_fields})
        for key, value in values.items():
            copy.set(key, value)
        return copy

    def clock(self, step: int) -> float:
        """The schedule's clock once `step` optimizer steps are finished."""
        ramp = self.batch.ramp
        return samples_before(ramp, step) / ramp[-1][1] if ramp else step

    def consumed_samples(self) -> int | None:
        """The samples that the whole run takes; None where its length or its batch is unknown."""
        if self.run.steps is None or self.batch.global_ is None:
            return None
        return samples_before(self.batch.ramp or ((0, self.batch.global_),), self.run.steps)

    def learning_rate(self, step: int) -> float:
        """The rate of the optimizer step that follows `step` finished ones."""
        return self.schedule.rate(self.clock(step), self.optimizer.lr or 0)

    def to_json(self) -> dict[str, dict[str, Any]]:
        sections: dict[str, dict[str, Any]] = {}
        for key in KEYS:
            section, name = key.split(".")
            sections.setdefault(section, {})[name] = self.get(key)
        return sections


def samples_before(ramp: tuple[tuple[int, int], ...], step: int) -> int:
    """The samples that the first `step` optimizer steps consume under a batch ramp."""
    ends = [*(first for first, _ in ramp[1:]), step]
    return sum(size * max(0, min(step, end) - first) for (first, size), end in zip(ramp, ends, strict=True))


class KeyField(NamedTuple):
    """Where a key's value is kept in the Plan, and what the key means."""

    section: str
    attribute: str
    properties: KeyProperties
    weight: Weight


_SECTIONS = {name: cast("type[Section]", holder.annotation) for name, holder in Plan.model_fields.items()}


def _fields() -> Iterator[tuple[PlanKey, KeyField]]:
    for section, kind in _SECTIONS.items():
        for name, field in kind.model_fields.items():
            (properties,) = (each for each in field.metadata if isinstance(each, KeyProperties))
            dotted = cast(PlanKey, f"{section}.{field.alias or name}")
            yield dotted, KeyField(section, name, properties, properties.weight or kind.weight)


FIELDS = dict(_fields())
KEYS = tuple(FIELDS)


def is_plan_key(text: str) -> TypeGuard[PlanKey]:
    return text in FIELDS


def plan_key(text: str) -> PlanKey:
    """A key that was put together at run time. Raises KeyError where the Plan has none of that name."""
    if not is_plan_key(text):
        raise KeyError(text)
    return text


class Origin(NamedTuple):
    """Where a value of the Plan came from. `given` is the command line; `detail` says how or why."""

    kind: Literal["stated", "default", "derived", "given", "unknown"]
    setting: str | None = None
    position: Position | None = None
    detail: str = ""
    inputs: tuple[str, ...] = ()

    def to_json(self) -> dict[str, object]:
        return {
            "kind": self.kind,
            "setting": self.setting,
            "path": self.position.path if self.position else None,
            "line": (self.position.line or None) if self.position else None,
            "detail": self.detail or None,
            "inputs": list(self.inputs),
        }
