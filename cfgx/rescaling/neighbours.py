"""The files near a job that may start another job from the same config, train script or sourced file."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError
from cfgx.job.job import SHELL_SUFFIXES, Job
from cfgx.job.scanning import scan

_MAX_FILES = 50_000
_JOB_SUFFIXES = (*SHELL_SUFFIXES, ".yaml", ".yml", ".py")


def neighbours(job: Job, edited: Collection[str]) -> Iterator[Source]:
    """Those of the repository that name an edited file, and the scripts beside a shared one."""
    files, entry = job.files.replaced({}), os.path.normpath(job.source.path)
    folders = {os.path.dirname(path) or os.curdir for path in (entry, *edited)}
    beside = {path for folder in folders for path in files.listing(folder)}
    further = islice(scan(_root(folders)), _MAX_FILES) if files.disk and os.path.isfile(entry) else ()
    shares = set(edited) != {entry}
    is_config = any(path.endswith((".json", ".yaml", ".yml")) for path in edited)
    seen = {os.path.realpath(path) for path in (entry, *edited, *job.files.opened)}
    for path in (*sorted(beside), *further):
        is_script = path.endswith(SHELL_SUFFIXES)
        if not (is_script or (is_config and path.endswith(_JOB_SUFFIXES))) or os.path.realpath(path) in seen:
            continue
        seen.add(os.path.realpath(path))
        with suppress(CfgxError):
            source = files.read(path)
            # A script may put a file's name together, so one that stands close by is read in any case.
            is_close = shares and is_script and path in beside
            if source and (is_close or any(_may_name(source, each, files) for each in edited)):
                yield source


def _may_name(source: Source, path: str, files: Files) -> bool:
    """Many folders have a train.py. A script that names its own does not mean this one."""
    name = os.path.basename(path)
    if name not in source.text:
        return False
    for word in re.findall(rf"(?<![\w.-])(?:[\w./${{}}-]*/)?{re.escape(name)}", source.text):
        own = os.path.join(os.path.dirname(source.path), word)
        if not files.is_file(own) or os.path.realpath(own) == os.path.realpath(path):
            return True
    return False


def _root(folders: Collection[str]) -> str:
    """The repository's folder, or else the one that holds all of the job's edited files."""
    common = Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))
    root = next((each for each in (common, *common.parents) if (each / ".git").exists()), common)
    return str(root) if any(map(os.path.isabs, folders)) else os.path.relpath(root)
