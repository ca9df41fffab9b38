"""JSON Schemas (2020-12) for each dialect's config files, and for the Plan."""

from __future__ import annotations

import json
from typing import Any

from cfgx.base.findings import CfgxError
from cfgx.translator.dialects import DIALECTS, parse_dialect

DRAFT = "https://json-schema.org/draft/2020-12/schema"
NAMES = (*DIALECTS, "accelerate", "plan")


def json_schema(name: str) -> dict[str, Any]:
    """`name` is one of NAMES. Without a release (`deepspeed@0.14.4`), the keys of every release pass."""
    from cfgx.reference.json_schemas import deepspeed, plan, tables

    if name == "plan":
        return {"$schema": DRAFT, **plan.plan_schema()}
    if name == "accelerate":
        return {"$schema": DRAFT, **tables.accelerate_schema()}
    try:
        dialect, release = parse_dialect(name)
    except CfgxError as error:
        if error.finding.code != "unknown-dialect":
            raise
        hint = f"{error.finding.hint} There are also accelerate and plan."
        raise CfgxError(error.finding.code, error.finding.message, hint=hint) from error
    if dialect.name == "deepspeed":
        return {"$schema": DRAFT, **deepspeed.config_schema(release)}
    return {"$schema": DRAFT, **tables.dialect_schema(dialect.name, release)}


def schema_text(name: str) -> str:
    return json.dumps(json_schema(name), indent=2, allow_nan=False) + "\n"
