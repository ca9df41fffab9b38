"""In a user's own process: the CPU stand-ins go in as each framework is imported. Standard library only.

CFGX_OBSERVER may name a module whose `attach(name)` is then told of that import too.
"""

from __future__ import annotations

import functools
import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

STAND_INS = {
    "deepspeed": "deepspeed",
    "colossalai": "colossalai",
    "colossalai.legacy": "colossalai_gpc",
    "transformers.training_args": "huggingface",
    # Not megatron.core: other frameworks' jobs import its data sets, and these replace much of torch.
    "megatron.training": "megatron_job",
}
"""The module of `standins` for each import."""


def watch() -> None:
    sys.meta_path.insert(0, _AfterImport())


@functools.cache
def stand_in(name: str) -> None:
    importlib.import_module(f".standins.{name}", __package__).install()


@functools.cache
def _has_gpu() -> bool:
    """Asked once, since the stand-ins change the answer."""
    return bool(importlib.import_module("torch").cuda.is_available())


def _attach(name: str) -> None:
    if name == "torch":
        # Counting does not start CUDA, after which the process could not fork.
        if not sys.modules["torch"].cuda.device_count():
            stand_in("pytorch")
    elif importlib.util.find_spec("torch") and not _has_gpu():
        stand_in("pytorch")
        stand_in(STAND_INS[name])
    if observer := os.environ.get("CFGX_OBSERVER"):
        importlib.import_module(observer).attach(name)


class _AfterImport:
    """An import hook. One framework may import another, so each waits until the outermost is whole."""

    def __init__(self) -> None:
        self._watched = {"torch", *STAND_INS}
        self._imported: list[str] = []
        self._depth = 0

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name not in self._watched:
            return None
        self._watched.remove(name)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._watched.add(name)  # a search need not lead to an import
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_attach(module: ModuleType) -> None:
                self._depth += 1
                try:
                    execute(module)
                    self._finish(name, module)
                finally:
                    self._depth -= 1

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec

    def _finish(self, name: str, module: ModuleType) -> None:
        self._watched.discard(name)
        parent, _, child = name.rpartition(".")
        if parent:  # Python does this only after the hook, and the stand-ins need it now
            setattr(sys.modules[parent], child, module)
        if name == "torch":  # at once, before a framework takes names from it
            _attach(name)
        else:
            self._imported.append(name)
        while self._depth == 1 and self._imported:
            _attach(self._imported.pop(0))
