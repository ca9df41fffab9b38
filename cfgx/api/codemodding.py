"""codemod = scan, plan, rewrite, and on request run and write."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cfgx.base import writing
from cfgx.base.files import to_text
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.base.writing import Rewritten
from cfgx.codemods.engine.applying import apply, left_earlier
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.leftovers import (
    launched_without_a_job,
    skipped_links,
    stale_commands,
    without_a_job,
)
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.requirements import update_requirements
from cfgx.codemods.migrations import find_migration
from cfgx.job.job import SHELL_SUFFIXES
from cfgx.job.scanning import scan
from cfgx.translator.dialects import parse_dialect

PathLike = str | os.PathLike[str]
_INSTALLED = {"deepspeed", "colossalai"}
"""The dialects that are one package and one launcher, which a migrated job no longer needs."""
_IMPORTED_AS = {"colossalai-gpc": "colossalai.legacy"}


@dataclass
class Codemod:
    """What `codemod` changes in a repository, and what it leaves."""

    root: str
    rewritten: list[Rewritten] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    migrated: int = 0
    left: int = 0
    """Jobs that are left as they were, but for their TODO comments."""
    written: bool = False
    verification: dict[str, Any] = field(default_factory=lambda: {"status": "not-run", "device": None})

    @property
    def files(self) -> list[str]:
        """The paths that change."""
        return [file.path for file in self.rewritten]

    @property
    def patch(self) -> bytes:
        return b"".join(writing.diff(file, self.root) for file in self.rewritten)

    @property
    def ok(self) -> bool:
        """Nothing is left to do by hand, and the runs agreed if there were any."""
        return not any(finding.severity == "error" for finding in self.findings)

    def to_json(self) -> dict[str, Any]:
        return {
            "files": self.files,
            "written": self.written,
            "jobs": {"migrated": self.migrated, "left": self.left},
            "diff": to_text(self.patch),
            "verification": self.verification,
            "findings": [finding.to_json() for finding in self.findings],
        }


def codemod(
    path: PathLike,
    source: str,
    target: str,
    *,
    write: bool = False,
    configs: Sequence[PathLike] = (),
    exclude: Sequence[str] = (),
    world_size: int | None = None,
    values: Mapping[str, str] | None = None,
    verify_command: str | None = None,
    progress: Callable[[str], None] = lambda message: None,
) -> Codemod:
    """Rewrite the training code of a repository for another framework, or for a later release of its own.

    Args:
        path: A folder, for all the jobs under it, or one file of a job.
        source: The dialect to move from, with a release if you like.
        target: The dialect to move to.
        write: Change the files.
        configs: Config files that the scripts load at run time, where no launch script names them.
        exclude: Patterns, as in `.gitignore`, for files to leave out.
        world_size: The number of all ranks, in place of the launcher's own count.
        values: Values for the jobs' variables and arguments, as `--set` gives them.
        verify_command: A shell command that trains briefly. It is run before and after the edit, and nothing
            is written unless both runs train the same.
        progress: Is called with a line of text as each slow stage starts.

    Returns:
        The edit as `patch`, and the counts of jobs `migrated` and `left`. A job that cannot keep its training
        the same is left as it was, with a TODO and a finding.

    Raises:
        CfgxError: The path does not exist, there is no codemod for this direction, or a file cannot be
            written.

    Example:
        >>> import cfgx
        >>> result = cfgx.codemod("examples/deepspeed", "deepspeed", "colossalai")
        >>> result.migrated, result.left, b"Booster" in result.patch
        (1, 0, True)
    """
    path = os.path.normpath(path)
    (old, old_release), (new, new_release) = parse_dialect(source), parse_dialect(target)
    migrate = find_migration(old.name, new.name)
    for named, exists in ((path, os.path.exists), *((os.fspath(each), os.path.isfile) for each in configs)):
        if not exists(named):
            raise CfgxError(
                "not-found", "there is no such file or folder", Position(named), "Check the path."
            )
    root = path if os.path.isdir(path) else os.path.dirname(path) or "."
    links: list[str] = []
    project = Project(
        root,
        scan(root, exclude, links),
        configs=[os.path.normpath(config) for config in configs],
        given=values or {},
        source_release=old_release,
        target_release=new_release,
        world_size=world_size,
    )
    changes = list(migrate(project))
    searched = [each for each in project.paths if each.endswith((".py", *SHELL_SUFFIXES))]
    if root != path:
        changes = _around(path, changes)
        searched = sorted({path, *(each for change in changes for each in change.paths)} & set(searched))
        project.findings[:] = [f for f in project.findings if f.position and f.position.path in searched]
    result = Codemod(root, *apply(project, changes))
    result.findings += left_earlier(project, searched, result.findings)
    if old.name != new.name:
        _follow_up(result, project, changes, searched, old.name, new.name)
    result.findings += skipped_links(project, [link for link in links if path in (root, link)])
    result.left = sum(change.blocked for change in changes)
    result.migrated = sum(bool(change.planned or change.created) and not change.blocked for change in changes)
    if verify_command is not None:
        from cfgx.smoke.before_after.command import run_before_and_after

        result.verification, findings = run_before_and_after(verify_command, root, result.rewritten, progress)
        result.findings += findings
    if write and result.verification["status"] != "failed":
        writing.write(result.rewritten)
        result.written = True
        result.findings = [_moved(finding, result.rewritten) for finding in result.findings]
    return result


def _follow_up(
    result: Codemod,
    project: Project,
    changes: list[CodeChange],
    searched: list[str],
    source: str,
    target: str,
) -> None:
    """What is left of the source: files with no job, the requirements, and commands in the docs."""
    if source in _INSTALLED or not changes:
        reached = {path for change in changes for path in change.program}
        scripts = sorted(set(searched).intersection(project.python_paths) - reached)
        beside = [path for path in project.below(*scripts) if path not in project and path not in reached]
        result.findings += without_a_job(project, [*scripts, *beside], _IMPORTED_AS.get(source, source))
    if not changes and not result.findings:
        result.findings += launched_without_a_job(project, searched, source)
    moved = [path for change in changes if change.planned and not change.blocked for path in change.scripts]
    if moved and {source, target} <= _INSTALLED:
        contents = {file.path: file.after for file in result.rewritten}
        result.findings += update_requirements(project, moved, source, target, contents)
        result.findings += stale_commands(project, moved, source, contents)
        files = (Rewritten(p, project.data(p) if p in project else None, new) for p, new in contents.items())
        result.rewritten = sorted(file for file in files if file.before != file.after)


def _around(path: str, changes: list[CodeChange]) -> list[CodeChange]:
    """The jobs that `path` is part of, and those that share a file with them."""
    chosen = [change for change in changes if path in change.paths]
    edited = {each for change in chosen for each in change.paths}
    return [change for change in changes if change in chosen or not edited.isdisjoint(change.paths)]


def _moved(finding: Finding, files: Sequence[Rewritten]) -> Finding:
    where = finding.position
    for file in files:
        if where and where.line and file.path == where.path and file.before is not None:
            return replace(finding, position=Position(where.path, writing.moved_line(file, where.line)))
    return finding
