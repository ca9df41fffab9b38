"""The release of a framework that a job's requirements pin."""

import os
import re
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.values import Position
from cfgx.schemas import releases

REQUIREMENT_FILES = ("requirements.txt", "pyproject.toml", "environment.yml", "environment.yaml")


class Pin(NamedTuple):
    """A pinned release, and the line that pins it."""

    release: str
    position: Position


def find_pin(files: Files, folder: str, distribution: str, root: str | None = None) -> Pin | None:
    """The release that a requirements file pins, or the newest under its upper bound.

    The nearest folder that lists the distribution decides, from `folder` up to `root` or the repository's
    top. A lower bound says too little.
    """
    name = re.escape(distribution).replace(r"\-", "[-_]")
    pattern = (
        rf"(?i)(?:^|[\s\"'\[,]){name}(?:\[[\w,\- ]*\])?\s*(?:(?:>=?|!=)\s*[\w.*]+\s*,\s*)*"
        r"([=~<]=|<)\s*(\d{1,4}\.\d{1,4}(?:\.\d{1,4})?)"
    )
    stem = distribution.partition("-")[0].lower()  # spares the pattern, which is slow to compile and to try
    for place in _folders_up(files, folder, root):
        listed = False
        for source in filter(None, (files.read(os.path.join(place, each)) for each in REQUIREMENT_FILES)):
            for number, line in enumerate(source.text.split("\n"), 1):
                if stem not in line.lower():
                    continue
                listed = listed or line.strip().lower().startswith(distribution)
                has_bound = any(operator in line for operator in ("==", "~=", "<"))
                if has_bound and (match := re.search(pattern, line.partition("#")[0])):
                    release = _newest_below(distribution, match[2]) if match[1] == "<" else match[2]
                    return Pin(release, Position(source.path, number)) if release else None
        if listed:
            break
    return None


def _folders_up(files: Files, folder: str, root: str | None) -> list[str]:
    folders = [os.path.normpath(folder)]
    for _ in range(os.path.abspath(folder).count(os.sep)):
        folders.append(os.path.normpath(os.path.join(folders[-1], os.pardir)))
    for at, place in enumerate(folders):
        marker = os.path.join(place, ".git")
        if files.is_folder(marker) or files.is_file(marker):
            return folders[: at + 1]
    top = os.path.normpath(root or folder)
    return folders[: folders.index(top) + 1] if top in folders else folders[:1]


def _newest_below(distribution: str, bound: str) -> str | None:
    if distribution not in releases.FULLY_LISTED:
        return None
    limit = releases.order(distribution, bound)
    earlier = [r for r in releases.known(distribution) if releases.order(distribution, r) < limit]
    return earlier[-1] if earlier else None
