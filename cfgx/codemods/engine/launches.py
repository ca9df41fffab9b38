"""The shell scripts that start a Python file."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple, cast

from cfgx.base.findings import CfgxError
from cfgx.codemods.engine.project import Project
from cfgx.job.job import SHELL_SUFFIXES, Job

if TYPE_CHECKING:
    from cfgx.job.launch import Launch


class Start(NamedTuple):
    """One launch line. `job.source.path` is the shell script, `script` the Python file."""

    job: Job
    launch: Launch
    script: str


def starts_in(project: Project, path: str) -> list[Start]:
    """The launches of one shell script. `script` is "" where the file is not in the repository."""
    if (starts_in, path) not in project.memo:
        starts = []
        try:
            source = project.files.read(path)
            job = (
                Job(source, project.files, project.given, project.world_size, project.source_release)
                if source
                else None
            )
            for launch in job.launches if job else ():
                assert job is not None
                name = launch.script
                found = (
                    project.resolve(path, name.shown)
                    if launch.is_module
                    else job.shell.locate(name, launch.folder) or _started_elsewhere(project, path, launch)
                )
                inside = os.path.normpath(
                    os.path.join(project.root, os.path.relpath(found or ".", project.root))
                )
                starts.append(Start(job, launch, inside if inside in project else ""))
        except CfgxError as error:
            project.findings.append(error.finding.as_warning("its launch lines are left as they are"))
        project.memo[starts_in, path] = starts
    return cast("list[Start]", project.memo[starts_in, path])


def _started_elsewhere(project: Project, shell: str, launch: Launch) -> str | None:
    """The one file that a path can mean if it is of another checkout, or from another working folder."""
    name = launch.script.value
    if not isinstance(name, str):
        return None
    near = [path for path in project.python_paths if os.path.basename(path) == os.path.basename(name)]
    if os.path.isabs(name):
        above = os.path.dirname(os.path.abspath(project.root))
        found = [path for path in near if name.endswith(f"/{os.path.relpath(path, above)}")]
        found = found or [path for path in near if _is_mounted(project, shell, name, path)]
    else:
        ending = f"/{os.path.normpath(name)}"
        found = [path for path in near if launch.folder == "." and path.endswith(ending)]
    return found[0] if len(found) == 1 else None


def _is_mounted(project: Project, shell: str, name: str, path: str) -> bool:
    """Whether `name` is `path` in a copy of the repository, of which the shell script names another file."""
    inside = os.path.relpath(path, project.root)
    if not name.endswith(f"/{inside}"):
        return False
    top = re.escape(os.fsencode(name.removesuffix(inside)))
    named = {os.fsdecode(each) for each in re.findall(rb"(?<![\w/])%s([\w./-]+)" % top, project.data(shell))}
    return any(os.path.normpath(os.path.join(project.root, each)) in project for each in named - {inside})


def starts_of(project: Project, scripts: Iterable[str]) -> list[Start]:
    """The launches of any of these Python files. Only shell scripts that name one, near it, are read."""
    if starts_of not in project.memo:
        index = defaultdict(list)
        for path in project.paths:
            if path.endswith(SHELL_SUFFIXES):
                named = re.findall(rb"([\w-]+)\.py\b|(?:-m|--module) +(?:\w+\.)*(\w+)", project.data(path))
                for stem in {os.fsdecode(file or module) for file, module in named}:
                    index[stem].append(path)
        project.memo[starts_of] = index
    naming = cast("dict[str, list[str]]", project.memo[starts_of])
    wanted = set(scripts)
    shells = sorted({path for script in wanted for path in naming.get(os.path.basename(script)[:-3], ())})
    return [start for path in shells for start in starts_in(project, path) if start.script in wanted]
