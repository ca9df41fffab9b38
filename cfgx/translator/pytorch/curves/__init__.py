"""What each library's scheduler class computes, in the terms of the Plan's schedule. One file a library."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from importlib import import_module

from cfgx.translator.pytorch.curves.curve import Curve

__all__ = ["CURVES", "Curve"]

_LIBRARIES = ("colossalai", "deepspeed", "torch", "transformers")


class _Curves:
    """A library's file is imported when one of its classes is asked for."""

    def __contains__(self, scheduler: tuple[str, str]) -> bool:
        library, name = scheduler
        return library in _LIBRARIES and name in _readers(library)

    def __getitem__(self, scheduler: tuple[str, str]) -> Callable[[Curve], None]:
        library, name = scheduler
        return _readers(library)[name]


def _readers(library: str) -> Mapping[str, Callable[[Curve], None]]:
    readers: Mapping[str, Callable[[Curve], None]] = import_module(f"{__name__}.{library}").READERS
    return readers


CURVES = _Curves()
"""By library and class, the function that puts its schedule."""
