"""A checkpoint in Megatron's own terms, whichever format held it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from cfgx.base.findings import CfgxError

from ...errors import NOT_WHOLE, unsupported
from ...state import LazyTensor, Slot
from ...storage.pickles import Record

Slots = dict[Slot, LazyTensor]
Args = Mapping[str, Any]
"""The job's parsed flags, by attribute. Each release has others, and a converted checkpoint only a few."""

TRACKER, TRAIN_STATE = "latest_checkpointed_iteration.txt", "train_state.pt"
COMMON_FILE = "common.pt"
CONVERTED = "converted"
"""The key under which a converted checkpoint has its `args` and `config`. Megatron would check `args`."""
LOADING_ARGUMENTS = """
    optimizer lr min_lr decoupled_lr decoupled_min_lr lr_decay_style override_opt_param_scheduler weight_decay
    adam_beta1 adam_beta2 adam_eps sgd_momentum hysteresis loss_scale_window num_experts
    tensor_model_parallel_size expert_model_parallel_size expert_tensor_parallel_size
    rotary_interleaved rotary_percent layernorm_zero_centered_gamma
""".split()  # noqa: SIM905
"""Those on which it depends what a job can load."""
SLOT_NAMES: dict[Slot, str] = {
    "master": "param",
    "exp_avg": "exp_avg",
    "exp_avg_sq": "exp_avg_sq",
    "momentum": "momentum_buffer",
}
UNDISTRIBUTED_MASTER = "fp32_param"
_SLOTS: dict[str, Slot] = {
    UNDISTRIBUTED_MASTER: "master",
    **{name: slot for slot, name in SLOT_NAMES.items()},
}


@dataclass
class Saved:
    """Tensors are whole, under the names of `names.own_name`."""

    folder: Path
    format: str
    common: Mapping[str, Any]
    """What every rank saves alike."""
    parameters: dict[str, Slots] = field(default_factory=dict)
    buffers: dict[str, LazyTensor] = field(default_factory=dict)
    optimizers: list[Mapping[str, Any]] = field(default_factory=list)
    """The state dict of each optimizer of the chain, for its groups, its step and its loss scale."""
    is_nameless: bool = False
    """Whether the optimizer's state came from flat buffers."""
    refusal: CfgxError | None = None
    """Why the optimizer cannot be read."""

    @contextmanager
    def reading_optimizer(self) -> Iterator[None]:
        """The weights are of use even where the optimizer's layout is not known."""
        try:
            yield
        except CfgxError as error:
            if error.finding.code == NOT_WHOLE:
                raise
            self.refusal, self.optimizers = error, []
            self.parameters = {name: {"weight": slots["weight"]} for name, slots in self.parameters.items()}

    def check_optimizer(self) -> None:
        """Others save their state under the same names."""
        if self.optimizers and self.optimizer_name not in ("adam", "sgd"):
            message = (
                f"its optimizer is {self.optimizer_name}, but cfgx converts only the state of Adam and SGD"
            )
            raise unsupported(self.folder, message, "Use --weights-only to convert only the weights.")

    @property
    def args(self) -> Args:
        args = self.common.get("args")
        return args.fields if isinstance(args, Record) else self.common.get(CONVERTED, {}).get("args", {})

    @property
    def optimizer_name(self) -> str:
        return str(self.args.get("optimizer") or "adam")

    def size(self, kind: str) -> int:
        """Of `tensor`, `pipeline`, `virtual_pipeline` or `expert` parallelism."""
        return self.args.get(f"{kind}_model_parallel_size") or 1

    @property
    def expert_tensor_size(self) -> int:
        return self.args.get("expert_tensor_parallel_size") or self.size("tensor")

    def slot(self, name: str) -> Slot:
        if name not in _SLOTS:
            raise self.unreadable(f"its optimizer has a state that cfgx does not know, {name}")
        return _SLOTS[name]

    def unreadable(self, message: str) -> CfgxError:
        hint = "Have Megatron load it and save it as torch_dist, with --dist-ckpt-optim-fully-reshardable."
        return unsupported(self.folder, message, hint)


def has_expert_optimizer(args: Args) -> bool:
    """Experts that are cut otherwise than the rest have the last optimizer of the chain to themselves."""
    has_own_size = args.get("expert_tensor_parallel_size") not in (
        None,
        args.get("tensor_model_parallel_size"),
    )
    return bool(args.get("num_experts")) and (has_own_size or args.get("expert_model_parallel_size", 1) > 1)


def chain_of(state: Any) -> list[Any]:
    """A chain of one optimizer is saved as that one, and a longer one as a list or by number."""
    if isinstance(state, Mapping) and 0 in state and "buckets_coalesced" not in state:
        return [state[number] for number in sorted(state)]
    return state if isinstance(state, list) else [state] if state else []


def inner_of(optimizer: Mapping[str, Any]) -> Mapping[str, Any]:
    """torch's own state dict, which all but the plain fp32 optimizer wrap."""
    inner: Mapping[str, Any] = optimizer.get("optimizer", optimizer)
    return inner
