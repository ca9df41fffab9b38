"""The CRCs of a `torch.save` file's tensors, which torch writes and never reads."""

from __future__ import annotations

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from ..errors import not_whole
from ..spans import BLOCK_BYTES, FileSpan, gather
from .archives import Archive
from .files import reading


class Checksum(NamedTuple):
    span: FileSpan
    crc: int
    """0 where the file has none."""

    def verify(self) -> int:
        """Returns the bytes that it has read."""
        (path, offset, size), crc = self.span, 0
        for at in range(0, size, BLOCK_BYTES):
            crc = zlib.crc32(gather([FileSpan(path, offset + at, min(BLOCK_BYTES, size - at))]), crc)
        if crc != self.crc:
            raise not_whole(path, f"the file is damaged: the tensor at byte {offset} fails its checksum")
        return size


class Used(NamedTuple):
    archives: set[FileSpan]
    """Those that were opened, or that an opened distributed checkpoint lists."""
    tensors: set[Checksum]
    """Those of which a part was read."""


_watchers: dict[object, Used] = {}


@contextmanager
def watching() -> Iterator[Used]:
    """Collects what any thread uses, so that no reader has to list its files."""
    key = object()
    _watchers[key] = Used(set(), set())
    try:
        yield _watchers[key]
    finally:
        del _watchers[key]


def note_archive(span: FileSpan) -> None:
    for used in list(_watchers.values()):
        used.archives.add(span)


def note_tensor(checksum: Checksum) -> None:
    for used in list(_watchers.values()) if checksum.crc else ():
        used.tensors.add(checksum)


def in_archive(span: FileSpan) -> list[Checksum]:
    with reading(span.path):
        archive = Archive(span)
        return [
            Checksum(archive.find(name), record.CRC)
            for name, record in archive.records.items()
            if name.startswith("data/") and record.CRC
        ]
