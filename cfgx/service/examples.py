"""The jobs that the page offers with one click."""

from __future__ import annotations

from pydantic import BaseModel

from cfgx.reference.examples import example_texts

_OFFERED = (
    ("Megatron to ColossalAI", "megatron", "colossalai"),
    ("DeepSpeed to Megatron", "deepspeed", "megatron"),
    ("Booster to DeepSpeed", "colossalai", "deepspeed"),
    ("gpc.config to Booster", "colossalai-gpc", "colossalai"),
    ("Trainer to DeepSpeed", "huggingface", "deepspeed"),
    ("Paddle to DeepSpeed", "stories/5-paddle-gradient-merge", "deepspeed"),
)
_FAULTY = ("run_pretrain_static.py",)
"""It shows a crash for `check` to find, and the launch script converts without it."""


class Example(BaseModel):
    title: str
    to: str
    files: dict[str, str]


def examples() -> list[Example]:
    return [Example(title=title, to=to, files=_sound_files(name)) for title, name, to in _OFFERED]


def _sound_files(example: str) -> dict[str, str]:
    return {name: text for name, text in example_texts(example).items() if name not in _FAULTY}
