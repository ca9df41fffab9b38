"""The one way in which readers reach text, so that a job can also be read without a disk."""

from __future__ import annotations

import codecs
import os
from collections.abc import Mapping
from dataclasses import dataclass

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

MAX_FILE_BYTES = 1_000_000
MAX_FOLDER_ENTRIES = 2_000

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32-le"),
    (codecs.BOM_UTF32_BE, "utf-32-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
)


@dataclass(frozen=True, slots=True)
class Source:
    """Decoded text with `\\n` line ends and no byte-order mark."""

    path: str
    text: str


def decode(data: bytes, path: str) -> Source:
    """Decode a file as an editor may have saved it."""
    if len(data) > MAX_FILE_BYTES:
        raise CfgxError(
            "input-too-large",
            f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes",
            Position(path),
            "Give the launch script or the config itself, not a log or a data file.",
        )
    return Source(
        path, decoded(data, path)[2].removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    )


def decoded(data: bytes, path: str) -> tuple[bytes, str, str]:
    """The byte-order mark, the encoding, and the text with its own line ends."""
    # GB18030 and cp1252 are what Windows editors save; Latin-1 never fails and keeps ASCII intact.
    unmarked = [
        (codecs.BOM_UTF8 * data.startswith(codecs.BOM_UTF8), name)
        for name in ("utf-8", "gb18030", "cp1252", "latin-1")
    ]
    for mark, encoding in [pair for pair in _MARKS if data.startswith(pair[0])][:1] or unmarked:
        try:
            text = data[len(mark) :].decode(encoding)
        except UnicodeDecodeError:
            continue
        if "\0" not in text:
            return mark, encoding, text
    raise CfgxError("not-text", "the file is not text", Position(path), "Save it as UTF-8.")


class Files:
    """Texts held in memory, in front of the disk unless `disk` is false."""

    def __init__(self, texts: Mapping[str, str] | None = None, *, disk: bool = True) -> None:
        self._texts = {os.path.normpath(path): text for path, text in (texts or {}).items()}
        self._disk = disk
        self.opened: set[str] = set()

    def read(self, path: str) -> Source | None:
        """The file's text, or None where there is no such regular file."""
        path = os.path.normpath(path)
        if not self.is_file(path):
            return None
        self.opened.add(path)
        if path in self._texts:
            return decode(self._texts[path].encode(errors="replace"), path)
        try:
            with open(path, "rb") as stream:
                return decode(stream.read(MAX_FILE_BYTES + 1), path)
        except OSError as error:
            raise CfgxError(
                "unreadable",
                f"cannot read the file: {error.strerror}",
                Position(path),
                "Check its permissions.",
            ) from error

    def replaced(self, texts: Mapping[str, str]) -> Files:
        """The same files with these texts in place, which is how an edit is tried before it is written."""
        return Files({**self._texts, **texts}, disk=self._disk)

    def is_file(self, path: str) -> bool:
        return os.path.normpath(path) in self._texts or (self._disk and os.path.isfile(path))

    def is_folder(self, path: str) -> bool:
        return bool(self._held_in(path)) or (self._disk and os.path.isdir(path or "."))

    def listing(self, folder: str) -> list[str]:
        """The paths of the files directly in `folder`, sorted."""
        paths = set(self._held_in(folder))
        if self._disk and os.access(folder or ".", os.R_OK) and os.path.isdir(folder or "."):
            names = sorted(os.listdir(folder or "."))[:MAX_FOLDER_ENTRIES]
            paths.update(filter(os.path.isfile, (os.path.normpath(os.path.join(folder, n)) for n in names)))
        return sorted(paths)

    def _held_in(self, folder: str) -> list[str]:
        folder = os.path.normpath(folder)
        return [path for path in self._texts if (os.path.dirname(path) or ".") == folder]
