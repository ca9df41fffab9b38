"""`parameter_names.json`, in which a user names an optimizer's numbered states.

`trained` has the model's order, and `groups`, which may be left out, the members of each group.
"""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .errors import mismatch
from .matching import Shape
from .state import LazyTensor
from .storage.files import read_json

NAMES = "parameter_names.json"
ASK_FOR_NAMES = (
    f'Put {NAMES} in the step\'s folder, holding {{"trained": [n for n, p in model.named_parameters() if '
    'p.requires_grad], "groups": [the names in each of the optimizer\'s groups, in its order]}. '
    "--weights-only takes the weights without it."
)


def listed_order(folder: Path, known: Mapping[str, object]) -> list[str] | None:
    if not (folder / NAMES).is_file():
        return None
    names: Any = read_json(folder / NAMES).get("trained")
    if not _are_names(names):
        raise mismatch(folder / NAMES, '"trained" is not a list of distinct names', ASK_FOR_NAMES)
    for name in (name for name in names if name not in known):
        raise mismatch(folder / NAMES, f"it lists {name}, which the weights lack")
    return list(names)


def with_listed_groups(
    folder: Path, saved: Mapping[str, Any], shapes: Mapping[str, Shape]
) -> Mapping[str, Any]:
    """The optimizer's state dict, with `param_names` in its groups."""
    path, groups = folder / NAMES, saved["param_groups"]
    listed = read_json(path).get("groups") if path.is_file() else None
    if listed is None:
        return saved
    sizes = [len(group["params"]) for group in groups]
    if not (isinstance(listed, list) and [_are_names(each) and len(each) for each in listed] == sizes):
        raise mismatch(
            path, f'"groups" must have lists of names of the lengths {sizes}, as the optimizer has'
        )
    names = [name for each in listed for name in each]
    if not _are_names(names):
        raise mismatch(path, "it lists a parameter in two groups")
    for number, name in zip((number for group in groups for number in group["params"]), names, strict=True):
        states = (each for key, each in saved["state"].get(number, {}).items() if key != "step")
        if name not in shapes or any(isinstance(s, LazyTensor) and s.shape != shapes[name] for s in states):
            raise mismatch(path, f"state {number} does not fit {name}, which it lists in that place")
    named = [{**group, "param_names": each} for group, each in zip(groups, listed, strict=True)]
    return {**saved, "param_groups": named}


def _are_names(value: Any) -> bool:
    return isinstance(value, list) and len({each for each in value if isinstance(each, str)}) == len(value)
