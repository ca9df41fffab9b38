"""The release of a framework that a job's requirements pin."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.values import Position
from cfgx.schemas import releases

_REQUIREMENT_FILES = ("requirements.txt", "pyproject.toml", "environment.yml", "environment.yaml")
_FULLY_LISTED = ("deepspeed", "colossalai")


class Pin(NamedTuple):
    release: str
    position: Position


def find_pin(files: Files, folder: str, distribution: str) -> Pin | None:
    """The release that a requirements file in `folder` pins, or the newest under its upper bound.

    A lower bound says too little.
    """
    name = re.escape(distribution).replace(r"\-", "[-_]")
    pattern = re.compile(
        rf"(?i)(?:^|[\s\"'\[,]){name}(?:\[[\w,\- ]*\])?\s*(?:(?:>=?|!=)\s*[\w.*]+\s*,\s*)*"
        r"([=~<]=|<)\s*(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
    )
    for file_name in _REQUIREMENT_FILES:
        source = files.read(os.path.join(folder, file_name))
        for number, line in enumerate(source.text.split("\n") if source else (), 1):
            if source and (match := pattern.search(line.partition("#")[0])):
                release = _newest_below(distribution, match[2]) if match[1] == "<" else match[2]
                return Pin(release, Position(source.path, number)) if release else None
    return None


def _newest_below(distribution: str, bound: str) -> str | None:
    if distribution not in _FULLY_LISTED:
        return None
    limit = releases.order(distribution, bound)
    earlier = [r for r in releases.known(distribution) if releases.order(distribution, r) < limit]
    return earlier[-1] if earlier else None
