"""Where a job's checkpoint is. Most jobs have none here, so this imports no checkpoint's reader."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cfgx.base.values import Position
from cfgx.job.job import LAUNCH_FILE
from cfgx.job.launch import Launch
from cfgx.syntax.python.values import Call
from cfgx.translator.own_code import launch_beside, own_launch
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import loaded_checkpoint, takes_converted

_OWN_STEPS = {"megatron": "iter_", "huggingface": "checkpoint-"}


class Place(NamedTuple):
    path: Path
    position: Position
    """Where the job names it."""
    is_certain: bool = True
    """False where the job loads it under a condition that cannot be decided."""


def find(reading: Reading, path: object, position: Position | None) -> Place | None:
    """A relative path counts from the job's own folder, or else from the working one."""
    if not isinstance(path, str) or not path:
        return None
    launch = _launch(reading)
    relative = os.path.join(launch.folder, path) if launch else path
    for each in (os.path.normpath(os.path.join(base, relative)) for base in (reading.job.folder, "")):
        if os.access(each, os.R_OK | (os.X_OK if os.path.isdir(each) else 0)):
            return Place(Path(each), position or Position(reading.path))
    return None


def loaded_by(
    reading: Reading, calls: Iterable[Call], method: str, index: int, keyword: str
) -> tuple[Place, Call] | None:
    """The path that the train script passes to a method, with the call."""
    for call in calls:
        if call.method == method and (place := find(reading, call.argument(index, keyword), call.position)):
            return place._replace(is_certain=not call.guards), call
    return None


def has_written_program(reading: Reading) -> bool:
    return bool(reading.native.get("module") or reading.native.get("written_program"))


def is_written(reading: Reading) -> bool:
    """Also where a written entry.py runs the user's own program."""
    is_launched = os.path.basename(reading.job.source.path) == LAUNCH_FILE
    return has_written_program(reading) or (is_launched and takes_converted(reading.job))


def newest(folder: Path, prefix: str) -> Path | None:
    """Of the folders that are named by their step."""
    steps = [each for each in folder.glob(f"{prefix}*") if each.name.removeprefix(prefix).isdecimal()]
    return max(filter(Path.is_dir, steps), key=step_of, default=None)


def step_of(folder: Path) -> int:
    return int(folder.name.replace("_", "-").rpartition("-")[2])


def own_checkpoint(reading: Reading) -> Place | None:
    """The newest that a written job has saved in OUTPUT_DIR."""
    launch = _launch(reading) if is_written(reading) else None
    word = launch.environment.get("OUTPUT_DIR") if launch else None
    place = find(reading, word.value, word.position) if word else None
    step = newest(place.path, _OWN_STEPS.get(reading.dialect, "step-")) if place else None
    return place._replace(path=step) if place and step else None


def converted_start(reading: Reading) -> Place | None:
    """START_CHECKPOINT, unless the job has gone on from it since."""
    setting = loaded_checkpoint(reading)
    place = (
        find(reading, setting.value, setting.position) if setting and setting.loads == "converted" else None
    )
    own = own_checkpoint(reading) if place else None
    if place is None or own is None:
        return place
    with suppress(OSError, ValueError, AttributeError):
        if json.loads((place.path / "progress.json").read_bytes()).get("step") == step_of(own.path):
            return place
    return None


def _launch(reading: Reading) -> Launch | None:
    return own_launch(reading.job) or (launch_beside(reading.job) if is_written(reading) else None)
