"""A file for each family, named for its `model_type`. It defines FAMILY, and is imported when needed."""

from __future__ import annotations

from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

from ..family import Family

# The families whose config `convert` writes. The first that describes a model is chosen.
_WRITTEN = (
    "llama",
    "gpt2",
    "gpt_neox",
    "mistral",
    "qwen2",
    "qwen3",
    "mixtral",
    "qwen3_moe",
    "deepseek_v3",
    "megatron_bert",
    "bert",
)


def family_named(model_type: object) -> Family | None:
    """`model_type` is whatever a config.json holds under that key."""
    name = model_type.replace("-", "_") if isinstance(model_type, str) else ""
    if not name.isidentifier() or name.startswith("_") or not find_spec(f"{__name__}.{name}"):
        return None
    family = _load(name)
    return family if family.model_type == model_type else None


def written_families() -> Iterator[Family]:
    return map(_load, _WRITTEN)


def all_families() -> list[Family]:
    from pkgutil import iter_modules

    return [_load(module.name) for module in iter_modules(__path__)]


def _load(model_type: str) -> Family:
    family: Family = import_module(f"{__name__}.{model_type}").FAMILY
    return family
