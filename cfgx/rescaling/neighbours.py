"""The files near a job that may start another job from the same config, train script or sourced file."""

from __future__ import annotations

import os
from collections.abc import Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from cfgx.base.files import Source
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
    names = {os.path.basename(path) for path in edited}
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
            if source and ((shares and is_script and path in beside) or any(n in source.text for n in names)):
                yield source


def _root(folders: Collection[str]) -> str:
    """The repository's folder, or else the one that holds all of the job's edited files."""
    common = Path(os.path.commonpath([os.path.abspath(folder) for folder in folders]))
    root = next((each for each in (common, *common.parents) if (each / ".git").exists()), common)
    return str(root) if any(map(os.path.isabs, folders)) else os.path.relpath(root)
