"""For the dialects' sweeps: the keys that may feed the Plan, and a value to try for each."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.schemas.keys import Key, schema

_OUTSIDE_THE_PLAN = (
    "checkpoint",
    "logging",
    "eval",
    "inference",
    "kernel",
    "communication",
    "runtime",
    "data",
)
_SAMPLES: dict[str, Any] = {"bool": True, "int": 2, "float": 0.5}


def candidates(table: str) -> Iterator[Key]:
    for key in schema(table):
        may_feed = key.topic not in _OUTSIDE_THE_PLAN or "seq" in key.name.lower()
        if may_feed and key.affects != "neither" and sample(key) is not None:
            yield key


def sample(key: Key) -> Any:
    others = [choice for choice in key.choices if choice not in (None, key.default)]
    return others[0] if others else _SAMPLES.get(key.type.partition("|")[0])


def sample_flag(key: Key) -> str:
    return key.name if key.nargs == 0 else f"{key.name} {sample(key)}"
