"""The commands of a script that may start a Trainer, and the files that they name."""

from __future__ import annotations

import posixpath
from itertools import pairwise
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Unknown

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Command, Word

# Programs that wrap the Trainer and start their own ranks, with their subcommands that train.
_PROGRAMS = {
    "llamafactory-cli": ("llamafactory-cli", ("train",)),
    "lmf": ("llamafactory-cli", ("train",)),
    "trl": ("trl", ("sft", "dpo", "grpo", "kto", "reward", "rloo")),
}
_DOCUMENTS = (".yaml", ".yml", ".json")
_CONFIG_FLAGS = ("--config", "--config_file", "--config-file")


def launches_of(job: Job) -> list[Launch]:
    wrapped = [launch for command in job.shell.commands if (launch := _wrapped(job, command))]
    taken = {launch.position for launch in wrapped}
    return [*wrapped, *(launch for launch in job.launches if launch.position not in taken)]


def _wrapped(job: Job, command: Command) -> Launch | None:
    from cfgx.job.launch import Launch
    from cfgx.job.launch.ranks import Ranks

    for index, (word, following) in enumerate(pairwise(command.words)):
        name, subcommands = _PROGRAMS.get(posixpath.basename(word.shown), ("", ()))
        if following.shown in subcommands:
            ranks = Ranks(job.shell, command, command.environment, [], {}, None)
            nodes, each = ranks.variable("NNODES") or ranks.default(1), ranks.variable("NPROC_PER_NODE")
            each = each or ranks.gpus()
            counts = (nodes.value, each.value)
            known = [count for count in counts if isinstance(count, int)]
            unknown = next((count for count in counts if isinstance(count, Unknown)), None)
            return Launch(
                name,
                following,
                True,
                command.words[index + 2 :],
                {},
                command.environment,
                command.folder,
                command.position,
                command.condition,
                *counts,
                known[0] * known[1] if unknown is None else unknown,
                each.position,
                command.written,
            )
    return None


def argument_file(job: Job, launch: Launch) -> tuple[Word, Source | None] | None:
    """The word that names a file of arguments, as the first one or after `--config`, and that file."""
    words = launch.arguments
    named = [word for word in words[:1] if not word.prefix.startswith("-")]
    named += [word for flag, word in pairwise(words) if flag.shown in _CONFIG_FLAGS]
    named += [word.after(len("--config=")) for word in words if word.prefix.startswith("--config=")]
    word = next((word for word in named if word.shown.endswith(_DOCUMENTS)), None)
    if word is None and named and launch.launcher == "llamafactory-cli":
        word = named[0]
    return None if word is None else (word, file_named(job, launch, word))


def file_named(job: Job, launch: Launch | None, word: Word) -> Source | None:
    """What the script wrote under that name, or else the file that has it."""
    from cfgx.syntax.shell.results import locate

    if launch is not None and (written := launch.written_file(word)):
        return written.source
    path = locate(job.files, job.source.path, word, launch.folder if launch else ".")
    return job.files.read(path) if path else None
