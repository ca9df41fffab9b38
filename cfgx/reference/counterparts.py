"""What stands for a key in the other frameworks, as `probing` learnt it from the translator."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from functools import cache
from typing import Any, Literal, NamedTuple

from cfgx.reference.dialects import reference_of
from cfgx.reference.qualifiers import qualifier
from cfgx.schemas import plan
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key, schema
from cfgx.translator.dialects import DIALECTS

PATH = os.path.join(os.path.dirname(__file__), "counterparts.json")
_MOST_SPELLINGS = 3
_FORMULAS: dict[PlanKey, str] = {
    "batch.global": "{micro} x {accumulation} x data",
    "batch.accumulation": "{global} / ({micro} x data)",
}


class Counterpart(NamedTuple):
    """One way in which a dialect sets a key of the Plan."""

    name: str
    """As a job spells it."""
    key: Key | None = None
    """None for what is no key of a table: a call, a part of the loop, a constant of the written files."""
    how: Literal["stated", "written", "derived"] = "stated"
    """`written` is a name in the code that `convert` writes. For `derived`, `name` says how, in words."""
    note: str = ""
    """Where it applies, or how its value is to be converted."""


@cache
def _answers() -> dict[str, dict[str, Any]]:
    with open(PATH, encoding="utf-8") as stream:
        answers: dict[str, dict[str, Any]] = json.load(stream)
    return answers


def meaning(key: Key) -> dict[PlanKey, Any]:
    """The Plan keys that `key` feeds; a switch's comes with the value that it sets."""
    stored = _answers()["meanings"].get(f"{key.schema} {key.name}", {})
    return {plan.plan_key(name): value for name, value in stored.items()}


def spelled(dialect: str, plan_keys: Mapping[PlanKey, Any]) -> list[Counterpart]:
    """How a dialect says these Plan keys: its own keys, else what its reader or writer names instead."""
    found: dict[str, Counterpart] = {}
    for plan_key, value in plan_keys.items():
        known = all_known = _answers()["spellings"].get(f"{dialect} {plan_key}", ())
        if value is not None:  # a switch for that value, else a key that takes values
            known = [each for each in known if each[2] == value] or [e for e in known if e[2] is None]
        every = [
            Counterpart(name, _key_at(place), "written" if is_written and not place else "stated")
            for name, place, _, is_written in known
        ]
        # What is no key counts only as the plainest job's own word for it.
        leads = bool(every) and (" " not in every[0].name or plan_key in _FORMULAS)
        kept = [each for at, each in enumerate(every) if each.key or (at == 0 and leads)]
        options = [_noted(each, dialect, plan_key) for each in kept[:_MOST_SPELLINGS] or every[:1]]
        if not options and plan_key in _FORMULAS:
            options = [Counterpart(_formula(dialect, plan_key), None, "derived")]
        elif not all_known and (written := _answers()["written"].get(f"{dialect} {plan_key}")):
            options = [Counterpart(f"no key; follows from `{written}`", None, "derived")]
        found |= {each.name: each for each in options if each.name not in found}
    return list(found.values())[: _MOST_SPELLINGS + 1]


def counterparts(key: Key) -> dict[str, list[Counterpart]]:
    """By dialect. Empty for a key that the translator carries nowhere."""
    plan_keys = meaning(key)
    return {
        dialect: spelled(dialect, plan_keys) for dialect in DIALECTS if plan_keys and dialect != key.schema
    }


def is_indirect(key: Key) -> bool:
    """It bears on a Plan key without giving its value, so what sets that elsewhere is only related to it."""
    return f"{key.schema} {key.name}" in _answers()["indirect"]


def _noted(counterpart: Counterpart, dialect: str, plan_key: PlanKey) -> Counterpart:
    name, key = counterpart.name, counterpart.key
    notes = [qualifier(name, key, plan_key)]
    if key:
        notes.append(reference_of(dialect).embedded.get(key.schema, ""))
    return counterpart._replace(note=", ".join(filter(None, notes)))


def _formula(dialect: str, plan_key: PlanKey) -> str:
    """A factor of the batch must not pass for the batch itself."""
    terms = {}
    for term in ("micro", "accumulation", "global"):
        name = _answers()["spellings"].get(f"{dialect} batch.{term}", [[term]])[0][0]
        terms[term] = name if " " in name else f"`{name}`"
    return f"no key; it is {_FORMULAS[plan_key].format_map(terms)}"


def _key_at(place: str | None) -> Key | None:
    table, _, name = (place or "").partition(" ")
    return schema(table).get(name) if table else None
