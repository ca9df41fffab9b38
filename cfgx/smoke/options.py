"""How a smoke run is to be made."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cfgx.runtime.drivers.protocol import Native
from cfgx.runtime.drivers.verdict import LEFT_OUT

_OVER_TOKENS = {"token", "rank-token"}


class Options(NamedTuple):
    source_python: str | Path | None = None  # None: the environment of `cfgx env install`
    target_python: str | Path | None = None
    allow: Collection[str] = ()  # Plan keys or sections whose difference does not fail
    execute: bool = False  # import the Python files that the sides name
    target_is_generated: bool = False  # cfgx has just written the target, so its files may be imported
    device: str = "auto"  # auto | cpu | cuda
    timeout: float = 300.0  # seconds for one run of one side, not counting a kernel's compilation


def prepared(source: Native, target: Native, options: Options) -> tuple[Native, Native]:
    """The two sides as their drivers get them. One that states no world size runs on the other's."""
    world = source.get("world_size") or target.get("world_size")
    source, target = (side | {"world_size": side.get("world_size") or world} for side in (source, target))
    trust_target = options.execute or options.target_is_generated
    return _with_samples(_permitted(source, options.execute), _permitted(target, trust_target))


def _with_samples(source: Native, target: Native) -> tuple[Native, Native]:
    """Sides that both claim a mean over tokens get samples of unequal length, which put that to the test."""
    means = {side.get("loss_mean") for side in (source, target)}
    if not means & _OVER_TOKENS:
        return source, target
    if len(means - {"unknown"}) == 1 and not source.get("withheld") and not target.get("withheld"):
        return source | {"ragged": True}, target | {"ragged": True}
    note = f"{LEFT_OUT}samples of unequal length, on which the two sides may average the loss differently"
    return source | {"upgrades": [*(source.get("upgrades") or ()), note]}, target


def _permitted(native: Native, may_execute: bool) -> Native:
    """A side's settings without the Python files that may not be run, and with a word on that."""
    named = [key for key in ("module", "entry") if native.get(key)]
    if may_execute or native.get("generated"):
        return native
    said = {key: list(native.get(key) or ()) for key in ("upgrades", "gaps")}
    if "entry" in named:
        said["gaps"].append(f"{Path(native['entry']).name} changes the job, but runs only under --execute")
        said["unknown"] = ["optimizer", "schedule"]  # without it, the flags alone would be another job
    elif named:
        name = Path(native["module"]).name
        said["gaps"].append(f"{name} is not as cfgx writes it, so its own code runs only under --execute")
    elif any(native.get(key) for key in ("optimizer", "scheduler", "plugin")):
        said["upgrades"].append(f"{LEFT_OUT}its Python; the arguments read from it went to the framework")
    return native | said | dict.fromkeys(named) | {"withheld": named}
