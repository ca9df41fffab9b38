"""How a smoke run is to be made."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from cfgx.runtime.drivers.protocol import python_files, with_python_files
from cfgx.runtime.drivers.verdict import LEFT_OUT
from cfgx.smoke import blaming
from cfgx.smoke.judging_models import can_compare
from cfgx.translator.driver_input import DriverInput

_OVER_TOKENS = {"token", "rank-token"}
_READ_BY_CFGX = {"steps": "the number of steps", "recompute": "whether the script recomputes activations"}


class SmokeOptions(NamedTuple):
    """Where the two sides run, what of them may run, and what may differ."""

    source_python: str | Path | None = None  # None: the environment of `cfgx env install`
    target_python: str | Path | None = None
    allow: Collection[str] = ()  # Plan keys or sections whose difference does not fail
    execute: bool = False  # import the Python files that the sides name
    target_is_generated: bool = False  # cfgx has just written the target, so its files may be imported
    device: str = "auto"  # auto | cpu | cuda
    timeout: float = 300.0  # seconds for one run of one side, not counting a kernel's compilation


def prepared(
    source: DriverInput, target: DriverInput, options: SmokeOptions
) -> tuple[DriverInput, DriverInput]:
    """The two sides as their drivers get them. One that states no world size runs on the other's."""
    world = source.get("world_size") or target.get("world_size")
    both: DriverInput = {"compares_model": can_compare(source, target)}
    source, target = (
        side | both | {"world_size": side.get("world_size") or world} for side in (source, target)
    )
    source, target = _with_readings_named(source), _with_readings_named(target)
    trust_target = options.execute or options.target_is_generated
    return _with_samples(permitted(source, options.execute), permitted(target, trust_target), options.allow)


def _with_readings_named(native: DriverInput) -> DriverInput:
    """Where no setup module runs, the driver is told some things that it cannot ask the framework."""
    told = [what for key, what in _READ_BY_CFGX.items() if dict(native).get(key)]
    if not told or native.get("module"):
        return native
    note = f"{LEFT_OUT}{' and '.join(told)}, which the run takes from cfgx's reading of the job"
    noted: DriverInput = {"upgrades": [*(native.get("upgrades") or ()), note]}
    return native | noted


def _with_samples(
    source: DriverInput, target: DriverInput, allow: Collection[str]
) -> tuple[DriverInput, DriverInput]:
    """Samples of unequal length put a mean over tokens to the test, against the other side's mean.

    Two means over each micro-batch get none: they would differ only in how the same batch is cut.
    """
    means = {side.get("loss_mean") for side in (source, target)}
    if not means & _OVER_TOKENS:
        return source, target
    excused = len(means - {"unknown"}) > 1 and blaming.names(allow, "batch.loss_mean")
    if None not in means and not excused and not source.get("withheld") and not target.get("withheld"):
        return source | {"ragged": True}, target | {"ragged": True}
    note = f"{LEFT_OUT}samples of unequal length, on which the two sides may average the loss differently"
    return source | {"upgrades": [*(source.get("upgrades") or ()), note]}, target


def permitted(native: DriverInput, may_execute: bool) -> DriverInput:
    """A side's settings without the Python files that may not be run, and with a word on that."""
    if may_execute or native.get("generated"):
        return native
    files = python_files(native)
    bare = with_python_files(native, lambda path: None)
    upgrades, gaps = list(native.get("upgrades") or ()), list(native.get("gaps") or ())
    if "entry" in files:
        gaps.append(f"{Path(files['entry']).name} changes the job, but runs only under --execute")
        bare["unknown"] = ["optimizer", "schedule"]  # without it, the flags alone would be another job
    elif "module" in files:
        name = Path(files["module"]).name
        gaps.append(f"{name} is not as cfgx writes it, so its own code runs only under --execute")
    elif native.get("optimizer") or native.get("scheduler") or native.get("plugin"):
        upgrades.append(f"{LEFT_OUT}its Python; the arguments read from it went to the framework")
    return bare | {"upgrades": upgrades, "gaps": gaps, "withheld": list(files)}
