"""Reading and writing files by the names that a script gives them. Nothing on disk is changed."""

from __future__ import annotations

import posixpath
import re

from cfgx.base.values import Unknown
from cfgx.syntax.shell.results import (
    LOST_FOLDER,
    Hole,
    Listing,
    Rooted,
    Word,
    WrittenFile,
    file_key,
    is_rooted,
    locate,
    start_of,
)
from cfgx.syntax.shell.text import HOLE, Text, flat, from_source, literal, size
from cfgx.syntax.shell.variables import ShellVariables

_OF_THE_MACHINE = ("/proc/", "/sys/", "/etc/", "/dev/")
"""These say nothing about the machine that trains."""
_MAX_PATH = 4_096


class FileAccess(ShellVariables):
    """The part of the shell that knows what is in each file by now."""

    @property
    def folder(self) -> str:
        return self.word(self.state.folder).shown

    def rooted(self, path: str) -> Text:
        return literal(path, Rooted(self.position.path, self.position.line))

    def is_anchored(self, path: Text) -> bool:
        """Whether it does not depend on the working folder."""
        return flat(path)[:1] in ("/", "~", HOLE) or is_rooted(self.word(path).position)

    def key_of(self, name: Text) -> str:
        word = self.word(name)
        return file_key(word.shown, start_of(word, self.folder))

    def written_file(self, name: Text) -> WrittenFile | None:
        self.budget.spend(len(self.state.files.written) // 20 + len(self.state.files.written.swept))
        return self.state.files.written.find(self.word(name), self.folder) if _is_path(name) else None

    def find_file(self, name: Text) -> str | None:
        self.budget.spend(20)
        if not _is_path(name) or flat(name).startswith(_OF_THE_MACHINE):
            return None
        word, folder = self.word(name), self.folder
        path = locate(self.files, self.current_file, word, folder, self.state.files.written.start)
        return self._remember(word, folder, path)

    def _remember(self, name: Word, folder: str, path: str | None) -> str | None:
        if path is not None:
            self.located[name, folder] = path
        return path

    def read_file(self, name: Text) -> Text | None:
        if flat(name) == "/dev/stdin":
            return self.state.input
        if self._is_only_elsewhere(name):
            return None
        written = self.written_file(name)
        # A script is looked for even where the working folder is not known.
        if written is not None and (written.key or not flat(name).endswith(".sh")):
            content = self.state.files.content_of(written)
            self.budget.spend(len(content) // 20 + size(content) // 500)
            return content
        path, word = self.find_file(name), self.word(name)
        source = self.files.read(path) if path else None
        if source is None:
            return None
        if isinstance(word.value, Unknown):
            self.note("assumed-path", "info", f"cfgx assumes that {word.shown} is {source.path}")
        self.budget.spend(source.text.count("\n") // 4 + len(source.text) // 500)
        return from_source(source)

    def has_file(self, name: Text) -> bool:
        """Whether it is sure to be there."""
        if (written := self.written_file(name)) is not None:
            return written.condition is None and written.unknown is None
        return self.on_disk(name) is not None

    def may_exist(self, name: Text) -> bool:
        return self.written_file(name) is not None or self.find_file(name) is not None

    def on_disk(self, name: Text) -> str | None:
        self.budget.spend(5)
        if not _is_path(name):
            return None
        word, folder = self.word(name), self.folder
        return self._remember(word, folder, self.state.files.written.on_disk(word, folder))

    def is_folder(self, name: Text) -> bool:
        return (
            _is_path(name)
            and HOLE not in flat(name)
            and self.state.files.written.has_folder(self.key_of(name))
        )

    def write_file(self, name: Text, content: Text, append: bool = False) -> None:
        state, word, key = self.state, self.word(name), self.key_of(name)
        if word.prefix.startswith("/dev/") or not _is_path(name):
            return
        path = self.on_disk(name)
        if append and (old := self.written_file(name)) is not None:
            content = state.files.content_of(old) + content
        elif append and path is not None:
            content = state.files.read_disk(path) + content
        self.budget.check_size(size(content))
        self.budget.spend(len(content) // 20 + len(state.files.written) // 100 + size(content) // 2_000)
        reason = Unknown(f"it may be the file {word.shown}, which the script writes", self.position)
        if key.startswith(LOST_FOLDER):
            self.sweep("*" + posixpath.basename(word.shown), reason)
        elif (
            "${" in key
            and (guess := self.find_file(name))
            and flat(state.files.read_disk(guess)) != flat(content)
        ):
            state.files = state.files.with_file(guess, word, guess, self.derived(reason), self.position)
        elif flat(name) == HOLE and isinstance(listing := name[0].hole, Listing):
            self.sweep(file_key(listing.pattern.replace(HOLE, "*"), self.folder), reason)
        elif HOLE in (base := posixpath.basename(flat(name))) and base.endswith((".json", ".yaml", ".yml")):
            self.sweep(posixpath.join(posixpath.dirname(key), base.replace(HOLE, "*")), reason, True)
        elif _may_be_any_config(name):
            self.sweep("*", reason, True)
        for one, other in state.files.links:
            if key == one or key.startswith(one + "/"):
                linked = Unknown(f"it is linked to {word.shown}, which the script changes", self.position)
                state.files = state.files.with_unknown(other + key[len(one) :], linked, self.position)
        state.files = state.files.with_file(key, word, path, content, self.position)

    def sweep(self, pattern: str, reason: Unknown, known_only: bool = False) -> None:
        self.budget.spend(5 + 5 * len(self.state.files.written))
        if pattern.startswith(LOST_FOLDER):
            pattern = "*" + posixpath.basename(pattern)
        self.state.files = self.state.files.swept(pattern, reason, self.position, known_only)

    def touch(self, name: Text, reason: str, any_name: bool = False) -> None:
        """A program may change this file. With `any_name`, an unknown name may be that of any file."""
        unknown, string = Unknown(reason, self.position), flat(name)
        if string == HOLE:
            hole = next(piece.hole for piece in name if piece.hole is not None)
            string = hole.pattern if isinstance(hole, Listing) else string
        if not string or not _is_path(name):
            return
        if re.search(r"[*?]", string) or (any_name and HOLE in string and not self.may_exist(name)):
            start = "." if string[0] == HOLE else start_of(self.word(name), self.folder)
            self.sweep(file_key(string.replace(HOLE, "*"), start), unknown)
        elif self.may_exist(name) or _may_be_any_config(name) or self._is_behind_link(name):
            self.write_file(name, self.derived(unknown))

    def _is_behind_link(self, name: Text) -> bool:
        return any(self.key_of(name).startswith(one + "/") for one, _ in self.state.files.links)

    def _is_only_elsewhere(self, name: Text) -> bool:
        """The working folder is here and lacks the file, so one of that name in another folder is not it."""
        folder = posixpath.dirname(self.current_file)
        if self.folder == "." or self.is_anchored(name) or (folder and flat(name).startswith(folder)):
            return False
        is_there = self.key_of(name) in self.state.files.written or self.on_disk(name) is not None
        return not is_there and HOLE not in flat(name) and self.is_folder(self.state.folder)

    def touch_folder(self, name: Text, reason: str) -> None:
        self.sweep(file_key("*", self.key_of(name)), Unknown(reason, self.position))


def _is_path(name: Text) -> bool:
    return size(name) <= _MAX_PATH and "\0" not in flat(name)


def _may_be_any_config(name: Text) -> bool:
    """A variable such as `$CONFIG`, which the script has set to something that is not known."""
    holes = [piece.hole for piece in name if isinstance(piece.hole, Hole) and not piece.hole.unset]
    return flat(name) == HOLE and any(re.search("(?i)cfg|conf|json|ya?ml", hole.name) for hole in holes)
