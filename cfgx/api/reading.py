"""Reading one job, or two that are to be compared."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import replace

from cfgx.base.files import MAX_FILE_BYTES, Files, decode
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.guessed_ranks import hardened
from cfgx.checks.running import NO_HARDWARE, run_rules
from cfgx.checks.suppression import Comments
from cfgx.memory.hardware import Hardware
from cfgx.schemas.plan_keys import DATASET_SIZE_INPUT
from cfgx.translator.read import read_job
from cfgx.translator.reading import Reading

PathLike = str | os.PathLike[str]
Values = Mapping[str, object] | None
WorldSizes = int | tuple[int | None, int | None] | None
"""One count for two jobs, or one for each."""
STANDARD_INPUT = "<stdin>"


def show(
    path: PathLike,
    *,
    dialect: str | None = None,
    world_size: int | None = None,
    values: Values = None,
    dataset_size: int | None = None,
    model: PathLike | None = None,
) -> Reading:
    """Read a job as it will really run, with its framework's defaults filled in. Nothing in it is executed.

    Args:
        path: A launch script, a config, a train script, a folder that holds one job, or `-` for standard
            input.
        dialect: The job's dialect, with a release if you like, as in `deepspeed@0.14.4`. By default it is
            detected.
        world_size: The number of all ranks, in place of the launcher's own count.
        values: Values for the job's variables and arguments, or for keys of the Plan, as `--set` gives them.
        dataset_size: The training samples in one epoch, which turn a number of epochs into steps.
        model: A Transformers `config.json`, or its folder, for a job that does not state its model.

    Returns:
        The job's `plan`, the `origins` of its values, and the `findings` of the rules. What cannot be known
        is None in the plan, and its origin says which input would give it.

    Raises:
        CfgxError: The path holds no job or several, a file cannot be read, or an option is invalid.

    Example:
        >>> import cfgx
        >>> job = cfgx.show("examples/megatron", world_size=64)
        >>> job.dialect, job.plan.batch.global_, job.plan.batch.accumulation
        ('megatron', 1024, 16)
        >>> job.origins["batch.global"].setting
        '--global-batch-size'
    """
    values = with_dataset_size(values, dataset_size)
    return read_checked(*open_input(path), dialect, world_size, values, model, needs_ranks=False)


def read_pair(
    paths: tuple[PathLike, PathLike],
    dialects: tuple[str | None, str | None],
    world_size: WorldSizes,
    values: Values,
) -> tuple[Reading, Reading]:
    """Both jobs. One that does not say how many ranks run it takes the other's count."""
    return read_opened_pair([open_input(path) for path in paths], dialects, world_size, values)


def read_opened_pair(
    opened: Sequence[tuple[str, Files]],
    dialects: tuple[str | None, str | None],
    world_size: WorldSizes,
    values: Values,
    own_values: Sequence[Values] = (None, None),
    models: Sequence[str | None] = (None, None),
) -> tuple[Reading, Reading]:
    """`values` hold for both jobs, and `own_values` for one each."""

    def read(at: int, ranks: int | None) -> Reading:
        given = {**(values or {}), **(own_values[at] or {})}
        return read_checked(*opened[at], dialects[at], ranks, given, models[at])

    sizes = world_size if isinstance(world_size, tuple) else (world_size, world_size)
    sides = [read(at, sizes[at]) for at in (0, 1)]
    for at in (0, 1):
        other = sides[1 - at].plan.parallel.world
        if sides[at].plan.parallel.world is None and other is not None:
            sides[at] = read(at, other)
            message = f"assumed {other} GPUs, the same as the other job"
            hint = "To use another number, give --world-size."
            sides[at].findings.append(Finding("assumed", "info", message, Position(sides[at].path), hint))
    # A name that one side uses is no mistake on the other.
    unused = [{found.about for found in side.findings if found.code == "unused-set"} for side in sides]
    mistakes = (unused[0] & unused[1]) | {(name,) for own in own_values for name in own or ()}
    left, right = (
        replace(side, findings=[f for f in side.findings if f.code != "unused-set" or f.about in mistakes])
        for side in sides
    )
    return left, right


def open_input(path: PathLike) -> tuple[str, Files]:
    """A stream can be read only once, so its text is held, under a name in the working folder."""
    spelt = os.fspath(path)
    name = stream_name(spelt)
    if name is None:
        return spelt, Files()
    try:
        with nullcontext(sys.stdin.buffer) if name == STANDARD_INPUT else open(spelt, "rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        message = f"cannot read the stream: {error.strerror}"
        raise CfgxError("unreadable", message, Position(spelt), "Save the text in a file.") from error
    return name, Files({name: decode(data, name).text})


def stream_name(path: PathLike) -> str | None:
    """What messages call standard input, or the pipe of `<(...)`. None for a file."""
    spelt = os.fspath(path)
    descriptor = re.fullmatch(r"/(?:dev|proc/self)/fd/(\d+)", spelt)
    if spelt in ("-", "/dev/stdin") or (descriptor and descriptor[1] == "0"):
        return STANDARD_INPUT
    return f"<fd {descriptor[1]}>" if descriptor else None


def with_stream(files: Files, path: PathLike | None) -> tuple[str | None, Files]:
    """The name of one more input, and the files with its text if it is a stream."""
    if path is None or stream_name(path) is None:
        return None if path is None else os.fspath(path), files
    name, held = open_input(path)
    source = held.read(name)
    return name, files.replaced({name: source.text} if source else {})


def read_checked(
    path: str,
    files: Files,
    dialect: str | None,
    world_size: int | None,
    values: Values,
    model: PathLike | None,
    hardware: Hardware = NO_HARDWARE,
    *,
    needs_ranks: bool = True,
) -> Reading:
    """The job, with what the rules find in it."""
    model_path, files = with_stream(files, model)
    reading = read_job(
        path, files, dialect=dialect, world_size=world_size, given=as_text(values), model=model_path
    )
    return with_findings(reading, hardware, needs_ranks=needs_ranks)


def with_findings(reading: Reading, hardware: Hardware = NO_HARDWARE, *, needs_ranks: bool = True) -> Reading:
    """The same job, with what the rules find. `needs_ranks` is for a command that works from its layout."""
    comments = Comments(reading.job.files)
    findings = [each.finding for each in run_rules([reading], reading.job.files, hardware)]
    if needs_ranks:
        findings = [hardened(finding, reading) for finding in findings]
    # A batch that does not divide stops a conversion, so its reason must show.
    kept = [f for f in findings if not (reading.consistent and comments.silence(f))]
    return replace(reading, findings=kept)


def with_dataset_size(values: Values, dataset_size: int | None) -> Values:
    """It travels with the other given values, under its option's name."""
    return values if dataset_size is None else {**(values or {}), DATASET_SIZE_INPUT: dataset_size}


def as_text(values: Values) -> dict[str, str]:
    return {name: str(value) for name, value in (values or {}).items()}
