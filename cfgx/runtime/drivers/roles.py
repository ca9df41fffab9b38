"""The names under which two sides compare their own models: a parameter's role, as in `3.mlp.up.weight`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

import torch

from . import shrinking

if TYPE_CHECKING:
    from cfgx.models import families, weight_map
    from cfgx.models.family import Family
else:
    families = import_module(".models.families", __package__)
    weight_map = import_module(".models.weight_map", __package__)

_PROJECTIONS = ["attention.query", "attention.key", "attention.value"]
_FUSED_EXPERTS = {"gate_up_proj": ("expert.gate", "expert.up"), "down_proj": ("expert.down",)}


def role_name(role: str, numbers: Sequence[int], kind: str) -> str:
    """`numbers` are those of the layer and the expert, where it is in one."""
    return ".".join([*map(str, numbers), role, kind])


@cache
def shared_weight(name: str, shape: tuple[int, ...]) -> torch.Tensor:
    rows = shrinking.values(name, shape[0], torch.Size(shape[1:]).numel())
    return torch.tensor(rows, device="cpu").view(shape)


def spread(tensor: torch.Tensor) -> list[float]:
    """For `Observed.spreads`."""
    return [tensor.numel(), float(tensor.detach().double().square().mean().sqrt())]


class ClassRoles:
    """The roles of a Transformers class's parameters. One that has none keeps its own name."""

    def __init__(self, model_type: str, heads: int, kv_heads: int) -> None:
        self._family: Family | None = families.family_named(model_type)
        self._heads = heads, kv_heads, kv_heads
        self._roles: dict[str, list[str]] = {}
        for role, module in self._family.names.items() if self._family else ():
            for spelling in {module, self._as_in_5(module)}:
                self._roles.setdefault(spelling, []).append(role)

    def _as_in_5(self, module: str) -> str:
        name = f"{module}."
        for old, new in self._family.renamed_in_5 if self._family else ():
            name = name.replace(old, new)
        return name.removesuffix(".")

    def modules(self, model: Any, role: str) -> list[Any]:
        named = model.named_modules()
        return [
            each for path, each in named if role in self._roles.get(weight_map.split_numbers(path)[0], ())
        ]

    def split(self, name: str, tensor: torch.Tensor) -> dict[str, torch.Tensor]:
        """Views of a whole parameter, each with a row for each output. A fused one may be cut by head."""
        path, _, kind = name.rpartition(".")
        module, numbers = weight_map.split_numbers(path)
        if kind in _FUSED_EXPERTS and self._family:
            parts = _FUSED_EXPERTS[kind]
            return {
                role_name(role, [*numbers, number], "weight"): part
                for number, expert in enumerate(tensor)
                for role, part in zip(parts, expert.chunk(len(parts)), strict=True)
            }
        roles = self._roles.get(module)
        if not roles or not self._family:
            return {name: tensor}
        if self._family.transposed and numbers and tensor.ndim == 2:
            tensor = tensor.T
        if sorted(roles) != sorted(_PROJECTIONS):
            pieces = tensor.chunk(len(roles))
        elif self._family.fused_by_head:
            roles, pieces = _PROJECTIONS, tensor.unflatten(0, (self._heads[0], 3, -1)).unbind(1)
        else:
            size = len(tensor) // sum(self._heads)
            roles, pieces = _PROJECTIONS, tensor.split([count * size for count in self._heads])
        return {role_name(role, numbers, kind): piece for role, piece in zip(roles, pieces, strict=True)}

    def shapes(self, model: Any) -> dict[str, list[int]]:
        return {
            role: _matrix_shape(role, part)
            for name, parameter in model.named_parameters()
            for role, part in self.split(name, parameter.detach()).items()
        }


def _matrix_shape(role: str, part: torch.Tensor) -> list[int]:
    if part.ndim == 1 or role.endswith(".bias"):
        return [part.numel()]
    return [part.shape[:-1].numel(), part.shape[-1]]
