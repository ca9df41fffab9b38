"""Puts new contents on the disk, or shows them as a diff."""

from __future__ import annotations

import contextlib
import difflib
import os
import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position
from cfgx.codemods.engine.applying import Rewritten


def write(files: Sequence[Rewritten]) -> None:
    """Every file is whole on the disk before the first takes its name, and no signal parts the renames."""
    staged = {file.path: f"{file.path}.{os.getpid()}.part" for file in files}
    path = ""
    try:
        for path, before, after in files:
            if (Path(path).read_bytes() if os.path.lexists(path) else None) != before:
                message = "the file changed while cfgx was working, so nothing was written"
                raise CfgxError("file-changed", message, Position(path), "Run it again.")
            os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
            mode = 0o600 if before is not None else 0o777 if after.startswith(b"#!") else 0o666
            with open(os.open(staged[path], os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as stream:
                stream.write(after)
                stream.flush()
                os.fsync(stream.fileno())
            if before is not None:
                with contextlib.suppress(PermissionError):
                    os.chown(staged[path], os.stat(path).st_uid, os.stat(path).st_gid)
                shutil.copymode(path, staged[path])
        with _undisturbed():
            for path, part in staged.items():
                os.replace(part, path)
    except OSError as error:
        message = f"cannot write the file: {error.strerror}"
        raise CfgxError("unwritable", message, Position(path), "Check the folder's permissions.") from error
    finally:
        for part in staged.values():
            with contextlib.suppress(OSError):
                os.remove(part)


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
    matcher = difflib.SequenceMatcher(None, _lines(file.before or b""), _lines(file.after), autojunk=False)
    for tag, start, end, new_start, _ in matcher.get_opcodes():
        if start < line <= end:
            return new_start + (line - start if tag == "equal" else 1)
    return line


def _lines(data: bytes) -> list[bytes]:
    *whole, rest = data.split(b"\n")
    return [line + b"\n" for line in whole] + [rest] * bool(rest)
