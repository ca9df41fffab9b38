"""The folder beside the output in which it is written, so that it appears whole or not at all."""

from __future__ import annotations

import errno
import fcntl
import json
import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

from .pieces import Piece
from .working import size_text

_VERSION = 1
_DISK_BLOCK = 4096
_FREE_SPACE = "Free some space or choose another disk, and run it again."


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        message, position = f"cannot write it: {error.strerror}", Position(str(path))
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise CfgxError("no-disk-space", message, position, _FREE_SPACE) from error
        raise CfgxError("unwritable", message, position, "Check the folder's permissions.") from error


def sync(path: Path) -> None:
    """Of a file or a directory."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Workspace:
    """`files` becomes the output. The journals say which of its segments are written."""

    def __init__(self, output: Path) -> None:
        self.output = Path(os.path.realpath(output))
        self.folder = self.output.parent / f".{self.output.name}.partial"
        self.files = self.folder / "files"
        self._label = self.folder / "conversion.json"
        self._lock: IO[bytes] | None = None

    def check_apart(self, *sources: Path) -> None:
        for source in sources:
            real = Path(os.path.realpath(source))
            if self.output.is_relative_to(real) or not {self.output, self.folder}.isdisjoint(real.parents):
                message = f"the output and the source checkpoint, {source}, overlap: one is inside the other"
                hint = "Choose an output folder outside it."
                raise CfgxError("output-in-source", message, Position(str(self.output)), hint)

    def is_taken(self) -> bool:
        with writing(self.output):
            return self.output.exists() and (not self.output.is_dir() or any(self.output.iterdir()))

    def check_room(self, pieces: Sequence[Piece]) -> None:
        """What an earlier start wrote is either kept or deleted, so it counts as free."""
        position = Position(str(self.output))
        with writing(self.output):
            home = next(folder for folder in self.output.parents if folder.exists())
            if not (home.is_dir() and os.access(home, os.W_OK)):
                raise CfgxError(
                    "unwritable", f"cannot create it in {home}", position, "Choose another folder."
                )
            if os.path.ismount(self.output):
                raise CfgxError("unwritable", "it is a mount point", position, "Name a folder inside it.")
            free = shutil.disk_usage(home).free + sum(p.stat().st_blocks * 512 for p in self.files.rglob("*"))
        needed = sum(piece.size + _DISK_BLOCK for piece in pieces)
        if needed > free:
            message = f"the checkpoint needs {size_text(needed)}, and the disk has {size_text(free)} free"
            raise CfgxError("no-disk-space", message, position, _FREE_SPACE)

    def lock(self) -> None:
        """Until `unlock`, or the end of this process."""
        with writing(self.folder):
            self.folder.mkdir(parents=True, exist_ok=True)
            self._lock = (self.folder / "lock").open("ab")
        with suppress(OSError):  # Lustre may be mounted without locks
            try:
                fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                message, hint = "another conversion is writing it", "Wait for it, or choose another folder."
                raise CfgxError("conversion-running", message, Position(str(self.output)), hint) from None

    def unlock(self) -> None:
        if self._lock:
            self._lock.close()

    def holds(self, fingerprint: str) -> bool:
        with suppress(OSError):
            return self._label.read_text() == _label(fingerprint)
        return False

    def begin(self, fingerprint: str) -> None:
        """Deletes what an earlier start has written."""
        with writing(self.folder):
            for path in (self._label, *self.folder.glob("journal-*")):
                path.unlink(missing_ok=True)
            if self.files.exists():
                shutil.rmtree(self.files)
            self.files.mkdir()
            self._label.write_text(_label(fingerprint))

    def written(self) -> set[str]:
        """A line that a kill cut short names no segment. Nor does one whose file has gone."""
        with writing(self.folder):
            lines = (
                line for path in self.folder.glob("journal-*") for line in path.read_bytes().split(b"\n")
            )
            names = {line[:-1].decode(errors="replace") for line in lines if line.endswith(b";")}
            return {name for name in names if (self.files / name.partition(" ")[2]).is_file()}

    def note(self, rank: int, segment: str) -> None:
        with (self.folder / f"journal-{rank}").open("ab", buffering=0) as journal:
            journal.write(f"\n{segment};".encode())

    def publish(self, replace: bool) -> None:
        with writing(self.output):
            for folder, _, _ in os.walk(self.files):
                sync(Path(folder))
            if replace:
                shutil.rmtree(self.folder / "replaced", ignore_errors=True)
                self.output.rename(self.folder / "replaced")
            self.files.rename(self.output)
            sync(self.output.parent)
        self.discard()

    def discard(self) -> None:
        self.unlock()  # NFS keeps a file that is open
        shutil.rmtree(self.folder, ignore_errors=True)


def _label(fingerprint: str) -> str:
    return json.dumps({"version": _VERSION, "fingerprint": fingerprint})
