"""The jobs that the page offers with one click."""

from __future__ import annotations

from pydantic import BaseModel

from cfgx.reference.dialects import references


class Example(BaseModel):
    """A job's files, and a target to convert it to."""

    title: str
    to: str
    files: dict[str, str]
    world_size: int | None


def examples() -> list[Example]:
    offered = [reference.example for reference in references() if reference.example]
    return [
        Example(title=each.title, to=each.target, files=each.texts(), world_size=each.world_size)
        for each in offered
    ]
