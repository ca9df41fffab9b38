"""Whole parameters under the keys of `torch_dist`."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product

from ... import tensors
from ...state import LazyTensor
from . import names

_NO_STATE = [None]


class Keys:
    """Where each parameter goes. Layers that are all alike are stacked, and experts always are."""

    def __init__(self, held: Iterable[str], stacks_layers: bool) -> None:
        places: dict[str, dict[tuple[int, ...], str]] = defaultdict(dict)
        for name in held:
            key, numbers = name, []
            if stacks_layers and (match := names.LAYER.fullmatch(name)):
                key, numbers = f"{match[1]}.{match[3]}", [int(match[2])]
            if (expert := names.expert_of(name)) is not None:
                key = key.replace(f"{names.EXPERTS}.{expert}.", "mlp.experts.experts.")
                numbers.append(expert)
            places[key][tuple(numbers)] = name
        self._grids: dict[str, tuple[tuple[int, ...], list[str]]] = {}
        for key, found in places.items():
            grid = tuple(number + 1 for number in max(found))
            self._grids[key] = grid, [found[cell] for cell in product(*map(range, grid))]

    def stacked(self, found: Mapping[str, LazyTensor]) -> dict[str, LazyTensor]:
        """A norm is there under each name that one kind of layers asks for."""
        entries: dict[str, LazyTensor] = {}
        for key, (grid, held) in self._grids.items():
            parts = [found[name] for name in held]
            whole = tensors.reshape(tensors.stack(parts), (*grid, *parts[0].shape)) if grid else parts[0]
            entries |= dict.fromkeys(_spellings(key), whole)
        return entries

    def extra_states(self) -> dict[str, object]:
        """Megatron asks for one of each linear layer, and Transformer Engine of norms and attention too."""
        modules = {key.rpartition(".")[0]: grid for key, (grid, _) in self._grids.items()}
        for module, grid in list(modules.items()):
            if module.endswith("linear_proj"):
                modules[module.replace("linear_proj", "core_attention")] = grid
        return {
            f"{module}._extra_state/shard_{_dotted(cell)}_{_dotted(grid or (1,))}": _NO_STATE
            for module, grid in modules.items()
            for cell in product(*map(range, grid or (1,)))
        }


def _spellings(key: str) -> Iterator[str]:
    yield key
    for norm, host in (names.norm_hosts(False) | names.norm_hosts(True)).items():
        if f".{norm}." in key:
            yield key.replace(f".{norm}.", f".{host}.layer_norm_")


def _dotted(numbers: tuple[int, ...]) -> str:
    return ".".join(map(str, numbers))
