"""Loading a generated module, and overriding its named constants."""

from __future__ import annotations

import importlib.machinery
import importlib.util
import os
import sys
from pathlib import Path
from types import ModuleType
from typing import Any

from .protocol import CannotRun, refusals


def load(path: str) -> Any:
    """Import the file at `path`, leaving nothing beside it."""
    name = f"cfgx_generated_{Path(path).stem}"
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(name, None, origin=path))
    module.__file__ = os.path.abspath(path)
    sys.modules[name] = module
    with refusals():
        try:
            exec(compile(Path(path).read_bytes(), module.__file__, "exec"), module.__dict__)
        except KeyError as error:
            if not str(error.args[0]).isupper():
                raise
            raise CannotRun(f"{Path(path).name} needs the environment variable {error.args[0]}") from error
    return module


def override(module: ModuleType, **constants: Any) -> None:
    """Set those of `constants` that the module has; it has each only where it uses it."""
    for name, value in constants.items():
        if hasattr(module, name):
            setattr(module, name, value)


def stand_in(module: ModuleType, function: str, replacement: Any, *, always: bool, used: list[str]) -> None:
    """Let `replacement` answer for `build_optimizer` or `build_scheduler`.

    It does so `always`, or where the module leaves the function to the user; then "optimizer" or
    "schedule" is added to `used`, for `Facts.unknown`.
    """
    original = getattr(module, function, None)

    def build(*args: Any, **kwargs: Any) -> Any:
        if not always and original is not None:
            try:
                return original(*args, **kwargs)
            except NotImplementedError:
                used.append("optimizer" if function == "build_optimizer" else "schedule")
        return replacement(*args, **kwargs)

    override(module, **{function: build})
