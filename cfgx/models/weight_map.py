"""Where each parameter of Megatron's GPTModel or BertModel lies in a Transformers class.

One table gives Megatron's modules the roles of `parameters`, and a family gives the roles its own names.
A * is a layer's or an expert's number.
"""

import re
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from .architecture import Architecture
    from .family import Family

_WHOLE = slice(None)
_PROJECTIONS = ("attention.query", "attention.key", "attention.value")


class WeightBlock(NamedTuple):
    """A part of a Transformers tensor. A Megatron parameter is its blocks, stacked row-wise."""

    name: str
    place: tuple[int | slice | list[int], ...]
    transposed: bool = False

    def of(self, weights: Mapping[str, Any]) -> Any:
        part = weights[self.name][self.place]
        return part.T if self.transposed else part

    def store(self, weights: Mapping[str, Any], value: Any) -> None:
        weights[self.name][self.place] = value.T if self.transposed else value


class MegatronModule(NamedTuple):
    role: str
    split: Literal["rows", "columns", "not"] = "not"
    """What tensor parallelism divides. A bias is divided only with the rows."""


def _mlp(module: str, role: str) -> dict[str, MegatronModule]:
    return {
        f"{module}.linear_fc1": MegatronModule(f"{role}.in", "rows"),
        f"{module}.linear_fc2": MegatronModule(f"{role}.down", "columns"),
    }


_IN_LAYER = {
    "input_layernorm": MegatronModule("attention_norm"),
    "self_attention.linear_qkv": MegatronModule("attention.qkv", "rows"),
    "self_attention.linear_proj": MegatronModule("attention.output", "columns"),
    "self_attention.q_layernorm": MegatronModule("attention.query_norm"),
    "self_attention.k_layernorm": MegatronModule("attention.key_norm"),
    "self_attention.linear_q_proj": MegatronModule("attention.query", "rows"),
    "self_attention.linear_q_down_proj": MegatronModule("attention.query_down", "rows"),
    "self_attention.linear_q_up_proj": MegatronModule("attention.query_up", "rows"),
    "self_attention.linear_kv_down_proj": MegatronModule("attention.kv_down", "rows"),
    "self_attention.kv_layernorm": MegatronModule("attention.kv_down_norm"),
    "self_attention.linear_kv_up_proj": MegatronModule("attention.kv_up", "rows"),
    "pre_mlp_layernorm": MegatronModule("mlp_norm"),
    "mlp.router": MegatronModule("router"),
    **_mlp("mlp", "mlp"),
    **_mlp("mlp.experts.local_experts.*", "expert"),
    **_mlp("mlp.shared_experts", "shared_expert"),
}
MEGATRON_MODULES = {
    "embedding.word_embeddings": MegatronModule("embedding", "rows"),
    "embedding.position_embeddings": MegatronModule("positions"),
    "embedding.tokentype_embeddings": MegatronModule("token_types"),
    **{f"decoder.layers.*.{name}": module for name, module in _IN_LAYER.items()},
    "decoder.final_layernorm": MegatronModule("final_norm"),
    "output_layer": MegatronModule("head", "rows"),
    "lm_head.dense": MegatronModule("head_dense"),
    "lm_head.layer_norm": MegatronModule("head_norm"),
    "pooler.dense": MegatronModule("pooler"),
    "binary_head": MegatronModule("next_sentence"),
}
# Transformer Engine holds a norm in the linear layer after it.
_FUSED_NORMS = {
    "self_attention.linear_qkv.layer_norm_": "input_layernorm.",
    "mlp.linear_fc1.layer_norm_": "pre_mlp_layernorm.",
    "linear_q_up_proj.layer_norm_": "q_layernorm.",
    "linear_kv_up_proj.layer_norm_": "kv_layernorm.",
}


