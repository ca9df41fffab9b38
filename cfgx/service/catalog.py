"""What the page needs to fill its menus and to ask its questions."""

from __future__ import annotations

from functools import cache
from typing import Any

from pydantic import BaseModel, Field

from cfgx.memory.hardware import CARDS
from cfgx.reference.schema_building.plan import field_schema
from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.plan import KEYS
from cfgx.service.examples import Example, examples
from cfgx.translator.dialects import DIALECTS, TARGETS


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
        facts={key: field_schema(key) | {"description": describe(PLAN, key).text} for key in KEYS},
    )
