"""A file for each family, named for its `model_type`. It defines FAMILY, and is imported when needed."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from ..family import Family

# The families whose config `convert` writes. The first that describes a model is chosen.
_WRITTEN = ("gpt2", "llama", "qwen2", "mixtral", "bert")


def family_named(model_type: object) -> Family | None:
    """`model_type` is whatever a config.json holds under that key."""
    if not isinstance(model_type, str) or not model_type.isidentifier() or model_type.startswith("_"):
        return None
    return _load(model_type) if find_spec(f"{__name__}.{model_type}") else None


def written_families() -> Iterator[Family]:
    return map(_load, _WRITTEN)


def all_families() -> list[Family]:
    from pkgutil import iter_modules

    return [_load(module.name) for module in iter_modules(__path__)]


def _load(model_type: str) -> Family:
    family: Family = import_module(f"{__name__}.{model_type}").FAMILY
    return family
