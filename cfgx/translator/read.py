"""From a path to a Reading: find the job, tell its dialect, and run that dialect's reader."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

from cfgx.base.files import Files, Source
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.job import foreign
from cfgx.job.job import LAUNCH_FILE, SHELL_SUFFIXES, Job
from cfgx.job.pins import find_pin
from cfgx.schemas.plan import KEYS
from cfgx.schemas.plan_keys import DATASET_SIZE_INPUT
from cfgx.translator.dialects import DIALECTS, Dialect, parse_dialect
from cfgx.translator.draft import Draft
from cfgx.translator.finishing import finish
from cfgx.translator.incomplete_log import forget_what_is_not_shown
from cfgx.translator.objective import read_objective
from cfgx.translator.own_code import launch_beside
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import read_converted_start, read_trainer_resume
from cfgx.translator.starting_weights import read_starting_weights
from cfgx.translator.unread import read_unread_code

if TYPE_CHECKING:
    from cfgx.syntax.shell import ShellRun

SETUP_MODULE = "train_setup.py"
TRAIN_PROGRAM = "train.py"
MODEL_CONFIG = "model/config.json"
# In a folder, a launch script leads to the code, and the code to its config.
_ENTRY_SUFFIXES = (SHELL_SUFFIXES, (".py",), (".json", ".hjson", ".yaml", ".yml"))
_SURE = 80


def read_job(
    path: str,
    files: Files,
    *,
    dialect: str | None = None,
    world_size: int | None = None,
    given: Mapping[str, str] | None = None,
    model: str | None = None,
    evaluated: ShellRun | None = None,
    root: str | None = None,
    detected: Dialect | None = None,
) -> Reading:
    """`evaluated` and `detected` are the run and the dialect of the file, where the caller has them already.

    `root` is a folder above the job whose pinned releases hold for it too.
    """
    given = given or {}
    if DATASET_SIZE_INPUT in given:
        from cfgx.translator.epochs import read_with_dataset_size

        read = partial(read_job, path, files, dialect=dialect, world_size=world_size, model=model, root=root)
        return read_with_dataset_size(lambda values: read(given=values), given)
    named, release = parse_dialect(dialect) if dialect else (None, None)
    variables = {name: value for name, value in given.items() if name not in KEYS}
    owner = _owner_of(path, files)
    path, detected = owner, detected if owner == path and named is None else None
    if files.is_folder(path):
        job = _job_in_folder(path, files, named, variables, world_size, release)
    else:
        job = Job(_read_file(path, files), files, variables, world_size, release, evaluated)
    job.request = {"dialect": dialect, "world_size": world_size, "given": given, "model": model}
    if refusal := find_refusal(job):
        raise refusal
    chosen = detected or _dialect_of(job, named)
    draft = Draft(chosen.name, given, world_size)
    if named is not None and named.distribution != chosen.distribution:  # the release is the engine's
        draft.releases[named.distribution], job.release = job.release, None
    if job.release is None and (pin := find_pin(files, job.folder, chosen.distribution, root)):
        job.release = pin.release
        job.findings.append(Finding("release", "info", f"read as {chosen.name} {pin.release}", pin.position))
    draft.release = job.release
    if torch := find_pin(files, job.folder, "torch", root):
        draft.releases["torch"] = torch.release
    if chosen.hosts is not None:
        engine = DIALECTS[chosen.hosts.engine].distribution
        if not draft.releases.get(engine) and (pin := find_pin(files, job.folder, engine, root)):
            draft.releases[engine] = pin.release
    job.model = _model_config(job, model)
    found = chosen.read(job, draft)
    if job.chosen is not None and (refusal := foreign.refusal_of_launch(job, job.chosen)):
        raise refusal
    _read_model(job, draft, found.driver_input.get("written_program"))
    is_written = bool(found.driver_input.get("module"))
    read_objective(job, draft, is_written=is_written)
    if not is_written:
        read_unread_code(job, draft)
        read_starting_weights(job, draft)
        if draft.dialect in ("huggingface", "paddle"):
            read_trainer_resume(draft)
        if (written := found.driver_input.get("written_program")) and (program := files.read(written)):
            from cfgx.translator.written_launch import read_launch_of_program

            read_launch_of_program(job, draft, program)
    else:
        _read_written(job, draft)
    read_converted_start(job, draft, launch_beside(job) if is_written else job.chosen)
    if job.form and job.form.unseen is not None:
        forget_what_is_not_shown(draft, job.form)
    draft.findings[:0] = dict.fromkeys(job.findings)
    _report_unused(job, draft)
    return finish(draft, job, found)


def find_refusal(job: Job) -> CfgxError | None:
    """Why the file is not to be read as any dialect's job, whatever names it shares with them."""
    if job.kind != "shell":
        return job.unreadable or foreign.refusal_of_file(job)
    refusal = foreign.refusal_of_script(job)
    if refusal is None or all(foreign.refusal_of_launch(job, launch) for launch in job.launches):
        return refusal
    # A script may prepare its data with one framework, and train with another.
    return None if any(dialect.detect(job) >= _SURE for dialect in DIALECTS.values()) else refusal


