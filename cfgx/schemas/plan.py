"""The neutral description of a training job. Every reader fills one, and every writer starts from one."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, NamedTuple, TypeGuard, cast

from pydantic import Field

from cfgx.base.values import Position
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.schedule import Schedule
from cfgx.schemas.section import Amount, Count, Fraction, Section

Device = Literal["none", "cpu", "nvme"]


class Batch(Section):
    micro: Count | None = Field(None, description="Samples in one forward pass of one data-parallel rank.")
    accumulation: Count | None = Field(None, description="Micro-batches of one rank for each optimizer step.")
    global_: Count | None = Field(None, alias="global", description="Samples for each optimizer step.")
    ramp: tuple[tuple[int, Count], ...] | None = Field(
        None, description="(first optimizer step from 0, global batch) pairs, where the batch grows."
    )
    loss_mean: Literal["micro-batch", "token", "rank-token"] | None = Field(
        None, description="A mean of micro-batches, of all of a step's tokens, or of each rank's tokens."
    )


class Parallel(Section):
    world: Count | None = None
    ranks_per_node: Count | None = None
    data: Count | None = None
    tensor: Count | None = None
    pipeline: Count | None = None
    context: Count | None = Field(None, description="Ranks that share one sequence, beside the tensor ranks.")
    expert: Count | None = Field(None, description="Taken out of the data-parallel ranks.")
    chunks: Count | None = Field(None, description="Interleaved model chunks on each pipeline rank.")
    sequence: bool | None = Field(None, description="Activations are split along the tensor ranks.")
    tensor_mode: Literal["1d", "2d", "2.5d", "3d", "sequence"] | None = None


class Precision(Section):
    dtype: Literal["fp32", "fp16", "bf16"] | None = None
    weights: Literal["master", "autocast", "half"] | None = Field(
        None,
        description="A 16-bit model with fp32 master weights, an fp32 one under autocast, or 16-bit alone.",
    )
    gradients: Literal["fp32", "half"] | None = Field(None, description="What gradients accumulate in.")
    fp8: bool | None = None
    loss_scale: Annotated[float, Field(gt=0)] | None = Field(None, description="The first scale, under fp16.")
    dynamic_scale: bool | None = None
    min_scale: Amount | None = None
    scale_window: Count | None = None
    hysteresis: Annotated[int, Field(ge=0)] | None = None


class Sharding(Section):
    stage: Annotated[int, Field(ge=0, le=3)] | None = None


class Offload(Section):
    optimizer: Device | None = None
    parameters: Device | None = None
    fraction: Fraction | None = Field(None, description="The share of the optimizer state that is offloaded.")
    path: str | None = Field(None, description="The NVMe folder.")


class Recompute(Section):
    mode: Literal["none", "selective", "full"] | None = None


class Optimizer(Section):
    name: str | None = Field(None, description="adam, sgd, lamb, lion, adagrad, or a class's own name.")
    lr: Amount | None = Field(None, description="The peak rate.")
    weight_decay: Amount | None = None
    decay_mode: Literal["decoupled", "coupled"] | None = None
    no_decay: Literal["none", "vectors", "names"] | None = Field(
        None, description="What is spared from decay: nothing, 1-D parameters, or those in `no_decay_names`."
    )
    no_decay_names: tuple[str, ...] | None = None
    beta1: Fraction | None = None
    beta2: Fraction | None = None
    eps: Amount | None = None
    momentum: Amount | None = None
    clip_norm: Amount | None = Field(None, description="The limit on the global L2 norm; 0 is off.")


class Run(Section):
    steps: Annotated[int, Field(ge=0, le=2**62)] | None = Field(None, description="Optimizer steps.")
    epochs: Amount | None = None
    seed: int | None = None


class Model(Section):
    family: str | None = Field(None, description="gpt for any decoder-only transformer; else bert, t5, ...")
    layers: Count | None = None
    hidden: Count | None = None
    heads: Count | None = None
    kv_heads: Count | None = None
    head_size: Count | None = None
    ffn: Count | None = None
    sequence: Count | None = None
    max_positions: Count | None = None
    vocab: Count | None = None
    activation: str | None = Field(None, description="gelu, gelu-tanh, swiglu, squared-relu, ...")
    norm: Literal["layernorm", "rmsnorm"] | None = None
    norm_eps: Amount | None = None
    positions: str | None = Field(None, description="learned, rope, alibi, none, ...")
    rope_base: Amount | None = None
    tied: bool | None = None
    bias: bool | None = None
    qkv_bias: bool | None = None
    init_std: Amount | None = None
    hidden_dropout: Fraction | None = None
    attention_dropout: Fraction | None = None
    experts: Count | None = None
    experts_per_token: Count | None = None


class Plan(Section):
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

    def get(self, key: PlanKey) -> Any:
        """The value at a dotted key, such as `batch.global`."""
        section, field = _ATTRIBUTES[key]
        return getattr(getattr(self, section), field)

    def set(self, key: PlanKey, value: object) -> None:
        section, field = _ATTRIBUTES[key]
        setattr(getattr(self, section), field, value)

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


_ATTRIBUTES = {
    f"{section}.{field.alias or name}": (section, name)
    for section, holder in Plan.model_fields.items()
    for name, field in holder.annotation.model_fields.items()  # type: ignore[union-attr]
}
KEYS = cast(tuple[PlanKey, ...], tuple(_ATTRIBUTES))


def is_plan_key(text: str) -> TypeGuard[PlanKey]:
    return text in _ATTRIBUTES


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
