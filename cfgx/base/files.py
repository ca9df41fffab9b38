"""The one way in which readers reach text, so that a job can also be read without a disk."""

from __future__ import annotations

import codecs
import io
import os
import tokenize
from collections.abc import Mapping
from dataclasses import dataclass

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

MAX_FILE_BYTES = 1_000_000
MAX_FOLDER_ENTRIES = 2_000
_USUAL_BYTES = 65_536

_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
_MASKS = {0xDC00 + byte: 0x10FE00 + byte for byte in range(0x80, 0x100)}
_UNMASKS = {mask: surrogate for surrogate, mask in _MASKS.items()}


def codec_of(data: bytes, path: str) -> str:
    """The codec that the file itself names, by a byte-order mark or Python's coding line; else UTF-8."""
    for mark, codec in _MARKS.items():
        if data.startswith(mark):
            return codec
    if not path.endswith(".py") or b"coding" not in data[:2000]:
        return "utf-8"
    # `tokenize` refuses a first line that is not UTF-8, even where that line names its codec.
    head = data[:2000].decode("ascii", "replace").encode()
    try:
        return tokenize.detect_encoding(io.BytesIO(head).readline)[0]
    except SyntaxError:
        return "utf-8"


def to_text(data: bytes, codec: str = "utf-8") -> str:
    """Bytes that the codec does not know become lone surrogates, which `to_bytes` turns back into them."""
    return data.decode(codec, "surrogateescape")


def to_bytes(text: str, codec: str = "utf-8") -> bytes:
    """The inverse of `to_text`. Any other character that the codec lacks is written as a backslash escape."""
    return text.encode(codec, "cfgx.byte-or-escape")


def is_unknown_byte(character: str) -> bool:
    return ord(character) in _MASKS


def _byte_or_escape(error: UnicodeError) -> tuple[str | bytes, int]:
    assert isinstance(error, UnicodeEncodeError)
    character = error.object[error.start]
    if is_unknown_byte(character) and not error.encoding.startswith(("utf-16", "utf-32")):
        return character.encode(errors="surrogateescape"), error.start + 1
    return character.encode("ascii", "backslashreplace").decode(), error.start + 1


codecs.register_error("cfgx.byte-or-escape", _byte_or_escape)


def masked(text: str) -> str:
    """For parsers that refuse lone surrogates: each unknown byte as one character for private use."""
    return text if text.isascii() else text.translate(_MASKS)


def unmasked(text: str) -> str:
    return text if text.isascii() else text.translate(_UNMASKS)


def characters_before(line: str, offset: int) -> int:
    """The column in characters of an `ast` node's offset, which counts the bytes of the masked line."""
    return len(masked(line[:offset]).encode()[:offset].decode(errors="ignore"))


@dataclass(frozen=True, slots=True)
class Source:
    """Decoded text with `\\n` line ends and no byte-order mark."""

    path: str
    text: str
    lines: tuple[int, ...] = ()
    """For text that was taken out of the file: the number that each of its lines has there."""

    def position(self, line: int) -> Position:
        return Position(self.path, self.lines[min(line, len(self.lines)) - 1] if self.lines else line)


def decode(data: bytes, path: str, codec: str | None = None) -> Source:
    """The text of a user's file, by default in the codec that it names. Raises CfgxError if it is none."""
    if len(data) > MAX_FILE_BYTES:
        raise CfgxError(
            "input-too-large",
            f"the file is larger than the limit of {MAX_FILE_BYTES:,} bytes",
            Position(path),
            "Give the launch script or the config itself, not a log or a data file.",
        )
    try:
        text = to_text(data, codec or codec_of(data, path))
    except (UnicodeError, LookupError):
        text = None
    if text is None or "\0" in text:
        raise CfgxError("not-text", "the file is not a text file", Position(path), "Save it as UTF-8.")
    return Source(path, text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"))


class Files:
    """Texts held in memory, in front of the disk unless `disk` is false."""

    def __init__(self, texts: Mapping[str, str] | None = None, *, disk: bool = True) -> None:
        self._texts = {os.path.normpath(path): text for path, text in (texts or {}).items()}
        self.disk = disk
        self.opened: set[str] = set()
        self.sought: set[str] = set()
        """Every path that was looked for, here or through a copy, whether or not a file is there."""

    def read(self, path: str) -> Source | None:
        """The file's text, or None where there is no such regular file."""
        path = os.path.normpath(path)
        if not self.is_file(path):
            return None
        self.opened.add(path)
        if path in self._texts:
            return decode(to_bytes(self._texts[path]), path, "utf-8")
        try:
            with open(path, "rb") as stream:
                # Most files are short, and a buffer as large as the limit takes longer than reading them.
                data = stream.read(_USUAL_BYTES)
                if len(data) == _USUAL_BYTES:
                    data += stream.read(MAX_FILE_BYTES + 1 - _USUAL_BYTES)
                return decode(data, path)
        except OSError as error:
            raise CfgxError(
                "unreadable",
                f"cannot read the file: {error.strerror}",
                Position(path),
                "Check its permissions.",
            ) from error

    def replaced(self, texts: Mapping[str, str]) -> Files:
        """The same files with these texts in place, which is how an edit is tried before it is written."""
        copy = Files({**self._texts, **texts}, disk=self.disk)
        copy.sought = self.sought
        return copy

    def holds(self, path: str) -> bool:
        """Whether the file's text is in memory."""
        return os.path.normpath(path) in self._texts

    def is_file(self, path: str) -> bool:
        self.sought.add(plain := os.path.normpath(path))
        return plain in self._texts or (self.disk and os.path.isfile(path))

    def is_folder(self, path: str) -> bool:
        return bool(self._held_in(path)) or (self.disk and os.path.isdir(path or "."))

    def listing(self, folder: str) -> list[str]:
        """The paths of the files directly in `folder`, sorted."""
        paths = set(self._held_in(folder))
        if self.disk and os.access(folder or ".", os.R_OK) and os.path.isdir(folder or "."):
            names = sorted(os.listdir(folder or "."))[:MAX_FOLDER_ENTRIES]
            paths.update(filter(os.path.isfile, (os.path.normpath(os.path.join(folder, n)) for n in names)))
        return sorted(paths)

    def _held_in(self, folder: str) -> list[str]:
        folder = os.path.normpath(folder)
        return [path for path in self._texts if (os.path.dirname(path) or ".") == folder]
