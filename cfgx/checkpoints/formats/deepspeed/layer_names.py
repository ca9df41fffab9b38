"""Between a family's names and those of a written job's pipeline, which start with a layer's index.

The layers are those of codegen/templates/pipeline_layers.py.
"""

import re
from collections.abc import Collection
from dataclasses import replace

from cfgx.models.families import family_named
from cfgx.models.family import Family

from ...state import RunState

# The index of the first block: positions and dropout are layers of their own. Other families are as Llama.
_FIRST_BLOCK = {"gpt2": 3, "gpt_neox": 2, "llama": 1}
_BLOCK = re.compile(r"(\d+)\.block\.")


def _prefixes(family: Family, blocks: int, is_tied: bool) -> dict[str, str]:
    """Each module's name in the model, with its name in the pipeline."""
    first, layers = _FIRST_BLOCK.get(family.model_type, 1), family.names["attention.output"].partition("*")[0]
    places = {
        "embedding": "tied_modules" if is_tied else 0,
        "positions": 1,
        "final_norm": first + blocks,
        "head": first + blocks + 1,
    }
    modules = {family.names[role]: place for role, place in places.items() if role in family.names}
    prefixes = {f"{module}.": f"{place}.{module.rpartition('.')[2]}." for module, place in modules.items()}
    return prefixes | {f"{layers}{number}.": f"{first + number}.block." for number in range(blocks)}


def _renamed(state: RunState, prefixes: dict[str, str]) -> RunState | None:
    """None if a tensor is in none of these modules. The result has no ties."""
    names: dict[str, str] = {}
    for name in (*state.parameters, *state.buffers):
        starts = (name[: dot.end()] for dot in re.finditer(r"\.", name))
        old = next((start for start in starts if start in prefixes), None)
        if old is None:
            return None
        names[name] = prefixes[old] + name.removeprefix(old)
    return replace(
        state,
        parameters={names[name]: slots for name, slots in state.parameters.items()},
        buffers={names[name]: tensor for name, tensor in state.buffers.items()},
        tied={},
        groups=[
            group._replace(names=tuple(names[name] for name in group.names if name in names))
            for group in state.groups
        ],
    )


def as_pipeline(state: RunState) -> RunState | None:
    """None if the model is not a decoder of a known family."""
    family = family_named((state.config or {}).get("model_type"))
    if family is None or not family.names.keys() >= {"embedding", "attention.output", "final_norm", "head"}:
        return None
    layers = family.names["attention.output"].partition("*")[0]
    blocks = {name.removeprefix(layers).partition(".")[0] for name in state.parameters if layers in name}
    is_tied = f"{family.names['head']}.weight" not in state.parameters
    return _renamed(state, _prefixes(family, len(blocks), is_tied))


def as_model(state: RunState) -> RunState:
    """A pipeline of the user's own layers keeps its names."""
    blocks = _block_indices(state.parameters)
    for model_type, first in _FIRST_BLOCK.items():
        family = family_named(model_type)
        assert family is not None
        table, head = (f"{family.names[role]}.weight" for role in ("embedding", "head"))
        if not blocks or blocks != set(range(first, first + len(blocks))):
            continue
        is_tied = any(name.startswith("tied_modules.") for name in state.parameters)
        prefixes = _prefixes(family, len(blocks), is_tied)
        model = _renamed(state, {new: old for old, new in prefixes.items()})
        if model is not None and table in model.parameters:
            return replace(model, tied={head: table} if is_tied else {})
    return state


def _block_indices(names: Collection[str]) -> set[int]:
    return {int(found[1]) for name in names if (found := _BLOCK.match(name))}


def tied_table(layer: Collection[str], first_block: int) -> str | None:
    """The module of a written pipeline's tied embeddings, if its first layer has these keys."""
    family = family_named(next((name for name, first in _FIRST_BLOCK.items() if first == first_block), None))
    if family is None or set(layer) != {"weight", "table.weight"}:
        return None
    return f"tied_modules.{family.names['embedding'].rpartition('.')[2]}"
