"""The front end that a launch starts, and the files that it names."""

from __future__ import annotations

import re
from itertools import pairwise
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.job.launch.front_ends import (
    COMMANDS,
    FrontEndSigns,
    front_end_called,
    front_end_owning,
    front_end_started,
)

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

_DOCUMENTS = (".yaml", ".yml", ".json")
_CONFIG_FLAGS = ("--config", "--config_file", "--config-file")


def front_end_of(job: Job, launch: Launch | None) -> FrontEndSigns | None:
    """The front end that takes the job's arguments: by its command, its script, or else its keys."""
    if launch is None:
        if job.kind == "python":
            return front_end_called(job.source.text)
        return front_end_owning(names_in(job.source.text))
    script = job.script(launch)
    found = front_end_started(launch, script.text if script else "")
    if found is not None or script is not None:
        return found
    names = [word.prefix[2:].partition("=")[0] for word in launch.arguments if word.prefix.startswith("--")]
    if named := argument_file(job, launch):
        names += names_in(last_known_text(job, launch, named[0]))
    return front_end_owning(names)


def names_in(text: str) -> list[str]:
    """The keys of a JSON, the top-level keys of a YAML, or the flags of a list of them."""
    if text.lstrip().startswith("{"):
        return re.findall(r'"(\w+)"\s*:', text)
    return re.findall(r"(?m)^(\w+):", text) or re.findall(r"(?<![\w-])--(\w+)", text)


def argument_file(job: Job, launch: Launch) -> tuple[Word, Source | None] | None:
    """The word that names a file of arguments, as the first one or after `--config`, and that file."""
    words = launch.arguments
    named = [word for word in words[:1] if not word.prefix.startswith("-")]
    named += [word for flag, word in pairwise(words) if flag.shown in _CONFIG_FLAGS]
    named += [word.after(len("--config=")) for word in words if word.prefix.startswith("--config=")]
    word = next((word for word in named if word.shown.endswith(_DOCUMENTS)), None)
    if word is None and named and launch.launcher in COMMANDS:
        word = named[0]
    return None if word is None else (word, file_named(job, launch, word))


def last_known_text(job: Job, launch: Launch, word: Word) -> str:
    """A file still shows what kind of job it is for after a program may have changed its values."""
    source = file_named(job, launch, word) or job.files.read(job.shell.locate(word, launch.folder) or "")
    return source.text if source else ""


def file_named(job: Job, launch: Launch | None, word: Word) -> Source | None:
    """What the script wrote under that name, or else the file that has it."""
    from cfgx.syntax.shell.results import locate

    if launch is not None and (written := launch.written_file(word)):
        return written.source if written.unknown is None else None
    start = job.shell.start if launch and job.kind == "shell" else None
    path = locate(job.files, job.source.path, word, launch.folder if launch else ".", start)
    return job.files.read(path) if path else None
