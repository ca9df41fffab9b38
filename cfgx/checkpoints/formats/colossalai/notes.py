"""`booster.json`, in which a written job and a conversion record what the Booster's own files lack."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import NamedTuple

from ...errors import unsupported
from ...pieces import Piece, json_piece
from ...storage.files import read_json, reading

NOTES, VERSION = "booster.json", 1


class Notes(NamedTuple):
    names: Sequence[str]
    """The parameter behind each of the optimizer's numbers."""
    data: int | None = None
    tensor: int | None = None
    pipeline: int | None = None
    tied: Mapping[str, str] = MappingProxyType({})
    fused: Sequence[str] = ()
    """Only in a converted one: the parameters whose states are in the order of `fused.by_rank`."""
    rounded: Mapping[str, str] | None = None
    """Only in a converted one: the 16-bit dtype of each weight that `model/` holds as its fp32 master."""

    @property
    def is_converted(self) -> bool:
        return self.rounded is not None


def load_notes(folder: Path) -> Notes | None:
    if not (folder / NOTES).exists():
        return None
    data = read_json(folder / NOTES)
    if (version := data.pop("version", None)) != VERSION:
        raise unsupported(folder / NOTES, f"it has version {version}", "Upgrade cfgx.")
    with reading(folder / NOTES):
        return Notes(**data)


def notes_piece(notes: Notes) -> Piece:
    return json_piece(NOTES, {"version": VERSION, **notes._asdict(), "tied": dict(notes.tied)})
