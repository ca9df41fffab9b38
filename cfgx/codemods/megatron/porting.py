"""A job that is translated whole, into a new folder. Its own files stay as they are."""

from __future__ import annotations

import itertools
import os
from collections.abc import Callable, Iterator

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.edits import PREFIX, todo_comment
from cfgx.codemods.engine.launches import Start, starts_in
from cfgx.codemods.engine.project import Project
from cfgx.job.job import LAUNCH_CHOICE, SHELL_SUFFIXES
from cfgx.translator.ledger import build_ledger
from cfgx.translator.output import Output
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading
from cfgx.translator.write import write_job

Todo = tuple[str, str, str]
"""Code, message and manual step."""
Completion = Callable[[Output, list[Todo]], tuple[str, list[Todo]]]
"""Adds files to the translator's, with the TODOs written into one. Gives its name, and all of its TODOs."""


def comments(todos: list[Todo]) -> list[str]:
    return [line for todo in todos for line in todo_comment(*todo)]


def folder_for(project: Project, path: str, script: str, target: str) -> str:
    """Beside the script, and named after the file that describes the job."""
    home = os.path.dirname(script or path)
    inner = os.path.relpath(path, home or ".")
    inner = os.path.relpath(path, project.root) if inner.startswith("..") else inner
    parts = [part for part in os.path.splitext(inner)[0].split(os.sep) if part != ".."]
    return os.path.normpath(os.path.join(home, f"{target}_jobs", *parts))


def port(
    project: Project, path: str, folder: str, source: str, target: str, complete: Completion
) -> Iterator[CodeChange]:
    """One change for each job that the file at `path` starts. A folder that exists is the user's by now."""
    for number in itertools.count(1):
        change, home = CodeChange(project, Position(path, 1)), folder if number == 1 else f"{folder}-{number}"
        change.started = [start.script for start in _starts(project, path) if start.script]
        try:
            reading = _read(project, path, source, number)
        except CfgxError as error:
            if number == 1 and not os.path.lexists(home):
                _refuse(change, error)
            yield change
            return
        if not os.path.lexists(home):
            try:
                _translate(change, reading, home, target, complete)
            except CfgxError as error:
                _refuse(change, error)
        yield change
        if number == 1 and all(finding.code != "several-launches" for finding in reading.findings):
            return


def _starts(project: Project, path: str) -> list[Start]:
    return starts_in(project, path) if path.endswith(SHELL_SUFFIXES) and path not in project.configs else []


def _read(project: Project, path: str, source: str, number: int) -> Reading:
    dialect = f"{source}@{project.source_release or 'latest'}"
    given = {**project.given, **({LAUNCH_CHOICE: str(number)} if number > 1 else {})}
    starts = _starts(project, path)
    return read_job(
        path,
        project.files,
        dialect=dialect,
        world_size=project.world_size,
        given=given,
        evaluated=starts[0].job.shell if starts else None,
    )


def _refuse(change: CodeChange, error: CfgxError) -> None:
    code, hint = error.finding.code, error.finding.hint
    if code == "missing-facts":
        change.block(change.anchor, code, error.finding.message, f"{hint}, and run again.")
    else:
        # The cause may hold a line number, which the comment itself would move.
        change.block(
            change.anchor, code, "this job cannot be translated", "`cfgx show` on this file says why."
        )


def _translate(change: CodeChange, reading: Reading, folder: str, target: str, complete: Completion) -> None:
    if not reading.consistent:
        raise CfgxError("inconsistent-job", "the batch or the layout does not divide")
    output = write_job(reading, f"{target}@{change.project.target_release or 'latest'}", folder=folder)
    ledger = build_ledger(output)
    todos = [
        ("training-changed", f"{row.setting}: {row.note}", "Port it by hand, or accept the difference.")
        for row in ledger
        if row.fate == "changed"
    ]
    name, todos = complete(output, todos)
    for each, text in output.files.items():
        change.create(os.path.join(folder, each), text)
    marked = output.files[name].splitlines()
    lines = [number for number, line in enumerate(marked, 1) if f"# {PREFIX} " in line]
    for line, todo in zip(lines, todos, strict=True):
        change.todo(Position(os.path.join(folder, name), line), *todo)
    here = Position(reading.path)
    for row in ledger:
        if row.fate in ("manual", "unknown") and not row.routine:
            change.note(row.position or here, "not-carried", f"{row.setting}: {row.note}", "", "warning")
    for finding in (*reading.findings, *output.findings):
        if finding.severity != "info" and finding.code not in ("unused-set", "several-launches"):
            change.note(finding.position or here, finding.code, finding.message, finding.hint, "warning")
    for required in output.inputs.values():
        change.note(
            here, "required-input", f"{folder} needs {required.name}: {required.reason}", "", "warning"
        )
    change.note(here, "job-written", f"the job is written to {folder}; start it with launch.sh")
