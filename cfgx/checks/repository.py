"""Checks one file of a repository: finds the jobs in it, and reads each as a whole."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.resuming import check_resume
from cfgx.checks.running import NO_HARDWARE, Earlier, Found, run_rules
from cfgx.job.job import LAUNCH_CHOICE, SHELL_SUFFIXES, Job
from cfgx.memory.hardware import Hardware
from cfgx.translator.dialects import DIALECTS, Dialect, parse_dialect
from cfgx.translator.read import find_refusal, read_job
from cfgx.translator.reading import Reading

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import ShellRun

SUFFIXES = (*SHELL_SUFFIXES, ".py", ".json", ".hjson", ".yaml", ".yml", ".toml")
MOST_LAUNCHES = 16
# Below this a file only resembles a job, which is not enough where nobody named it.
_LIKELY = 45
# A launch script leads to the code, and the code to its config.
_ORDER = {"shell": 0, "flags": 0, "python": 1}
_TRAINING = r"(?i)train|finetune|torchrun|deepspeed|megatron|colossal|accelerate|distributed|srun"
NO_JOB = ("no-job-found", "no-launch", "empty-input", "unsupported-job")


class FileToCheck(NamedTuple):
    path: str
    root: str | None = None
    """The folder that it was found in; None for a file that the user named."""


class CheckOptions(NamedTuple):
    dialect: str | None = None
    world_size: int | None = None
    given: Mapping[str, str] = {}
    model: str | None = None
    hardware: Hardware = NO_HARDWARE
    keep_going: bool = False


class CheckedFile(NamedTuple):
    entry: FileToCheck
    found: list[Found]
    readings: list[Reading]
    failure: CfgxError | None = None
    """Why a file that the user named could not be read as a job."""
    skipped: str = ""
    """Why a file of a folder was not read, where it may hold a job."""


def check_entry(
    entry: FileToCheck, files: Files, options: CheckOptions, earlier: Earlier | None = None
) -> CheckedFile:
    readings: list[Reading] = []
    failure = None
    try:
        readings += _launches(entry, files.replaced({}), options)
    except CfgxError as error:
        if error.finding.code == "invalid-option":
            raise
        failure = error
    if entry.root is None and readings and readings[0].dialect_job.lacks_config:
        readings = list(_launched_from_beside(entry, files, options)) or readings
    found = run_rules(
        readings,
        files,
        options.hardware,
        entry=entry.path,
        dialect=options.dialect,
        root=entry.root,
        earlier=earlier,
    )
    found += [Found(finding) for reading in readings for finding in check_resume(reading)]
    skipped = ""
    if failure is not None and entry.root is not None:
        code = failure.finding.code
        is_broken = code not in NO_JOB and _speaks_of_training(entry, files, options)
        skipped = failure.finding.message if is_broken or code == "unsupported-job" else ""
        if is_broken:
            where, message = failure.finding.position or Position(entry.path), failure.finding.message
            found.append(Found(Finding("not-checked", "warning", message, where, failure.finding.hint)))
        failure = None
    return CheckedFile(entry, found, readings, failure, skipped)


def _speaks_of_training(entry: FileToCheck, files: Files, options: CheckOptions) -> bool:
    job = _job(entry, files, options)
    return (
        job is None
        or (job.kind != "shell" and not job.unreadable)
        or bool(re.search(_TRAINING, job.source.text))
    )


def _launched_from_beside(entry: FileToCheck, files: Files, options: CheckOptions) -> Iterator[Reading]:
    """The jobs of the launch scripts in a train script's folder that start it, and name its config."""
    for path in files.listing(os.path.dirname(entry.path)):
        job = _job(FileToCheck(path), files, options) if path.endswith(SHELL_SUFFIXES) else None
        if job is not None and os.path.basename(entry.path) in job.source.text:
            for reading in check_entry(FileToCheck(path), files, options).readings:
                started = reading.dialect_job.train_script
                if started and os.path.normpath(started) == os.path.normpath(entry.path):
                    yield reading


def _launches(entry: FileToCheck, files: Files, options: CheckOptions) -> Iterator[Reading]:
    job = _job(entry, files, options)
    detected = None
    if entry.root is not None:
        if job is None and (entry.path.endswith(SHELL_SUFFIXES) or not os.access(entry.path, os.R_OK)):
            files.read(entry.path)  # raises the reason; other files that are large or binary are data
        if job is None or not _may_launch(job):
            return
        if refusal := find_refusal(job):
            raise refusal
        score, detected = _detect(job, options) if not entry.path.endswith(".toml") else (0, None)
        if score < _LIKELY:
            if options.dialect is None and (launch := next(filter(_is_distributed, job.launches), None)):
                message = f"cannot tell which framework {launch.script.shown} trains with"
                raise CfgxError("unsupported-job", message, launch.position)
            return

    def read(given: Mapping[str, str], evaluated: ShellRun | None) -> Reading:
        return read_job(
            entry.path,
            files,
            dialect=options.dialect,
            world_size=options.world_size,
            given=given,
            model=options.model,
            evaluated=evaluated,
            root=entry.root,
            detected=detected,
        )

    first = read(options.given, job.shell if job and entry.root and job.kind == "shell" else None)
    yield first
    if LAUNCH_CHOICE not in options.given and first.job.choices <= MOST_LAUNCHES:
        for number in range(2, first.job.choices + 1):
            yield read({**options.given, LAUNCH_CHOICE: str(number)}, first.job.shell)


def _is_distributed(launch: Launch) -> bool:
    return launch.launcher != "python"


def rank_of(entry: FileToCheck, files: Files, options: CheckOptions) -> tuple[int, int, str]:
    """Its place in the order of checking: by its syntax, then by how surely it is a job."""
    job = _job(entry, files, options)
    kind = job.kind if job else ""
    score = _detect(job, options)[0] if job and kind == "python" else 0
    return _ORDER.get(kind, len(_ORDER)), -score, entry.path


def _job(entry: FileToCheck, files: Files, options: CheckOptions) -> Job | None:
    try:
        source = files.read(entry.path)
    except CfgxError:  # data files are large or binary; a file that was named fails when it is read as a job
        return None
    return None if source is None else Job(source, files, options.given, options.world_size)


def _may_launch(job: Job) -> bool:
    return job.kind != "shell" or any(sign in job.source.text for sign in ("--", ".py", ".yaml", ".yml"))


def _detect(job: Job, options: CheckOptions) -> tuple[int, Dialect]:
    """How surely the file is a job; 0 where it is one of another framework than `--from` names."""
    score, best = max(((each.detect(job), each) for each in DIALECTS.values()), key=lambda pair: pair[0])
    wanted = parse_dialect(options.dialect)[0] if options.dialect else best
    return score if wanted.distribution == best.distribution else 0, best
