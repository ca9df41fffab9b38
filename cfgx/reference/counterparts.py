"""What stands for a key in the other frameworks, as `probing` learnt it from the translator."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from cfgx.schemas.keys import Key, schema
from cfgx.translator.dialects import DIALECTS

PATH = os.path.join(os.path.dirname(__file__), "counterparts.json")
_MOST_SPELLINGS = 3


class Counterpart(NamedTuple):
    name: str
    """As a job spells it."""
    key: Key | None = None
    """None for what is no key of a table: a call, a part of the loop, a constant of the written files."""
    how: Literal["stated", "written", "derived"] = "stated"
    """`written` is a name in the code that `convert` writes; `derived` says it by way of another key."""


@cache
def _answers() -> dict[str, dict[str, Any]]:
    with open(PATH, encoding="utf-8") as stream:
        answers: dict[str, dict[str, Any]] = json.load(stream)
    return answers


def meaning(key: Key) -> dict[str, Any]:
    """The Plan keys that `key` feeds; a switch's comes with the value that it sets."""
    return dict(_answers()["meanings"].get(f"{key.schema} {key.name}", {}))


def spelled(dialect: str, plan_keys: Mapping[str, Any]) -> list[Counterpart]:
    """How a dialect says these Plan keys: its own keys, else what its reader or writer names instead."""
    found: dict[str, Counterpart] = {}
    for plan_key, value in plan_keys.items():
        known = _answers()["spellings"].get(f"{dialect} {plan_key}", ())
        if value is not None:  # a switch for that value, else a key that takes values
            known = [each for each in known if each[2] == value] or [e for e in known if e[2] is None]
        every = [
            Counterpart(name, _key_at(place), "written" if is_written and not place else "stated")
            for name, place, _, is_written in known
        ]
        # What is no key counts only as the plainest job's own word for it.
        kept = [each for at, each in enumerate(every) if each.key or (at == 0 and " " not in each.name)]
        options = kept[:_MOST_SPELLINGS] or every[:1]
        if not options and (written := _answers()["written"].get(f"{dialect} {plan_key}")):
            options = [Counterpart(written, schema(dialect).get(written), "derived")]
        found |= {each.name: each for each in options if each.name not in found}
    return list(found.values())[: _MOST_SPELLINGS + 1]


def counterparts(key: Key) -> dict[str, list[Counterpart]]:
    """By dialect. Empty for a key that the translator carries nowhere."""
    plan_keys = meaning(key)
    found = {}
    for dialect in DIALECTS:
        carried = _answers()["carried"].get(f"{dialect} {key.schema} {key.name}")
        direct = [Counterpart(carried, schema(dialect).get(carried))] if carried else []
        if dialect != key.schema and (plan_keys or direct):
            found[dialect] = direct or spelled(dialect, plan_keys)
    return found


def _key_at(place: str | None) -> Key | None:
    table, _, name = (place or "").partition(" ")
    return schema(table).get(name) if table else None
