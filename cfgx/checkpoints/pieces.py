"""What a writer gives: the files of a checkpoint, described but not yet written."""

from __future__ import annotations

import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .spans import BLOCK_BYTES, nbytes, read_bytes
from .state import LazyTensor, Omission

Part = bytes | LazyTensor
Entry = TypeVar("Entry")
FILE_BYTES = 2**30
"""Where a format has shards, each holds about this much."""


class Piece(NamedTuple):
    """One file. Every size is known beforehand, so an index is a piece like any other.

    The same state must give the same bytes, since an interrupted conversion plans again.
    """

    path: str
    """Relative to the output folder."""
    parts: Sequence[Part]
    """Its contents in order. A tensor stands for its bytes."""

    @property
    def size(self) -> int:
        return sum(map(size_of, self.parts))


class Planned(NamedTuple):
    pieces: list[Piece]
    omissions: Sequence[Omission] = ()
    """What the target cannot take."""


def size_of(part: Part) -> int:
    return len(part) if isinstance(part, bytes) else nbytes(part)


def text_piece(path: str, text: str) -> Piece:
    return Piece(path, [text.encode()])


def json_piece(path: str, data: Any) -> Piece:
    return text_piece(path, json.dumps(data, indent=2) + "\n")


def shards(sized: Iterable[tuple[Entry, int]], limit: int = FILE_BYTES) -> list[list[Entry]]:
    """Entries with their sizes, in runs of at most `limit` bytes. A larger entry is alone in its run."""
    runs: list[list[Entry]] = [[]]
    used = 0
    for entry, size in sized:
        if runs[-1] and used + size > limit:
            runs.append([])
            used = 0
        runs[-1].append(entry)
        used += size
    return runs


def write_pieces(folder: Path, pieces: Iterable[Piece]) -> None:
    """Plainly, one after another. A conversion adds threads, resuming and the read-back."""
    for piece in pieces:
        (folder / piece.path).parent.mkdir(parents=True, exist_ok=True)
        with (folder / piece.path).open("wb") as file:
            for part in piece.parts:
                if isinstance(part, bytes):
                    file.write(part)
                    continue
                for first in range(0, nbytes(part), BLOCK_BYTES):
                    file.write(read_bytes(part, first, min(first + BLOCK_BYTES, nbytes(part))))
