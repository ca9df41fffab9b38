"""The arguments that a Paddle program is given: flags, and before them a JSON or YAML file."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.job import Job
from cfgx.translator.paddle import argument_file, likeness, names_file

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

FORMERS_CLI = "paddleformers-cli"
_FLAG = re.compile(r"--([A-Za-z_][\w.-]*)(=|$)")
_OVERRIDE = re.compile(r"([A-Za-z_]\w*)(=)")


class PaddleArgument(NamedTuple):
    """One flag with its words, or one key of a file of arguments."""

    name: str
    """Without dashes."""
    spelled: str
    values: list[Any]
    """A flag's words, or the one value of a file's key."""
    position: Position
    in_file: bool = False
    condition: Unknown | None = None


class PaddleCommandLine(NamedTuple):
    """Everything that a Paddle program is started with."""

    arguments: list[PaddleArgument]
    """A later one wins."""
    launch: Launch | None = None
    script: Source | None = None
    hidden: Unknown | None = None
    """Set where the file of arguments is not found, so that any default may be replaced."""
    loose: Sequence[Word] = ()
    """Words that belong to no flag."""


def find_command_line(job: Job) -> PaddleCommandLine:
    if job.kind == "python":
        return PaddleCommandLine([], script=job.source)
    if job.kind in ("json", "yaml"):
        return PaddleCommandLine(_from_file(job, job.source))
    if job.kind == "flags":
        from cfgx.syntax.shell import bare_words

        job.used.update(name for name in re.findall(r"\$\{?(\w+)", job.source.text) if name in job.given)
        arguments, loose = _from_words(bare_words(job.source, job.files, job.given))
        return PaddleCommandLine(arguments, loose=loose)
    launches = [launch for launch in job.launches if likeness(job, launch)]
    launches = launches or [launch for launch in job.launches if _has(launch, "per_device_train|micro_batch")]
    if not launches:
        raise CfgxError(
            "no-job-found",
            "this script starts neither a Paddle Trainer nor one of PaddleNLP's pretraining programs",
            Position(job.source.path),
            "Give the launch script of such a job, or its JSON or YAML file of arguments.",
        )
    training = [launch for launch in launches if names_file(launch) or _has(launch, "do_train|max_steps")]
    return _from_launch(job, job.choose(training or launches))


def _has(launch: Launch, pattern: str) -> bool:
    return any(re.match(f"--(?:{pattern})", word.prefix) for word in launch.arguments)


def _from_launch(job: Job, launch: Launch) -> PaddleCommandLine:
    by_cli = launch.launcher == FORMERS_CLI
    words = launch.arguments[names_file(launch) and not by_cli :]
    arguments, loose = _from_words(words, _OVERRIDE if by_cli else _FLAG)
    hidden = None
    if source := argument_file(job, launch):
        arguments[:0] = _from_file(job, source)
    elif names_file(launch):
        name = launch.script if by_cli or not launch.arguments else launch.arguments[0]
        hidden = Unknown(f"the arguments are in {name.shown}, which is not found", name.position)
    return PaddleCommandLine(arguments, launch, None if by_cli else job.script(launch), hidden, loose)


def _from_words(
    words: Sequence[Word], flag: re.Pattern[str] = _FLAG
) -> tuple[list[PaddleArgument], list[Word]]:
    arguments: list[PaddleArgument] = []
    loose: list[Word] = []
    is_open = False
    for word in words:
        match = flag.match(word.prefix)
        if match and (match[2] or len(word.parts) == 1):
            values = [word.after(match.end()).value] if match[2] else []
            arguments.append(
                PaddleArgument(match[1], match[0].rstrip("="), values, word.position, False, word.condition)
            )
            is_open = not match[2]
        elif is_open and not word.prefix.startswith("--"):
            doubt = word.condition if arguments[-1].condition is None else None
            arguments[-1].values.append(word.value if doubt is None else first_unknown((doubt, word.value)))
        else:
            loose.append(word)
            is_open = False
    return arguments, loose


def _from_file(job: Job, source: Source) -> list[PaddleArgument]:
    if source.path.endswith((".yaml", ".yml")) or not source.text.lstrip().startswith("{"):
        from cfgx.syntax.yaml import loads

        table = loads(source)
    else:
        from cfgx.syntax.hjson import read

        table, findings, used = read(source.text, source.path, given=job.given)
        job.findings += findings
        job.used |= used
    return [
        PaddleArgument(str(name), str(name), [value], table.where(name) or Position(source.path), True)
        for name, value in table.items()
        if value is not None
    ]
