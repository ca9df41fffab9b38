"""Where the modules of a Transformers class lie in Megatron's GPTModel.

Each kind of mapping is one way to arrange and to split a module's weight and bias. A * is a layer's number.
"""

from collections.abc import Iterable
from typing import NamedTuple


class Norm(NamedTuple):
    """Whole on each tensor-parallel rank."""

    megatron: str
    transformers: str
    fused_into: str | None = None
    """The linear layer that holds it under Transformer Engine, as `layer_norm_weight`."""


class VocabParallel(NamedTuple):
    """An embedding or a head, whose rows are split among the ranks."""

    megatron: str
    transformers: str


class RowParallel(NamedTuple):
    """The weight is split by input, and the bias is whole."""

    megatron: str
    transformers: str


class GatedMLP(NamedTuple):
    """A rank holds its rows of the gate, and then its rows of the up projection."""

    megatron: str
    gate: str
    up: str


class FusedQKV(NamedTuple):
    """The rows come by query group: its queries, its key and its value. Ranks hold whole groups."""

    megatron: str
    query: str
    key: str
    value: str


ModuleMapping = Norm | VocabParallel | RowParallel | GatedMLP | FusedQKV


class ModuleMap:
    """The mappings of all of a family's modules."""

    def __init__(self, *mappings: ModuleMapping) -> None:
        self.mappings = mappings

    def find(self, module: str) -> tuple[ModuleMapping, list[int]]:
        """The mapping of one of Megatron's modules, and the numbers that its wildcards stand for."""
        parts = module.split(".")
        pattern = ".".join("*" if part.isdigit() else part for part in parts)
        for mapping in self.mappings:
            if mapping.megatron == pattern:
                return mapping, [int(part) for part in parts if part.isdigit()]
        raise LookupError(f"Megatron's module {module} has no counterpart in Transformers")

    def renamings(self) -> list[tuple[str, str]]:
        """The parts of Megatron's names of norms, embedding and head that Transformers spells otherwise."""
        pairs = []
        for mapping in self.mappings:
            if isinstance(mapping, Norm | VocabParallel):
                ours, theirs = _own_part(mapping.megatron), _own_part(mapping.transformers)
                if isinstance(mapping, Norm) and mapping.fused_into:
                    pairs.append((f"{_own_part(mapping.fused_into)}.layer_norm_", f"{theirs}."))
                if ours != theirs:
                    pairs.append((ours, theirs))
        return pairs


def numbered(pattern: str, numbers: Iterable[int]) -> str:
    """A name with a number for each of its wildcards."""
    return pattern.replace("*", "{}").format(*numbers)


def _own_part(name: str) -> str:
    """Without the layer or the stack that holds the module."""
    return name.rpartition("*.")[2].removeprefix("decoder.").removeprefix("model.")
