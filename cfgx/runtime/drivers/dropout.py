"""Turns dropout off for the compared steps, and notes where it would have acted, and at what rate."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch.nn import functional
from torch.nn.modules.module import register_module_forward_hook

from .protocol import ATTENTION_WEIGHTS

_LAYER_NUMBER = re.compile(r"\.(\d+)\.(.*)")


class DropoutWatch:
    """Names a site by the module with weights that ran last, so that it holds for any class and wrapper."""

    def __init__(self, hidden: int) -> None:
        self.rates: dict[str, float] = {}
        self._hidden = hidden
        self._modules: Callable[[], Iterable[tuple[str, Any]]] = tuple
        self._paths: dict[Any, str] = {}
        self._last = ""
        self._kept: dict[str, float] = {}  # by site, since that module ran: one may drop twice

    def turn_off(self) -> None:
        def dropout(tensor: Any, p: float, train: bool) -> Any:
            is_square = tensor.ndim > 2 and tensor.shape[-2] == tensor.shape[-1] != self._hidden
            self._note(p if train else 0.0, None if is_square else tensor.shape[-1])
            return tensor

        def attend(*args: Any, dropout_p: float = 0.0, **kwargs: Any) -> Any:
            self._note(args[4] if len(args) > 4 else dropout_p, None)
            return real_attend(*args[:4], *([0.0, *args[5:]] if len(args) > 4 else ()), **kwargs)

        real_attend = functional.scaled_dot_product_attention
        functional.scaled_dot_product_attention = attend
        # Every spelling of dropout in Python ends in one of these.
        torch._VF.dropout = torch._VF.dropout_ = torch.dropout = dropout

    def follow(self, modules: Callable[[], Iterable[tuple[str, Any]]]) -> None:
        """`modules` gives each with its path. It is asked late, since frameworks replace modules."""
        self._modules = modules
        register_module_forward_hook(self._ran)

    def _ran(self, module: Any, *_: object) -> None:
        if not module._parameters or module._modules:
            return
        if module not in self._paths:
            self._paths |= {each: path for path, each in self._modules()}
        if path := self._paths.setdefault(module, ""):
            self._last, self._kept = path, {}

    def _note(self, rate: float, width: int | None) -> None:
        is_recomputed = torch._C._current_graph_task_id() != -1  # then the modules run out of order
        if rate and not is_recomputed:
            site = self._site(width)
            self._kept[site] = self._kept.get(site, 1.0) * (1 - rate)
            self.rates[site] = round(1 - self._kept[site], 12)

    def _site(self, width: int | None) -> str:
        """`width` is None for the attention's weights."""
        found = _LAYER_NUMBER.search(self._last)
        if not found:
            return "the embedding" if re.search("embed|wte|wpe", self._last) else "the head"
        number, path = found.groups()
        if width is None:
            return f"layer {number}'s {ATTENTION_WEIGHTS}"
        block = "attention" if re.match(r"(self_)?(attn|attention)\.", path) else "MLP"
        return f"layer {number}'s {block} {'output' if width == self._hidden else 'interior'}"