def program_beside(job: Job) -> Source | None:
    """The train.py that was written with the job's setup module. Beside an older one, it is the user's."""
    return job.beside(TRAIN_PROGRAM) if comes_with_program(job.beside(SETUP_MODULE)) else None


def comes_with_program(module: Source | None) -> bool:
    return module is not None and "def batch_sizes(" in module.text


def _read_written(job: Job, draft: Draft) -> None:
    from cfgx.translator.pytorch.read_train import read_written_run, read_written_start

    if module := job.beside(SETUP_MODULE):
        read_written_start(draft, module)
    if program := program_beside(job):
        from cfgx.translator.pytorch.read_data import read_written_data

        launch = launch_beside(job)
        read_written_data(draft, program, launch.arguments if launch else None)
        read_written_run(draft, program)
    if comes_with_program(module):
        from cfgx.translator.written_launch import read_launch_of_module

        read_launch_of_module(job, draft, program)


def _owner_of(path: str, files: Files) -> str:
    """A written folder is read from its setup module, whichever of the job's files is named."""
    folder, name = os.path.split(path)
    module = files.read(os.path.join(folder, SETUP_MODULE)) if files.is_file(path) else None
    if module is None:
        return path
    is_written_with_it = name in (LAUNCH_FILE, TRAIN_PROGRAM) and comes_with_program(module)
    return module.path if is_written_with_it or f'"{name}"' in module.text else path


def _read_file(path: str, files: Files) -> Source:
    source = files.read(path)
    if source is None:
        raise CfgxError("no-such-file", "there is no such file or folder", Position(path), "Check the path.")
    if not source.text.strip():
        raise CfgxError(
            "empty-input", "the file is empty", Position(path), "Give a launch script or a config."
        )
    return source


def _dialect_of(job: Job, named: Dialect | None) -> Dialect:
    if named is not None:
        named = _corrected(job, named)
    if named is not None and not named.names_distribution:
        return named
    candidates = [d for d in DIALECTS.values() if named is None or d.distribution == named.distribution]
    score, best = max(((d.detect(job), d) for d in candidates), key=lambda scored: scored[0])
    if score or named is not None:
        return best
    raise CfgxError(
        "no-job-found",
        f"this {job.form.title if job.form else f'{job.kind} file'} holds no job of {', '.join(DIALECTS)}",
        Position(job.source.path),
        "Give the file that starts or configures the training, or name its dialect with --from.",
    )


