"""The scripts around the jobs that still need DeepSpeed to start one, or to read its checkpoints."""

from __future__ import annotations

import ast
import operator
import os
import re
from collections.abc import Iterable, Sequence
from itertools import takewhile

from cfgx.base.edits import TextEdit
from cfgx.base.files import to_text
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.codemods.deepspeed_to_colossalai import commands
from cfgx.codemods.engine.changes import SUPPORT_MARK, CodeChange, Planned
from cfgx.codemods.engine.edits import FAULT_HINT, fault_message
from cfgx.codemods.engine.launches import starts_in
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import parent, statement_of
from cfgx.codemods.engine.project import Project
from cfgx.job.job import SHELL_SUFFIXES

_MESSAGE = "this command may start a migrated script with the deepspeed launcher"
_HINT = "Start it with `torchrun --nproc_per_node N` on each node; LOCAL_RANK holds the local rank."
_LOADERS = ("spec_from_file_location", "import_module", "__import__", "SourceFileLoader", "load_source")


def follow(project: Project, jobs: Sequence[CodeChange]) -> None:
    """Give each job a TODO for what its own edits have not reached."""
    shells = (path for path in project.paths if path.endswith(SHELL_SUFFIXES))
    for step, paths in (
        (_follow_shell, [path for path in shells if b"deepspeed" in project.data(path)]),
        (_follow_python, [each.path for each in project.mentioning("deepspeed", commands.STARTS_PROCESSES)]),
        (_follow_exporter, [each.path for each in project.mentioning("zero_to_fp32")]),
    ):
        for path in paths:
            try:
                step(project, jobs, path)
            except Exception as error:  # the jobs themselves can still move
                finding = Finding("edit-failed", "error", fault_message(error), Position(path), FAULT_HINT)
                project.findings.append(finding)


def _follow_python(project: Project, jobs: Sequence[CodeChange], path: str) -> None:
    module = project.module(path)
    for node in commands.in_python(project, module) if module else ():
        command = ast.unparse(statement_of(node))
        own = _running(jobs, [path]) if "__file__" in command or "sys.argv[0]" in command else []
        for job in own or _started(project, jobs, path, command):
            job.todo(node, "launcher", _MESSAGE, _HINT)


def _follow_exporter(project: Project, jobs: Sequence[CodeChange], path: str) -> None:
    module = project.module(path)
    if module and SUPPORT_MARK not in module.text and (loading := _exporter_import(project, module)):
        message = "this imports DeepSpeed's zero_to_fp32.py, which cannot read the migrated job's checkpoints"
        for job in _nearest_jobs(jobs, path):
            if project.mentioning("save_checkpoint", among=job.program):
                job.todo(loading, "checkpoint", message, "Load TAG/model.pt, which has the fp32 weights.")


def _follow_shell(project: Project, jobs: Sequence[CodeChange], path: str) -> None:
    text = to_text(project.data(path))
    uses = list(commands.in_shell(text))
    edits = [(job, each.edit) for job in jobs for each in job.planned if each.path == path]
    rewritten = {edit.start for _, edit in edits if isinstance(edit, TextEdit)}
    left = [use for use in uses if use.kind == "launch" and use.start not in rewritten]
    for use in left:
        where = Position(path, text.count("\n", 0, use.start) + 1)
        for job in _started(project, jobs, path, use.arguments):
            said = (finding for finding, _ in job.remarks if finding.code == "launcher")
            if not any(finding.position and finding.position.path == path for finding in said):
                job.todo(where, "launcher", _MESSAGE, _HINT)
    guards = [use for use in uses if use.kind != "launch"]
    if left or not guards:  # a launch that stays still needs its guard
        return
    for job in dict.fromkeys(job for job, _ in edits) or (job for job in jobs if _serves(job, path)):
        for use in guards:
            if use.kind == "lookup":
                job.planned.append(
                    Planned(path, TextEdit(path, use.start, use.end, "torchrun"), neutral=True)
                )
            else:
                where = Position(path, text.count("\n", 0, use.start) + 1)
                message = "this script checks that DeepSpeed is installed, which the job no longer needs"
                job.todo(where, "still-deepspeed", message, "Check for colossalai instead.")


