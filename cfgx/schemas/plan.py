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
        "What one data-parallel rank takes through one forward and backward pass.",
        unit="samples",
        weight="layout",
    )
    accumulation: Count | None = key_field(
        "How many passes one data-parallel rank makes for each optimizer step, a pipeline's included.",
        unit="micro-batches",
        weight="layout",
    )
    global_: Count | None = key_field(
        "What all ranks together consume for one optimizer step: micro x accumulation x data.",
        unit="samples",
        alias="global",
    )
    ramp: tuple[tuple[int, Count], ...] | None = key_field(
        "Pairs of a first optimizer step, counted from 0, and the global batch from there on. Empty "
        "where the batch never grows.",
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
        "All processes of the job: data x tensor x pipeline x context.", unit="ranks"
    )
    ranks_per_node: Count | None = key_field(
        "How many processes share one machine, and so its host memory.", unit="ranks"
    )
    data: Count | None = key_field(
        "How many replicas each see other samples and average their gradients.", unit="ranks"
    )
    tensor: Count | None = key_field(
        "Among how many ranks each layer's weight matrices are cut.", unit="ranks", neutral=1
    )
    pipeline: Count | None = key_field(
        "Into how many consecutive groups the layers are cut, each on ranks of its own.",
        unit="stages",
        neutral=1,
    )
    context: Count | None = key_field(
        "How many ranks each hold a part of one sequence, beside the tensor ranks.", unit="ranks", neutral=1
    )
    expert: Count | None = key_field(
        "Over how many of the data-parallel ranks the experts of a layer are spread.", unit="ranks", neutral=1
    )
    chunks: Count | None = key_field(
        "How many separate runs of layers each pipeline rank holds; above 1 the schedule is interleaved.",
        unit="chunks",
        neutral=1,
    )
    sequence: bool | None = key_field(
        "The tensor ranks also split the activations of norms and dropout along the tokens.", neutral=False
    )
    tensor_mode: Literal["1d", "2d", "2.5d", "3d", "sequence"] | None = key_field(
        "How the tensor ranks cut a matrix. Only ColossalAI's legacy layers know any but `1d`.", neutral="1d"
    )


class Precision(Section):
    weight = "rounding"

    dtype: Literal["fp32", "fp16", "bf16"] | None = key_field(
        "The number format of the forward and backward passes.",
        weight="training",
        if_missing="the job does not state its precision",
    )
    weights: Literal["master", "autocast", "half"] | None = key_field(
        "`master` is a 16-bit model with an fp32 copy for the update, `autocast` an fp32 model with "
        "16-bit operations, and `half` 16 bits alone."
    )
    gradients: Literal["fp32", "half"] | None = key_field(
        "The format in which the gradients of several micro-batches are added up."
    )
    fp8: bool | None = key_field("Matrix products take 8-bit inputs.", weight="training", neutral=False)
    loss_scale: Annotated[float, Field(gt=0)] | None = key_field(
        "The factor on the loss at the first step under fp16, which keeps small gradients from vanishing."
    )
    dynamic_scale: bool | None = key_field(
        "The loss scale falls after an overflow and grows after a quiet stretch, instead of staying fixed."
    )
    min_scale: Amount | None = key_field("The floor under a dynamic loss scale.")
    scale_window: Count | None = key_field(
        "How long no overflow must occur before the loss scale grows.", unit="steps"
    )
    hysteresis: Annotated[int, Field(ge=0)] | None = key_field(
        "How many overflows it takes to lower the loss scale.", unit="overflows"
    )

    def has_harmful_scale(self) -> bool:
        """Whether fp16 runs at a fixed scale so low that gradients vanish, or so high that they overflow."""
        is_fixed = self.dtype == "fp16" and self.dynamic_scale is False
        return is_fixed and self.loss_scale is not None and not 8 <= self.loss_scale <= 2**16


class Sharding(Section):
    weight = "layout"

    stage: Annotated[int, Field(ge=0, le=3)] | None = key_field(
        "What the data-parallel ranks split, as ZeRO counts: 0 nothing, 1 the optimizer's state, 2 "
        "also gradients, 3 also weights.",
        neutral=0,
    )


class Offload(Section):
    weight = "layout"

    optimizer: Device | None = key_field(
        "Where the optimizer's state lives when it is not on the GPU.", neutral="none"
    )
    parameters: Device | None = key_field(
        "Where the weights wait between uses when they are not on the GPU.", neutral="none"
    )
    fraction: Fraction | None = key_field(
        "The share of the optimizer's state that leaves the GPU.", unit="fraction"
    )
    path: str | None = key_field("The folder on the NVMe drive that takes the swapped tensors.")


class Recompute(Section):
    weight = "layout"

    mode: Literal["none", "selective", "full"] | None = key_field(
        "Which activations are dropped in the forward pass and computed again in the backward pass: "
        "none, attention's, or whole layers'.",
        neutral="none",
    )


class Optimizer(Section):
    name: str | None = key_field(
        "The update rule: `adam`, `sgd`, `lamb`, `lion`, `adagrad`, or a class's own name.",
        if_missing="the optimizer is built elsewhere",
    )
    lr: Amount | None = key_field(
        "The peak learning rate, which warm-up rises to and decay falls from.",
        if_missing="the optimizer is built elsewhere",
    )
    weight_decay: Amount | None = key_field(
        "How strongly each step pulls the weights towards zero.",
        if_missing="the optimizer is built elsewhere",
    )
    decay_mode: Literal["decoupled", "coupled"] | None = key_field(
        "`decoupled` shrinks the weights directly, as AdamW does; `coupled` adds an L2 term to the "
        "gradient, which Adam then rescales."
    )
    no_decay: Literal["none", "vectors", "names"] | None = key_field(
        "What weight decay spares: nothing, all 1-D parameters, or those that `no_decay_names` matches."
    )
    no_decay_names: tuple[str, ...] | None = key_field(
        "Parts of parameter names; a parameter that has one of them is spared from weight decay."
    )
    beta1: Fraction | None = key_field("How much of the running mean of the gradient each step keeps.")
    beta2: Fraction | None = key_field(
        "How much of the running mean of the squared gradient each step keeps."
    )
    eps: Amount | None = key_field("What is added to the update's denominator so that it is never zero.")
    momentum: Amount | None = key_field("How much of its previous direction SGD keeps.")
    clip_norm: Amount | None = key_field(
        "The limit on the L2 norm of all gradients together; 0 is off.",
        if_missing="the job does not show whether gradients are clipped",
    )


class Run(Section):
    steps: Annotated[int, Field(ge=0, le=2**62)] | None = key_field(
        "After how many optimizer updates training ends.",
        unit="steps",
        if_missing="the job does not say how many optimizer steps it runs",
    )
    epochs: Amount | None = key_field(
        "After how many passes over the data training ends, where no count of steps is given.", unit="epochs"
    )
    seed: int | None = key_field(
        "What the random generators start from, and so the first weights and the dropout masks.",
        weight="rounding",
    )
    log_interval: Count | None = key_field("How often progress is printed.", unit="steps", weight="reporting")
    eval_interval: Count | None = key_field(
        "How often the validation loss is measured.", unit="steps", weight="reporting"
    )
    eval_steps: Annotated[int, Field(ge=0)] | None = key_field(
        "How many global batches each evaluation takes; 0 is off.", unit="steps", weight="reporting"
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
