"""The jobs that the page offers with one click."""

from __future__ import annotations

from pathlib import Path

from pydantic import BaseModel

_PACKAGE = Path(__file__).parent
# A wheel carries a copy of the repository's examples.
_FOLDERS = (_PACKAGE / "example_jobs", _PACKAGE.parents[1] / "examples")
_OFFERED = (
    ("Megatron to ColossalAI", "megatron", "colossalai"),
    ("DeepSpeed to Megatron", "deepspeed", "megatron"),
    ("Booster to DeepSpeed", "colossalai", "deepspeed"),
    ("gpc.config to Booster", "colossalai-gpc", "colossalai"),
    ("Trainer to DeepSpeed", "huggingface", "deepspeed"),
    ("Paddle to DeepSpeed", "stories/5-paddle-gradient-merge", "deepspeed"),
)


class Example(BaseModel):
    title: str
    to: str
    files: dict[str, str]


def examples() -> list[Example]:
    root = next(folder for folder in _FOLDERS if folder.is_dir())
    return [Example(title=title, to=to, files=_texts(root / name)) for title, name, to in _OFFERED]


def _texts(folder: Path) -> dict[str, str]:
    paths = sorted(folder.glob("*.*"), key=lambda path: (path.suffix != ".sh", path.name))
    return {path.name: path.read_text(encoding="utf-8") for path in paths}
