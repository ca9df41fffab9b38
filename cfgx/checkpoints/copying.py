"""Writing planned files, a segment at a time. Ranks and their threads share the segments."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .pieces import Part, Piece, shards, size_of
from .ranks import Ranks
from .spans import BLOCK_BYTES, read_bytes
from .working import ProgressBar, run_all
from .workspace import Workspace, writing

SEGMENT_BYTES = 2**26
"""An interruption loses at most this much on each thread."""
_RUN_BYTES = 4 * SEGMENT_BYTES  # a rank writes this much of a file in a row


class _Segment(NamedTuple):
    path: str
    offset: int
    size: int
    stretches: list[tuple[Part, int, int]]

    @property
    def name(self) -> str:
        return f"{self.offset}+{self.size} {self.path}"


def _segments(piece: Piece) -> Iterator[_Segment]:
    """They start on whole pages, since NFS may lose one of two nodes' writes to the same page."""
    offset = size = 0
    stretches: list[tuple[Part, int, int]] = []
    for part in piece.parts:
        first, end = 0, size_of(part)
        while first < end:
            if size == SEGMENT_BYTES:
                yield _Segment(piece.path, offset, size, stretches)
                offset, size, stretches = offset + size, 0, []
            count = min(SEGMENT_BYTES - size, end - first)
            stretches.append((part, first, first + count))
            first, size = first + count, size + count
    yield _Segment(piece.path, offset, size, stretches)


def write_share(pieces: Sequence[Piece], workspace: Workspace, written: set[str], ranks: Ranks) -> int:
    """Writes this rank's segments, but for those in `written`. Returns the bytes that it has written."""
    runs = [
        run
        for piece in pieces
        for run in shards(
            ((each, each.size) for each in _segments(piece) if each.name not in written), _RUN_BYTES
        )
    ]
    own = ranks.share(runs, lambda run: sum(each.size for each in run))
    segments = [segment for run in own for segment in run]

    def write(segment: _Segment) -> int:
        with writing(workspace.files / segment.path):
            _write(workspace.files / segment.path, segment)
            workspace.note(ranks.rank, segment.name)
        return segment.size

    total = sum(segment.size for segment in segments)
    run_all(write, segments, ProgressBar("writing", total, ranks.rank == 0))
    return total


def _write(path: Path, segment: _Segment) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666), "wb") as file:
        file.seek(segment.offset)
        for part, first, last in segment.stretches:
            if isinstance(part, bytes):
                file.write(part[first:last])
                continue
            for start in range(first, last, BLOCK_BYTES):
                file.write(read_bytes(part, start, min(start + BLOCK_BYTES, last)))
        file.flush()
        os.fsync(file.fileno())


def frames_match(pieces: Sequence[Piece], folder: Path) -> bool:
    """Whether the folder holds these files, with the planned sizes and all that is not a tensor."""
    try:
        for piece in pieces:
            with (folder / piece.path).open("rb") as file:
                for part in piece.parts:
                    if not isinstance(part, bytes):
                        file.seek(size_of(part), os.SEEK_CUR)
                    elif file.read(len(part)) != part:
                        return False
                if os.fstat(file.fileno()).st_size != piece.size:
                    return False
    except OSError:
        return False
    return True