class WeightMap:
    """The map for one completed architecture. `interleaved` is Megatron's --rotary-interleaved.

    `rotated` is the share of each head that is rotated, and matters only with `interleaved`.
    """

    def __init__(
        self, family: "Family", model: "Architecture", *, interleaved: bool = False, rotated: float = 1.0
    ) -> None:
        self._family, self._model = family, model
        self._shapes = family.shapes(model)
        half = int(model.head_size * rotated) // 2 if interleaved else 0
        pairs = [channel for first in range(half) for channel in (first, first + half)]
        self._channels = [*pairs, *range(2 * half, model.head_size)]

    def blocks(self, parameter: str, rank: int = 0, ranks: int = 1) -> list[WeightBlock]:
        """One tensor-parallel rank's share of a parameter, named by its place in the whole model."""
        path, _, kind = local_name(parameter).rpartition(".")
        pattern, numbers = split_numbers(path)
        if pattern not in MEGATRON_MODULES:
            raise LookupError(f"Megatron's {parameter} has no counterpart in Transformers")
        role, split = MEGATRON_MODULES[pattern]

        def named(role: str) -> str:
            name = f"{numbered(self._family.names.get(role, role), numbers)}.{kind}"
            if name not in self._shapes:
                raise LookupError(f"Megatron's {parameter} has no counterpart in {self._family.class_name}")
            return name

        role = self._own_role(role, kind)
        if split != "rows":
            rank, ranks = (rank, ranks) if split == "columns" and kind == "weight" else (0, 1)
        if role == "attention.qkv":
            rows = _share(self._qkv_rows(), rank, ranks)
            runs = groupby(rows, key=lambda row: row[0])
            return [self._block(named(part), [row for _, row in run]) for part, run in runs]
        if role in ("attention.query_norm", "attention.key_norm") and self._model.qk_norm == "each head":
            return [self._block(named(role), self._channels)]
        if role.endswith(".in") and self._model.gated:
            owner = role.removesuffix(".in")
            return [self._part(named(f"{owner}.{part}"), 0, rank, ranks) for part in ("gate", "up")]
        return [self._part(named(role), int(split == "columns" and kind == "weight"), rank, ranks)]

    def _own_role(self, role: str, kind: str) -> str:
        """Some of Megatron's modules have another role in some models."""
        if role == "head" and kind == "bias":
            return "head_bias"
        if role == "head" and self._model.tied:
            return "embedding"
        is_latent = role == "attention.query_norm" and self._model.kv_rank
        return "attention.query_down_norm" if is_latent else role

    def _qkv_rows(self) -> list[tuple[str, int]]:
        """The role and the row of each of Megatron's rows. They come by group: queries, key, value."""
        model, size = self._model, self._model.head_size
        is_fused = len({self._family.names[role] for role in _PROJECTIONS}) == 1
        first_heads = (0, model.heads, model.heads + model.kv_heads) if is_fused else (0, 0, 0)
        counts = (model.heads // model.kv_heads, 1, 1)
        rows: list[tuple[str, int]] = []
        for group in range(model.kv_heads):
            for role, first, count in zip(_PROJECTIONS, first_heads, counts, strict=True):
                channels = range(size) if role == "attention.value" else self._channels
                for head in range(group * count, (group + 1) * count):
                    start = len(rows) if self._family.fused_by_head else (first + head) * size
                    rows += [(role, start + channel) for channel in channels]
        return rows

    def _part(self, name: str, axis: int, rank: int, ranks: int) -> WeightBlock:
        shape = self._shapes[name][::-1] if self._is_transposed(name) else self._shapes[name]
        width = shape[axis] // ranks
        share = slice(rank * width, (rank + 1) * width)
        return self._block(name, _WHOLE, share) if axis else self._block(name, share)

    def _block(self, name: str, rows: slice | list[int], columns: slice = _WHOLE) -> WeightBlock:
        if self._is_transposed(name):
            return WeightBlock(name, (columns, rows), transposed=True)
        return WeightBlock(name, (rows, columns)[: len(self._shapes[name])])

    def _is_transposed(self, name: str) -> bool:
        return self._family.transposed and len(self._shapes[name]) == 2 and bool(split_numbers(name)[1])


def renamings(family: "Family") -> list[tuple[str, str]]:
    """The parts of Megatron's names of norms, embedding and head that a family spells otherwise."""

    def own_part(name: str) -> str:
        return name.rpartition("*.")[2].removeprefix("decoder.").removeprefix("model.")

    modules = {role: own_part(name) for name, (role, _) in MEGATRON_MODULES.items()}
    pairs = []
    for role in ("attention_norm", "mlp_norm", "final_norm", "embedding", "head"):
        ours, theirs = modules[role], own_part(family.names[role])
        pairs += [(fused, f"{theirs}.") for fused, own in _FUSED_NORMS.items() if own == f"{ours}."]
        if ours != theirs:
            pairs.append((ours, theirs))
    return pairs


def numbered(pattern: str, numbers: Iterable[int]) -> str:
    """A name with a number for each of its wildcards."""
    return pattern.replace("*", "{}").format(*numbers)


def split_numbers(name: str) -> tuple[str, list[int]]:
    """The inverse of `numbered`."""
    parts = name.split(".")
    pattern = ".".join("*" if part.isdigit() else part for part in parts)
    return pattern, [int(part) for part in parts if part.isdigit()]


def local_name(parameter: str) -> str:
    """The name that a GPTModel of Megatron's own layers would give the parameter."""
    name = re.sub(r"^encoder\.", "decoder.", parameter)
    name = re.sub(r"experts\.(linear_fc\d\.(?:weight|bias))(\d+)$", r"experts.local_experts.\2.\1", name)
    for fused, own in _FUSED_NORMS.items():
        name = name.replace(fused, own)
    return name


def _share(rows: list[tuple[str, int]], rank: int, ranks: int) -> list[tuple[str, int]]:
    width = len(rows) // ranks
    return rows[rank * width : (rank + 1) * width]
