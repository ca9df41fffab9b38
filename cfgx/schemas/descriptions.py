"""What each key does, from `data/NAME.descriptions.tsv`. Only the reference imports this."""

from __future__ import annotations

import os
from functools import cache
from typing import NamedTuple

from cfgx.schemas.plan import FIELDS
from cfgx.schemas.releases import DATA

PLAN = "plan"
"""The Plan's keys are described like a table's, from their fields."""


class Description(NamedTuple):
    unit: str = ""
    text: str = ""


@cache
def descriptions(table: str) -> dict[str, Description]:
    if table == PLAN:
        return {
            key: Description(field.properties.unit, field.properties.description)
            for key, field in FIELDS.items()
        }
    path = os.path.join(DATA, f"{table}.descriptions.tsv")
    if not os.path.exists(path):
        return {}
    with open(path, encoding="utf-8") as stream:
        rows = (line.split("\t") for line in stream.read().split("\n") if line and line[0] != "#")
        return {name: Description(unit, text) for name, unit, text in rows}


def describe(table: str, name: str) -> Description:
    """Empty for a key that is newer than the descriptions; a test fails until it has one."""
    return descriptions(table).get(name, Description())
