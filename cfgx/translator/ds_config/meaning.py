"""What the keys and values of a config mean to DeepSpeed. The readers and the rules both ask here."""

import re
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.schemas.keys import schema

if TYPE_CHECKING:
    from cfgx.schemas.key_types import PlanKey

DEEPSPEED = "deepspeed"
AUTO = "auto"
TOTAL = "train_batch_size"
MICRO = "train_micro_batch_size_per_gpu"
ACCUMULATION = "gradient_accumulation_steps"
CLIPPING = "gradient_clipping"
ZERO = "zero_optimization"
STAGE = f"{ZERO}.stage"
OFFLOAD = f"{ZERO}.offload_optimizer"

DTYPES = {
    "fp16": "fp16",
    "float16": "fp16",
    "half": "fp16",
    "bf16": "bf16",
    "bfloat16": "bf16",
    "fp32": "fp32",
    "float32": "fp32",
    "float": "fp32",
}
"""The Plan's name for each spelling of a floating-point type."""

LOSS_SCALE_KEYS: "dict[PlanKey, str]" = {
    "precision.min_scale": "min_loss_scale",
    "precision.scale_window": "loss_scale_window",
    "precision.hysteresis": "hysteresis",
}
"""The keys of the `fp16` section that tune a dynamic scale."""

_SWITCH_WORDS = {
    **dict.fromkeys(("1", "on", "t", "true", "y", "yes"), True),
    **dict.fromkeys(("0", "off", "f", "false", "n", "no"), False),
}


class OffloadSection(NamedTuple):
    """One of the two things that ZeRO can offload, and the keys that ask for it."""

    key: "PlanKey"
    path: str
    lowest_stage: int
    old_switch: str
    """Deprecated. It stands for the device `cpu`."""
    removed_switch: str | None = None
    """What early releases called `old_switch`."""

    @property
    def name(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def device(self) -> str:
        return f"{self.path}.device"

    def stated_switch(self, stated: Collection[str]) -> str | None:
        return next((path for path in (self.old_switch, self.removed_switch) if path in stated), None)

    def deciding_key(self, stated: Collection[str]) -> str:
        """`device`, unless the config states only an old switch."""
        switch = self.stated_switch(stated)
        return self.device if switch is None or self.device in stated else switch


OPTIMIZER_OFFLOAD = OffloadSection("offload.optimizer", OFFLOAD, 1, f"{ZERO}.cpu_offload")
PARAMETER_OFFLOAD = OffloadSection(
    "offload.parameters",
    f"{ZERO}.offload_param",
    3,
    f"{ZERO}.cpu_offload_param",
    f"{ZERO}.cpu_offload_params",
)
OFFLOADS = (OPTIMIZER_OFFLOAD, PARAMETER_OFFLOAD)

GATHER_WEIGHTS = f"{ZERO}.stage3_gather_16bit_weights_on_model_save"
OLD_GATHER_WEIGHTS = f"{ZERO}.stage3_gather_fp16_weights_on_model_save"
RENAMED = {
    **{offload.old_switch: offload.path for offload in OFFLOADS},
    OLD_GATHER_WEIGHTS: GATHER_WEIGHTS,
    "hybrid_engine.enable_cuda_graph": "hybrid_engine.enable_graph_capture",
}
"""The deprecated keys that DeepSpeed maps to new ones."""


def is_shadowed(path: str, table: Table) -> bool:
    """Whether this section of `table` is never read: `bfloat16`, where `bf16` is there too."""
    return path == "bfloat16" and table.get("bf16") is not None


def default_of(path: str, release: str | None, stated: Collection[str]) -> Any:
    """What holds for a key that is not among the `stated` paths."""
    key = schema(DEEPSPEED).get(path)
    if key is None:
        return None
    default = key.default_in(release)
    for offload in OFFLOADS:
        # Early releases default to the CPU, but only within a section that is there.
        if path == offload.device and default == "cpu":
            return default if any(f"{each}.".startswith(f"{offload.path}.") for each in stated) else "none"
    return default


def is_validated(path: str, release: str | None) -> bool:
    """Whether a pydantic model reads the key. It converts text, drops "auto", and refuses what it lacks."""
    section = schema(DEEPSPEED).get(path.rpartition(".")[0])
    return section is not None and "strict" in section.at(release).marks


def switch_of(path: str, value: object, release: str | None) -> bool | None:
    """Whether the value turns the key on; None where it is refused. Unless validated, any text is on."""
    return as_switch(value) if value is not None and is_validated(path, release) else bool(value)


def stage_of_switch(value: object) -> int:
    """The stage where `zero_optimization` is a switch, and no section."""
    return 1 if value else 0


def enabled_precision(switches: Mapping[str, bool | Unknown]) -> str | Unknown:
    """The first section that is on, such as `fp16`, or `fp32` where all are known to be off."""
    on = [name for name, switch in switches.items() if switch is True]
    if "fp16" in on and "bf16" in on:
        return Unknown("fp16 and bf16 are both enabled, which DeepSpeed rejects")
    if on:
        return on[0]
    unknown = first_unknown(switches.values())
    return "fp32" if unknown is None else unknown


def as_switch(value: object) -> bool | None:
    """As a validated section converts it; None where that would refuse it."""
    if isinstance(value, str):
        return _SWITCH_WORDS.get(value.lower())
    return bool(value) if isinstance(value, int | float) and value in (0, 1) else None


def as_number(value: object) -> float | None:
    """As a validated section converts it; None where that would refuse it."""
    if isinstance(value, str):
        try:
            return float(value)
        except ValueError:
            return None
    return value if isinstance(value, int | float) else None


def is_whole(value: object) -> bool:
    """Whether a validated section takes it for an integer."""
    if isinstance(value, str):
        return re.fullmatch(r"\s*[-+]?\d+(?:_\d+)*(?:\.0*)?\s*", value) is not None
    return isinstance(value, int) or (isinstance(value, float) and value.is_integer())
