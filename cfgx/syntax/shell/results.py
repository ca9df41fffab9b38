"""What reading a shell script gives."""

import posixpath
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import Finding
from cfgx.base.values import Position, Unknown, first_unknown

MAX_ANCESTORS = 6
LOST_FOLDER = "${PWD}"
"""How the working folder shows where it is one of several."""
_PROGRAMS = (".py", ".sh", ".bash", ".slurm", ".sbatch")


class Rooted(Position):
    """The position of a path that starts in the starting folder, where bash would have an absolute one."""

    __slots__ = ()


def is_rooted(position: Position) -> bool:
    while hasattr(position, "inner"):
        position = position.inner
    return isinstance(position, Rooted)


@dataclass(frozen=True, slots=True)
class Hole(Unknown):
    """An unknown stretch of text. `name` is the variable that holds it; `unset`, that nothing set it."""

    name: str = ""
    unset: bool = False
    filled: bool = False
    """It is known not to be empty."""


class Several(Hole):
    """Any number of words, or none."""

    __slots__ = ()


@dataclass(frozen=True, slots=True)
class Listing(Several):
    """The names of the files that match a glob."""

    pattern: str = ""


Unseen = tuple[tuple[str, Hole], ...]
"""Glob patterns for the names of variables that something outside the script may have set, and what."""


def setter_of(name: str, unseen: Unseen) -> Hole | None:
    return next((hole for pattern, hole in unseen if fnmatchcase(name, pattern)), None)


def hole_name(unknown: Unknown) -> str:
    return unknown.name if isinstance(unknown, Hole) and unknown.name else "UNKNOWN"


class Word(NamedTuple):
    """One argument. `position` is where its text was written, which may be far from the command."""

    parts: tuple[str | Unknown, ...]
    position: Position
    condition: Unknown | None = None
    """Set if the word is present only on one side of an unknown test."""

    @property
    def value(self) -> str | Unknown:
        unknown = first_unknown(self.parts)
        return self.shown if unknown is None else unknown

    @property
    def shown(self) -> str:
        """The text, with `${NAME}` for each unknown part."""
        parts = self.parts
        if len(parts) == 1 and isinstance(parts[0], str):
            return parts[0]
        return "".join(p if isinstance(p, str) else f"${{{hole_name(p)}}}" for p in parts)

    @property
    def prefix(self) -> str:
        """The known text before the first unknown part."""
        return self.parts[0] if self.parts and isinstance(self.parts[0], str) else ""

    def after(self, count: int) -> "Word":
        """The word without the first `count` characters of its prefix: the value of `--flag=value`."""
        if not self.prefix:
            return self
        rest = self.prefix[count:]
        return self._replace(parts=(rest, *self.parts[1:]) if rest else self.parts[1:])


class WrittenFile(NamedTuple):
    """A file that the script writes."""

    name: Word
    text: str
    """The content, with `${NAME}` for each unknown part."""
    holes: Mapping[str, Unknown]
    """The unknown behind each such NAME."""
    lines: tuple[Position, ...]
    """Where each line of the content was written: in the script, or in a template."""
    position: Position
    condition: Unknown | None = None
    key: str = ""
    path: str | None = None
    """The file on disk that it replaces."""

    @property
    def unknown(self) -> Unknown | None:
        """Why nothing is known of the content."""
        text = self.text.strip()
        return self.holes.get(text[2:-1]) if text.startswith("${") else None

    @property
    def source(self) -> Source:
        """The content, padded so that its line numbers are those of the file that it was written in."""
        first = self.lines[0] if self.lines else self.position
        return Source(first.path, "\n" * max(first.line - 1, 0) + self.text)


def unknown_file(name: Word, reason: Unknown) -> WrittenFile:
    position = reason.position or name.position
    return WrittenFile(name, "${CONTENT}", {"CONTENT": reason}, (position,), position)


class StartingFolder(NamedTuple):
    """Where the script is started, as a path under which `Files` has that folder."""

    path: str
    covers_dots: bool
    """False if the script asks for its own path, of which one that starts with a dot may then be made."""

    def joined(self, folder: str, name: str) -> str | None:
        if not self.covers_dots and (name.startswith(".") or folder.startswith(("./", ".."))):
            return None
        return posixpath.normpath(posixpath.join(self.path, folder, name))


class WrittenFiles(dict[str, WrittenFile]):
    """The files that a script has changed, by `file_key`. It is never changed once a command has it."""

    def __init__(self, files: Files, script: str, start: StartingFolder | None = None) -> None:
        super().__init__()
        self.files = files
        self.script = script
        self.start = start
        self.swept: dict[str, Unknown] = {}
        """Glob patterns for the files on disk that a program may have changed, and why."""

    def copy(self) -> "WrittenFiles":
        twin = WrittenFiles(self.files, self.script, self.start)
        twin.update(self)
        twin.swept = dict(self.swept)
        return twin

    def on_disk(self, name: Word, folder: str) -> str | None:
        """As `locate`, but only for a path that is known, and only from the working folder."""
        if isinstance(name.value, Unknown) or not name.value:
            return None
        paths = _candidates(self.script, name.value, (start_of(name, folder),), self.start)
        return next((path for path in paths if self.files.is_file(path)), None)

    def has_folder(self, key: str) -> bool:
        return any(map(self.files.is_folder, _candidates(self.script, key, (".",), self.start)))

    def find(self, name: Word, folder: str) -> WrittenFile | None:
        folder = start_of(name, folder)
        keys = [file_key(name.shown, folder)]
        if folder.startswith(LOST_FOLDER) and not name.shown.startswith(("/", "${", "{")):
            reason = f"cannot determine the working folder, in which {name.shown} is opened"
            return self.get(f"{folder}/{name.shown}") or unknown_file(name, Unknown(reason, name.position))
        if keys[0] in self or not (self or self.swept):
            return self.get(keys[0])
        path = self.on_disk(name, folder)
        if path is None:
            keys.append(file_key(name.shown, "."))
            path = locate(self.files, self.script, name, folder, self.start)
        if keys[-1] in self or path is None:
            return self.get(keys[-1])
        written = next((file for file in self.values() if file.path == path), None)
        if written is None:
            for pattern, why in self.swept.items():
                if any(self.is_swept(each, pattern) for each in (*keys, path)):
                    return unknown_file(name, why)
        return written

    def is_swept(self, key: str, pattern: str) -> bool:
        """Scripts are spared, or no launch would be found after a `git pull`."""
        beside = file_key(pattern, posixpath.dirname(self.script))
        return not key.endswith(_PROGRAMS) and (fnmatchcase(key, pattern) or fnmatchcase(key, beside))


