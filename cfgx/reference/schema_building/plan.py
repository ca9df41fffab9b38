"""The Plan's schema, from its pydantic model."""

from __future__ import annotations

from functools import cache
from typing import Any

from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.plan import KEYS, Plan


def field_schema(name: str) -> dict[str, Any]:
    """What a Plan key holds where it is known."""
    section, field = name.split(".")
    model = _model_schema()
    holder = model["$defs"][model["properties"][section]["$ref"].rpartition("/")[2]]
    return dict(holder["properties"][field]["anyOf"][0])


def plan_schema() -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for name in KEYS:
        section, field = name.split(".")
        holder = sections.setdefault(
            section, {"type": "object", "properties": {}, "additionalProperties": False}
        )
        text = describe(PLAN, name).text
        holder["properties"][field] = {"description": text, "anyOf": [field_schema(name), {"type": "null"}]}
    return {
        "title": "cfgx Plan",
        "description": "The `plan` of `cfgx show --format json`. What is unknown or does not apply is null.",
        "type": "object",
        "properties": sections,
        "additionalProperties": False,
    }


@cache
def _model_schema() -> dict[str, Any]:
    return Plan.model_json_schema()
