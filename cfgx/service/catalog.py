"""What the page needs to fill its menus and to ask its questions."""

from __future__ import annotations

import re
from functools import cache
from typing import Any

from pydantic import BaseModel, Field

from cfgx.memory.hardware import CARDS
from cfgx.reference.schema_building.plan import field_schema
from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.plan import KEYS
from cfgx.service.examples import Example, examples
from cfgx.translator.dialects import DIALECTS, TARGETS

_LISTED_IN_WORDS = ("optimizer.name", "model.activation", "model.positions")
"""A job may state any name for these, but a question offers only those that the description lists."""


class Catalog(BaseModel):
    """What the page needs to fill its menus."""

    dialects: list[str]
    targets: list[str]
    engines: dict[str, list[str]]
    examples: list[Example]
    gpus: list[str]
    facts: dict[str, dict[str, Any]] = Field(description="The JSON Schema of each key of the Plan.")


@cache
def build_catalog() -> Catalog:
    return Catalog(
        dialects=list(DIALECTS),
        targets=list(TARGETS),
        engines={name: list(dialect.engines) for name, dialect in DIALECTS.items() if dialect.engines},
        examples=examples(),
        gpus=sorted(f"{name}-{size}g" for name, card in CARDS.items() for size in card.sizes),
        facts={key: _fact(key) for key in KEYS},
    )


def _fact(key: str) -> dict[str, Any]:
    description = describe(PLAN, key).text
    known = {"enum": re.findall(r"`(\w+)`", description)} if key in _LISTED_IN_WORDS else {}
    return field_schema(key) | known | {"description": description}
