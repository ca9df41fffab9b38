"""A pipeline's weights, which are in a file for each layer."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from ...errors import not_whole, unsupported
from ...state import LazyTensor
from . import files
from .layer_names import tied_table

LAYER_FILE = re.compile(r"layer_(\d+)(?:-model_(\d+))?-model_states\.pt")
_TIED = "tied_modules."
Weights = dict[str, LazyTensor]


def load_layers(folder: Path) -> dict[int, Weights]:
    found = sorted(files.matching(folder, LAYER_FILE), key=lambda each: int(each[1]))
    if any(int(each[2] or 0) for each in found):
        message = "its pipeline's layers split themselves over the tensor ranks"
        raise unsupported(folder, message, "Convert it with DeepSpeed's ds_to_universal first.")
    return {int(each[1]): files.load_dict(folder / each[0]) for each in found}


def named_weights(folder: Path, layers: Mapping[int, Weights], known: Collection[str]) -> Weights:
    """Under the module's names. `known` are those that the stages list, of parameters and of buffers.

    A tied module is saved under the index of each layer that calls it, and named by its key.
    """
    indices = {name.partition(".")[0] for name in known}
    for index in sorted(int(index) for index in indices if index.isdigit()):
        if index not in layers:
            raise not_whole(folder / f"layer_{index:02}-model_states.pt", "the file is missing")
    tied: dict[str, set[str]] = {}
    for name in known:
        if name.startswith(_TIED):
            key, _, inner = name.removeprefix(_TIED).partition(".")
            tied.setdefault(key, set()).add(inner)
    weights: Weights = {}
    for index, layer in layers.items():
        keys = [key for key, inner in tied.items() if str(index) not in indices and inner <= layer.keys()]
        if len(keys) > 1 and all(tied[key] == layer.keys() for key in keys):
            continue  # whichever it is, the optimizer has all of it
        if len(keys) > 1:
            raise unsupported(folder, f"layer {index} may be the tied module {keys[0]} or {keys[1]}")
        prefix = _TIED + keys[0] if keys else index
        weights |= {f"{prefix}.{name}": tensor for name, tensor in layer.items()}
    return weights


def written_tie(layers: Mapping[int, Weights]) -> list[str]:
    """The name of a written job's tied embeddings, which no file of stage 0 gives."""
    blocks = (index for index, layer in layers.items() if any(name.startswith("block.") for name in layer))
    module = tied_table(layers.get(0, {}), next(blocks, 0))
    return [f"{module}.weight"] if module else []


def stage_parameters(folder: Path, names: Sequence[str], counts: Sequence[int]) -> list[list[str]]:
    """Stage 0 does not say which layers a stage has, only how many parameters its optimizer has."""
    tied = [name for name in names if name.startswith(_TIED)]
    rest, stages = [name for name in names if name not in tied], []
    for stage, count in enumerate(counts):
        shared = tied if stage in (0, len(counts) - 1) else []
        stages.append(shared + rest[: count - len(shared)])
        rest = rest[count - len(shared) :]
    if rest or [len(stage) for stage in stages] != list(counts):
        message = f"its layers have {len(names)} parameters, and its optimizers {sum(counts)} without names"
        hint = "A layer's file is missing, or layers are tied or frozen. ZeRO stage 1 saves the names."
        raise unsupported(folder, message, hint)
    return stages