def _corrected(job: Job, named: Dialect) -> Dialect:
    """The dialect to read with, where the job is plainly not, or not only, of the one that was named."""
    position = Position(job.source.path)
    if not any(d.detect(job) for d in DIALECTS.values() if d.distribution == named.distribution):
        other = next((d for d in DIALECTS.values() if d.detect(job) >= _SURE), None)
        if other is not None:
            message = f"this is a {other.name} job, not a {named.name} one"
            raise CfgxError("wrong-dialect", message, position, f"Name {other.name} as the source.")
    elif job.kind != "json":
        for host in DIALECTS.values():
            if host.hosts and host.hosts.engine == named.name and host.detect(job) >= _SURE:
                if job.kind == "python" and named.detect(job) > host.detect(job):
                    return named
                message = f"{host.hosts.reason}, so it is read as {host.name}"
                job.findings.append(Finding("read-as", "info", message, position))
                return host
    return named


def _job_in_folder(
    folder: str,
    files: Files,
    named: Dialect | None,
    variables: Mapping[str, str],
    world_size: int | None,
    release: str | None,
) -> Job:
    paths = files.listing(folder)
    dialects = [d for d in DIALECTS.values() if named is None or d.distribution == named.distribution]
    tiers = [[path for path in paths if os.path.basename(path) == SETUP_MODULE]]
    tiers += [[path for path in paths if path.lower().endswith(suffixes)] for suffixes in _ENTRY_SUFFIXES]
    refusal = None
    for tier in tiers:
        scored = []
        for path in tier:
            try:
                job = Job(_read_file(path, files), files, variables, world_size, release)
                if found := find_refusal(job):
                    refusal = refusal or (found if found.finding.code == "unsupported-job" else None)
                    continue
                scored.append((max(dialect.detect(job) for dialect in dialects), job))
            except CfgxError:
                if len(tier) == 1 and len(paths) == 1:
                    raise
        jobs = [job for score, job in scored if score >= _SURE] or [job for score, job in scored if score]
        if len(jobs) == 1:
            return jobs[0]
        if jobs:
            names = ", ".join(os.path.basename(job.source.path) for job in jobs[:8])
            message = f"the folder holds {len(jobs)} jobs: {names}"
            raise CfgxError("several-jobs", message, Position(folder), "Give one of these files.")
    raise refusal or CfgxError(
        "no-job-found",
        "the folder holds no job",
        Position(folder),
        "Give the job's launch script or config file.",
    )


def _model_config(job: Job, path: str | None) -> Source | None:
    if path is not None:
        if not job.files.is_folder(path) and not job.files.is_file(path):
            from cfgx.job.hub_cache import named_config

            path = named_config(path, job.files)
        return _read_file(os.path.join(path, "config.json") if job.files.is_folder(path) else path, job.files)
    return job.beside(MODEL_CONFIG) if os.path.basename(job.source.path) == SETUP_MODULE else None


def _read_model(job: Job, draft: Draft, program: str | None) -> None:
    if job.model is not None:
        from cfgx.translator.read_model_config import read_model_config

        written = [job.beside(name) for name in (SETUP_MODULE, "entry.py")]
        written += [job.files.read(program)] if program else []
        read_model_config(job.model, draft, "".join(source.text for source in written if source))


def _report_unused(job: Job, draft: Draft) -> None:
    for name in job.given:
        if name not in job.used:
            from difflib import get_close_matches

            wanted = [wanted for origin in draft.origins.values() for wanted in origin.inputs]
            close = get_close_matches(name, [*KEYS, *wanted], n=1, cutoff=0.75)
            hint = (
                f"Did you mean {close[0]}?" if close else "`cfgx show` lists the inputs that the job takes."
            )
            message = f"--set {name} has no effect: the job never uses that name"
            if "." in name and name.partition(".")[0] in {key.partition(".")[0] for key in KEYS}:
                raise CfgxError("invalid-option", f"--set {name}: the Plan has no such key", hint=hint)
            draft.report("warning", "unused-set", message, Position(job.source.path), hint, about=(name,))
