"""One start of a Python program."""

import os
import re
from collections.abc import Callable, Mapping
from itertools import zip_longest
from typing import NamedTuple

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.syntax.shell import Word, WrittenFile, find_written


class Complaint(NamedTuple):
    """Something in a launcher's options that it refuses, or follows otherwise than they read."""

    message: str
    position: Position
    hint: str
    is_certain: bool
    """Whether the launcher stops at it in every release and on every machine."""


class LaunchRefused(Exception):
    """Ends the counting of a launch's ranks."""

    def __init__(self, message: str, position: Position, hint: str, *, is_certain: bool = True) -> None:
        super().__init__(message)
        self.complaint = Complaint(message, position, hint, is_certain)


class Launch(NamedTuple):
    """A Python program that a script starts: its launcher, arguments, environment and rank counts."""

    launcher: str
    """torchrun, torch.distributed.launch, torch.distributed.run, deepspeed, accelerate, colossalai, paddle,
    mpirun, srun, python, or another program's name."""
    script: Word
    """The train script, or the module's name if `is_module`."""
    is_module: bool
    arguments: list[Word]
    """The train script's own."""
    options: Mapping[str, Word]
    """The launcher's own, named with underscores and no dashes in front: `config_file`, `nproc_per_node`."""
    environment: Mapping[str, Word]
    folder: str
    position: Position
    condition: Unknown | None
    nodes: int | Unknown
    ranks_per_node: int | Unknown
    world: int | Unknown
    world_position: Position
    """Where the rank count is stated; the command's own position if nowhere."""
    written: Mapping[str, WrittenFile]
    complaints: tuple[Complaint, ...] = ()
    may_set: Callable[[str], Unknown | None] = lambda name: None
    """Why a variable that is not in `environment` may be set all the same."""

    has_late_options: bool = False
    """Whether some of the launcher's options stand after the train script's name."""

    def argument(self, *flags: str) -> Word | None:
        """The last value that the train script gets for one of these flags. `_` and `-` count as the same."""
        found, wanted = None, {flag.replace("_", "-") for flag in flags if flag.startswith("-")}
        for word, following in zip_longest(self.arguments, self.arguments[1:]):
            flag, equals, _ = word.prefix.partition("=")
            if flag.replace("_", "-") in wanted:
                if equals:
                    found = word.after(len(flag) + 1)
                elif following is not None and not re.match(r"-(?![\d.])", following.prefix):
                    found = following
        return found

    def why_unread(self, name: Word) -> str:
        """The end of a sentence about a file whose text cannot be had."""
        unknown = written.unknown if (written := self.written_file(name)) else None
        return "is not found" if unknown is None else f"is not known at the launch: {unknown.reason}"

    def written_file(self, name: Word) -> WrittenFile | None:
        """What the script had written to `name` by the time of this launch."""
        return find_written(self.written, name, self.folder)

    def edited(self, source: Source) -> Source | Unknown:
        """A file on disk, with the changes that the script has made to it before this launch."""
        path = os.path.normpath(source.path)
        written = next((file for file in self.written.values() if file.path == path), None)
        if written is None:
            return source
        doubt = first_unknown((written.condition, *written.holes.values()))
        return Source(source.path, written.text) if doubt is None else doubt
