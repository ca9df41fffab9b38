"""The release of a framework that a job's requirements pin."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.values import Position

_REQUIREMENT_FILES = ("requirements.txt", "pyproject.toml", "environment.yml", "environment.yaml")


class Pin(NamedTuple):
    release: str
    position: Position


def find_pin(files: Files, folder: str, distribution: str) -> Pin | None:
    """An exact pin (`==`, `~=`) in a requirements file in `folder`. A lower bound says too little."""
    name = re.escape(distribution).replace(r"\-", "[-_]")
    pattern = re.compile(rf"(?i)(?:^|[\s\"'\[,]){name}(?:\[[\w,\- ]*\])?\s*[=~]=\s*(\d+\.\d+(?:\.\d+)?)")
    for file_name in _REQUIREMENT_FILES:
        source = files.read(os.path.join(folder, file_name))
        for number, line in enumerate(source.text.split("\n") if source else (), 1):
            if source and (match := pattern.search(line.partition("#")[0])):
                return Pin(match[1], Position(source.path, number))
    return None
