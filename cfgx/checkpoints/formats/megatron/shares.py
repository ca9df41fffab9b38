"""The part of a parameter that one tensor-parallel rank holds."""

from collections import defaultdict
from math import isclose, isnan, prod

from cfgx.models.weight_map import MEGATRON_MODULES, local_name, split_numbers

from ... import tensors
from ...errors import mismatch
from ...state import LazyTensor, Slot
from .names import expert_of
from .saved import Args, Saved, Slots

_PROBED = 32
# The most that rounding a master to the weight's dtype changes it: relatively, and near zero.
_ROUNDING = {"bfloat16": (2**-8, 2**-133), "float16": (2**-11, 2**-24)}


def uses_engine(args: Args) -> bool:
    """Whether the layers are Transformer Engine's."""
    return args.get("transformer_impl") == "transformer_engine" and args.get("spec") != ["local"]


class Shares:
    """Cuts whole tensors as the saving ranks did, and gathers what they saved."""

    def __init__(self, saved: Saved) -> None:
        self._saved = saved
        self._found: dict[str, dict[Slot, dict[int, LazyTensor]]] = defaultdict(lambda: defaultdict(dict))

    def cut(self, name: str, whole: LazyTensor, rank: int) -> LazyTensor:
        axis, ranks, parts = self._cutting(name)
        width = whole.shape[axis] // (ranks * parts)
        starts = [(part * ranks + rank % ranks) * width for part in range(parts)]
        return tensors.concatenate([tensors.narrow(whole, axis, start, width) for start in starts], axis)

    def add(self, name: str, rank: int, slots: Slots) -> None:
        for slot, tensor in slots.items():
            self._found[name][slot].setdefault(rank, tensor)

    def joined(self) -> dict[str, Slots]:
        return {
            name: {slot: self._join(name, by_rank) for slot, by_rank in slots.items()}
            for name, slots in self._found.items()
        }

    def _join(self, name: str, by_rank: dict[int, LazyTensor]) -> LazyTensor:
        axis, ranks, parts = self._cutting(name)
        if ranks == 1:
            return by_rank[0]
        if len(by_rank) != ranks or len({(share.shape, share.dtype) for share in by_rank.values()}) > 1:
            raise mismatch(self._saved.folder, f"the ranks' parts of {name} do not fit together")
        width = by_rank[0].shape[axis] // parts
        pieces = [(by_rank[rank], part * width) for part in range(parts) for rank in range(ranks)]
        return tensors.concatenate([tensors.narrow(share, axis, at, width) for share, at in pieces], axis)

    def _cutting(self, name: str) -> tuple[int, int, int]:
        """The axis, the ranks among which it is cut, and the parts that are each cut: gate and up."""
        saved, args = self._saved, self._saved.args
        ranks = saved.size("tensor") if expert_of(name) is None else saved.expert_tensor_size
        path, _, kind = local_name(name).rpartition(".")
        if ranks == 1 or kind == "gate_weight":
            return 0, 1, 1
        module = MEGATRON_MODULES.get(split_numbers(path)[0])
        if module is None:
            raise saved.unreadable(f"cfgx does not know how tensor parallelism splits {name}")
        if module.split == "columns" and kind == "weight":
            return 1, ranks, 1
        if module.split != "rows" or (path.endswith("_down_proj") and uses_engine(args)):
            return 0, 1, 1
        is_gated = any(map(args.get, ("swiglu", "quick_geglu", "gated_linear_unit")))
        return 0, ranks, 2 if is_gated and module.role.endswith(".in") else 1


def is_master_of(master: LazyTensor, weight: LazyTensor) -> bool:
    """By the elements at both ends, which show whether it was looked for in the right place."""
    size = prod(weight.shape)
    count, (relative, absolute) = min(size, _PROBED), _ROUNDING.get(weight.dtype, (0.0, 0.0))

    def is_near(one: float, other: float) -> bool:
        return isclose(one, other, rel_tol=relative, abs_tol=absolute) or (isnan(one) and isnan(other))

    for start in {0, size - count}:
        ours, theirs = (tensors.values(tensors.stretch(each, start, (count,))) for each in (master, weight))
        if not all(map(is_near, ours, theirs)):
            return False
    return True
