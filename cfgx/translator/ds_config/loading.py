"""A config's table, from a file on disk, a file that the launch script writes, or the flag's own text."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax import hjson

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

CONFIG_INPUT = "deepspeed_config"


def load_source(job: Job, source: Source, holes: Mapping[str, Unknown] | None = None) -> Table:
    pieces = re.split(r"\$\{(\w+)\}", source.text) if holes else [source.text]
    parts = [
        (holes or {}).get(piece, f"${{{piece}}}") if at % 2 else piece for at, piece in enumerate(pieces)
    ]
    document = hjson.read(parts, source.path, given=job.given)
    job.used |= document.used
    job.findings += document.findings
    return document.table


def load_launch_config(job: Job, launch: Launch, word: Word) -> Table | Unknown:
    """The config that `word` of a launch line names. `--set deepspeed_config=FILE` stands in for it."""
    if CONFIG_INPUT in job.given and (source := job.files.read(job.given[CONFIG_INPUT])):
        job.used.add(CONFIG_INPUT)
        return load_source(job, source)
    if written := launch.written_file(word):
        if (unknown := written.unknown) is not None:
            return missing_config(
                f"cannot determine what is in {word.shown}: {unknown.reason}", unknown.position
            )
        return load_source(job, written.source, written.holes)
    if word.prefix.lstrip().startswith("{"):
        return hjson.loads(word.parts, word.position.path, first_line=word.position.line)
    path = job.shell.locate(word, launch.folder)
    if path is not None and (source := job.files.read(path)):
        return load_source(job, source)
    return missing_config(f"the DeepSpeed config {word.shown} is not found", word.position)


def missing_config(reason: str, position: Position | None) -> Unknown:
    return Unknown(reason, position, (CONFIG_INPUT,))