class Command(NamedTuple):
    """A program that the script would start."""

    words: list[Word]
    environment: Mapping[str, Word]
    folder: str
    """The working folder; "." is wherever the script was started. Unknown parts show as `${NAME}`."""
    position: Position
    condition: Unknown | None = None
    """Set if the command is reached only on one side of an unknown test."""
    outer: tuple[Word, ...] = ()
    """The words before the `bash` that runs this command, as in `srun -N 2 bash -c ...`."""
    written: Mapping[str, WrittenFile] = {}
    """The files written so far; look one up with `find_written`."""
    unseen: Unseen = ()

    def may_set(self, name: str) -> Unknown | None:
        """Why a variable that is not in `environment` may be set all the same."""
        setter = setter_of(name, self.unseen)
        return None if setter is None else Unknown(setter.reason, setter.position, (name,))


class Directive(NamedTuple):
    """One `#SBATCH` option, under its long name without dashes in front: `nodes`, `gpus-per-node`."""

    name: str
    value: str
    position: Position


class ShellRun(NamedTuple):
    """What a script would start and write, and the variables that it ends with."""

    path: str
    files: Files
    commands: list[Command]
    written: Mapping[str, WrittenFile]
    sbatch: Mapping[str, Directive]
    findings: list[Finding]
    used: frozenset[str]
    """The given names that the script consulted."""
    variables: Mapping[str, Word] = {}
    """The script's variables at its end; an array's elements are joined by spaces."""
    defaulted: tuple[str, ...] = ()
    """The variables that the caller may set, and that were read as unset."""
    start: StartingFolder | None = None

    def written_file(self, name: Word, folder: str = ".") -> WrittenFile | None:
        return find_written(self.written, name, folder)

    def locate(self, name: Word, folder: str = ".") -> str | None:
        """The path under which `files` has the file that `name` names."""
        return locate(self.files, self.path, name, folder, self.start)


def starting_folder(files: Files, script: Source, commands: Sequence[Command]) -> StartingFolder | None:
    """The script is started where the relative path of its train script leads to a file."""
    covers_dots = not re.search(r"BASH_SOURCE|\$\{?0\b", script.text)
    starts = [StartingFolder(folder, covers_dots) for folder in _folders_up(script.path)]
    for command in reversed(commands[-MAX_ANCESTORS:]):
        for word in command.words:
            if isinstance(name := word.value, str) and name.endswith(".py") and not name.startswith("/"):
                folder = _known_end(start_of(word, command.folder))
                for start in starts:
                    if (path := start.joined(folder, name)) and files.is_file(path):
                        return start
    return None


def _known_end(folder: str) -> str:
    """`$SLURM_SUBMIT_DIR/runs` is taken to be the project's `runs`."""
    return (folder.rpartition("}")[2].partition("/")[2] or ".") if "${" in folder else folder


def _folders_up(script: str) -> list[str]:
    return [posixpath.join(posixpath.dirname(script), *[".."] * up) for up in range(MAX_ANCESTORS + 1)]


def start_of(name: Word, folder: str) -> str:
    """The folder that a relative path starts in."""
    return "." if is_rooted(name.position) else folder


def file_key(name: str, folder: str) -> str:
    if folder.startswith(LOST_FOLDER) and not name.startswith(("/", "${")):
        return f"{folder}/{name}"
    return posixpath.normpath(name if name.startswith("${") else posixpath.join(folder, name))


def find_written(written: Mapping[str, WrittenFile], name: Word, folder: str = ".") -> WrittenFile | None:
    """The written file that `name` names, even where the name has unknown parts."""
    return written.find(name, folder) if isinstance(written, WrittenFiles) else None


def locate(
    files: Files, script: str, name: Word, folder: str = ".", start: StartingFolder | None = None
) -> str | None:
    """Look from `start`, the script's folder, then its ancestors; first within the working folder.

    Of `$ROOT/configs/a.json` with ROOT unknown, the known end is looked for; `name.value` tells the caller.
    """
    path = name.value
    if isinstance(path, Unknown):
        tail = name.parts[-1]
        if not isinstance(tail, str) or not tail.startswith("/"):
            return None
        path = tail.lstrip("/")
    folder = start_of(name, folder)
    paths = _candidates(script, path, (folder, _known_end(folder), "."), start)
    return next((p for p in paths if files.is_file(p)), None) if path else None


def _candidates(
    script: str, path: str, folders: tuple[str, ...], start: StartingFolder | None
) -> Iterator[str]:
    if posixpath.isabs(path):
        yield posixpath.normpath(path)
        return
    for folder in dict.fromkeys(folders):
        if start is not None and (there := start.joined(folder, path)):
            yield there
        relative = posixpath.join(folder, path)
        for base in _folders_up(script):
            yield posixpath.normpath(posixpath.join(base, relative))
        yield posixpath.normpath(relative)
