"""Loading a generated module, and overriding its named constants."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from pathlib import Path
from types import ModuleType
from typing import Any

from . import verdict
from .protocol import RAMP_GAP, CannotRun, Facts, refusals

# A module reads what cfgx could not know from the environment. These let it load: with one of the first
# two kinds, both sides go on to run the stand-in, so the value itself is never compared.
_OPTIMIZER_INPUTS = {"LEARNING_RATE": "1e-3", "BETA1": "0.9", "BETA2": "0.999", "EPS": "1e-8"}
_OPTIMIZER_INPUTS |= {"MOMENTUM": "0", "WEIGHT_DECAY": "0", "DECOUPLED_DECAY": "1", "NO_DECAY": ""}
_SCHEDULE_INPUTS = dict.fromkeys(("FIRST_LR", "START_LR", "MIN_LR", "LOWEST_LR", "WARMUP_START"), "0")
_SCHEDULE_INPUTS |= dict.fromkeys(("WARMUP_END", "DECAY_START", "STEPS_PER_EPOCH"), "1")
_SCHEDULE_INPUTS |= dict.fromkeys(("DECAY_GAIN", "DECAY_POWER", "DECAY_FACTOR"), "1")
_SCHEDULE_INPUTS |= dict.fromkeys(("DECAY_END", "DECAY_PERIOD"), "1000000")
_OTHER_INPUTS = {"CLIP_NORM": "1"}  # the default that Megatron and DeepSpeed fall back to as well

_loaded: list[ModuleType] = []
_ramps: list[tuple[Callable[[int], int], int]] = []  # the job's `global_batch`, and its final size


def load(path: str) -> Any:
    """Import the file at `path`, leaving nothing beside it."""
    name = f"cfgx_generated_{Path(path).stem}"
    module = ModuleType(name)
    module.__file__ = os.path.abspath(path)
    sys.modules[name] = module
    with refusals():
        code = compile(Path(path).read_bytes(), module.__file__, "exec")
        while True:
            try:
                exec(code, module.__dict__)
                break
            except KeyError as error:
                missing = str(error.args[0])
                if not missing.isupper() or missing in os.environ:
                    raise
                _supply(missing, Path(path).name)
        _loaded.append(module)
        if hasattr(module, "BATCH_RAMP"):
            verdict.gap(RAMP_GAP)
            _ramps.append((module.global_batch, module.BATCH_RAMP[-1][1]))
    return module


def complete_model(model: Any) -> None:
    """Let the job's own code add to `model` what its class lacks, as its `setup` does."""
    for module in _loaded:
        if hasattr(module, "complete_model"):
            module.complete_model(model)


def end_ramp(facts: Facts) -> None:
    """The drivers hold a ramp at its final size, which a short run never reaches. Report its last step's."""
    if _ramps and facts.steps and facts.global_batch:
        global_batch, final = _ramps.pop()
        facts.global_batch = facts.global_batch * global_batch(facts.steps - 1) // final


def _supply(name: str, file: str) -> None:
    value = (_OPTIMIZER_INPUTS | _SCHEDULE_INPUTS | _OTHER_INPUTS).get(name)
    if value is None:
        raise CannotRun(f"{file} needs the environment variable {name}")
    os.environ[name] = value
    if name in _OTHER_INPUTS:
        verdict.gap(f"{name} is not known, so it ran as {value}")
    else:
        verdict.unknown.append("optimizer" if name in _OPTIMIZER_INPUTS else "schedule")


def override(module: ModuleType, **constants: Any) -> None:
    """Set those of `constants` that the module has; it has each only where it uses it."""
    for name, value in constants.items():
        if hasattr(module, name):
            setattr(module, name, value)


def stand_in(module: ModuleType, function: str, replacement: Any, *, always: bool, used: list[str]) -> None:
    """Let `replacement` answer for `build_optimizer`, `parameter_groups` or `build_scheduler`.

    It does so `always`, or where the module leaves the function to the user; then "optimizer" or
    "schedule" is added to `used`, for `Facts.unknown`.
    """
    original = getattr(module, function, None)

    def build(*args: Any, **kwargs: Any) -> Any:
        if not always and original is not None:
            try:
                return original(*args, **kwargs)
            except NotImplementedError:
                used.append("schedule" if function == "build_scheduler" else "optimizer")
        return replacement(*args, **kwargs)

    override(module, **{function: build})
