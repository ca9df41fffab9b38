"""Puts new contents on the disk, or shows them as a diff."""

import contextlib
import os
import re
import signal
import stat
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from cfgx.base.files import Files, codec_of, to_bytes, to_text
from cfgx.base.findings import CfgxError, unwritable
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position

_LINE_END = r"\r\n|\r|\n"
_LINE = lazy_pattern(rf"[^\r\n]*(?:{_LINE_END})|[^\r\n]+")


class Rewritten(NamedTuple):
    """A file's bytes before and after, ready to be written or shown as a diff."""

    path: str
    before: bytes | None
    """None for a new file."""
    after: bytes


def new_file_bytes(path: str, text: str) -> bytes:
    """What a file that cfgx makes holds. Bytes of the source that are not UTF-8 reach it as they were.

    Python, JSON and YAML must be UTF-8, so there such a byte is the escape that Python reads back as it.
    """
    if path.endswith((".py", ".json", ".yaml", ".yml", ".html")):
        return text.encode(errors="backslashreplace")
    return to_bytes(text)


def rewritten(path: str, text: str) -> Rewritten:
    """The file at `path` with `text` in it, in its own encoding. A line that stays keeps its line end."""
    if not os.path.lexists(path):
        return Rewritten(path, None, new_file_bytes(path, text))
    before = Path(path).read_bytes()
    codec = codec_of(before, path)
    old = to_text(before, codec)
    mark = "\ufeff" if old.startswith("\ufeff") else ""
    old_lines, new_lines = _LINE.findall(old.removeprefix(mark)), _LINE.findall(text)
    ends = re.findall(_LINE_END, old)
    usual = max(sorted(set(ends)), key=ends.count, default="\n")
    lines = [line.replace("\n", usual) for line in new_lines]
    for start, new_start, size in _unchanged(
        [re.sub(_LINE_END, "\n", line) for line in old_lines], new_lines
    ):
        lines[new_start : new_start + size] = old_lines[start : start + size]
    return Rewritten(path, before, to_bytes(mark + "".join(lines), codec))


def rewritten_in(files: Files, path: str, text: str) -> Rewritten:
    """As `rewritten`, but the disk is not read for files that are only held in memory."""
    if files.disk and not files.holds(path):
        return rewritten(path, text)
    held = files.read(path)
    return Rewritten(path, to_bytes(held.text) if held else None, to_bytes(text))


def _unchanged(old: Sequence[object], new: Sequence[object]) -> Sequence[tuple[int, int, int]]:
    from difflib import SequenceMatcher

    return SequenceMatcher(None, old, new).get_matching_blocks()


def write(files: Sequence[Rewritten]) -> None:
    """Every file is whole before the first takes its name, and no signal parts the renames."""
    # A link keeps pointing at its file.
    files = [f._replace(path=os.path.realpath(f.path)) if os.path.islink(f.path) else f for f in files]
    staged = {file.path: f"{file.path}.{os.getpid()}.part" for file in files}
    replaces = any(file.before is not None for file in files)  # otherwise a power cut can lose nothing
    path = ""
    try:
        for path, before, after in files:
            if (Path(path).read_bytes() if os.path.lexists(path) else None) != before:
                message = "the file changed while cfgx was working, so nothing was written"
                raise CfgxError("file-changed", message, Position(path), "Run it again.")
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            mode = _new_mode(after) if before is None else 0o600
            with open(os.open(staged[path], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                stream.write(after)
                if replaces:
                    stream.flush()
                    os.fsync(stream.fileno())
            if before is not None:
                with contextlib.suppress(PermissionError):
                    os.chown(staged[path], os.stat(path).st_uid, os.stat(path).st_gid)
                os.chmod(staged[path], stat.S_IMODE(os.stat(path).st_mode))
        with _undisturbed():
            for path, part in staged.items():
                os.replace(part, path)
    except OSError as error:
        raise unwritable("the file", error, Position(path)) from error
    finally:
        for part in staged.values():
            with contextlib.suppress(OSError):
                os.remove(part)


def _new_mode(data: bytes) -> int:
    return 0o777 if data.startswith(b"#!") else 0o666


@contextlib.contextmanager
def _undisturbed() -> Iterator[None]:
    """Hold back the signals that ask the process to end."""
    held: list[int] = []
    numbers = (
        (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
        if threading.current_thread() is threading.main_thread()
        else ()
    )
    earlier = {number: signal.signal(number, lambda caught, _: held.append(caught)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        for caught in held[:1]:
            signal.raise_signal(caught)


def diff(file: Rewritten, root: str) -> bytes:
    """A unified diff that `git apply` and `patch -p1` take in `root`."""
    import difflib

    name = os.fsencode(os.path.relpath(file.path, root))
    old = b"/dev/null" if file.before is None else b"a/" + name
    lines = difflib.diff_bytes(
        difflib.unified_diff, _lines(file.before or b""), _lines(file.after), old, b"b/" + name
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def moved_line(file: Rewritten, line: int) -> int:
    """Where a line of the old file, or what replaced it, is in the new one."""
    import difflib

    matcher = difflib.SequenceMatcher(None, _lines(file.before or b""), _lines(file.after), autojunk=False)
    for tag, start, end, new_start, _ in matcher.get_opcodes():
        if start < line <= end:
            return new_start + (line - start if tag == "equal" else 1)
    return line


def _lines(data: bytes) -> list[bytes]:
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + ([rest] if rest else [])
