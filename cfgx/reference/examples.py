"""The repository's example jobs, of which a wheel carries a copy."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

_PACKAGE = Path(__file__).parents[1]
_FOLDERS = (_PACKAGE / "service" / "example_jobs", _PACKAGE.parent / "examples")


class OfferedExample(NamedTuple):
    """A conversion that the service's page offers with one click."""

    title: str
    name: str
    """The folder in `examples/`."""
    target: str
    without: tuple[str, ...] = ()
    """Files of the folder that are left out."""
    world_size: int | None = None
    """For a job that does not state its number of ranks."""

    def texts(self) -> dict[str, str]:
        return {name: text for name, text in example_texts(self.name).items() if name not in self.without}


def example_texts(name: str) -> dict[str, str]:
    """The files of `examples/NAME`, launch scripts first."""
    folder = next(root for root in _FOLDERS if root.is_dir()) / name
    paths = sorted(folder.glob("*.*"), key=lambda path: (path.suffix != ".sh", path.name))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}