def _serves(job: CodeChange, shell: str) -> bool:
    """Whether the shell script names the job's train or launch script, or the latter names it."""
    launching = [each.path for each in job.planned if each.path.endswith(SHELL_SUFFIXES)]

    def names(one: str, other: str) -> bool:
        name = re.escape(os.fsencode(os.path.basename(other)))
        return bool(re.search(rb"(?<![\w-])%s\b" % name, job.project.data(one)))

    return any(names(shell, each) for each in (*job.scripts, *launching)) or any(
        names(each, shell) for each in launching
    )


def _started(project: Project, jobs: Sequence[CodeChange], path: str, command: str) -> list[CodeChange]:
    """The jobs that a command in the file `path` may start."""
    named = _named(command)[:1]
    if named and path.endswith(SHELL_SUFFIXES):
        known = [start.script for start in starts_in(project, path)]
        if same := [each for each in known if os.path.basename(each) == os.path.basename(named[0])]:
            return _running(jobs, same)
    named = named or [each for each in _named(to_text(project.data(path))) if not path.endswith(each)]
    if not named:
        return _nearest_jobs(jobs, path)
    return _running(jobs, [each for name in named for each in _meant(project, path, name)])


def _named(text: str) -> list[str]:
    """The Python files that are named, each without the part of its path that a variable gives."""
    found = re.findall(r"""([\w./${}-]*\w\.py)\b|--module["',\s]+([\w.]+)""", text)
    names = (re.sub(r".*[$}][^/]*", "", file) or module.replace(".", "/") + ".py" for file, module in found)
    return [name for name in names if name != ".py"]


def _meant(project: Project, path: str, name: str) -> list[str]:
    """The files of that name whose folders agree best with it, and of those the nearest to `path`."""
    files = [each for each in project.python_paths if os.path.basename(each) == os.path.basename(name)]
    agreeing = {each: _shared(each.split(os.sep)[::-1], name.split("/")[::-1]) for each in files}
    return _nearest([each for each in files if agreeing[each] == max(agreeing.values())], path)


def _shared(one: list[str], other: list[str]) -> int:
    return sum(1 for _ in takewhile(bool, map(operator.eq, one, other)))


def _nearest(files: Iterable[str], path: str) -> list[str]:
    depths = {each: _shared(each.split(os.sep)[:-1], path.split(os.sep)[:-1]) for each in files}
    return [each for each, depth in depths.items() if depth == max(depths.values())]


def _nearest_jobs(jobs: Sequence[CodeChange], path: str) -> list[CodeChange]:
    """Those that share the most folders with `path`. None, if it lies far from all of them."""
    project = jobs[0].project
    scripts = _nearest((script for job in jobs for script in job.scripts), path)
    reach = project.folders_above(os.path.dirname(path))[:2]
    return _running(jobs, [each for each in scripts if each.startswith(os.path.join(reach[-1], ""))])


def _running(jobs: Sequence[CodeChange], scripts: Sequence[str]) -> list[CodeChange]:
    return [job for job in jobs if not set(job.scripts).isdisjoint(scripts)]


def _exporter_import(project: Project, module: Module) -> ast.AST | None:
    """Where the file loads a checkpoint's zero_to_fp32.py, or a copy of it, as a module."""
    for alias in module.aliases:
        parts = imported_name(alias).split(".")
        if "zero_to_fp32" in parts and parts[0] != "deepspeed":
            return parent(alias)
    for call in (call for name in _LOADERS for call in module.calls.get(name, ())):
        given = (origin for each in call.args for origin, _ in project.flow.origins(each))
        if any("zero_to_fp32" in ast.unparse(each) for each in (call, *given)):
            return call
    return None
