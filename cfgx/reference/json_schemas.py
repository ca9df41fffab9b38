"""JSON Schemas (2020-12) for each dialect's config files, and for the Plan."""

from __future__ import annotations

import json
from typing import Any

from cfgx.base.findings import CfgxError
from cfgx.reference.dialects import reference_of, references
from cfgx.reference.schema_building.plan import plan_schema
from cfgx.reference.schema_building.tables import KeySchemas
from cfgx.translator.dialects import DIALECTS, parse_dialect

DRAFT = "https://json-schema.org/draft/2020-12/schema"
_OTHERS = {name: build for each in references() for name, build in each.other_schemas.items()}
_OTHERS["plan"] = plan_schema
NAMES = (*DIALECTS, *_OTHERS)


def json_schema(name: str) -> dict[str, Any]:
    """`name` is one of NAMES. Without a release (`NAME@RELEASE`), the keys of every release pass."""
    if name in _OTHERS:
        return {"$schema": DRAFT, **_OTHERS[name]()}
    try:
        dialect, release = parse_dialect(name)
    except CfgxError as error:
        if error.finding.code != "unknown-dialect":
            raise
        hint = f"{error.finding.hint} There are also {' and '.join(_OTHERS)}."
        raise CfgxError(error.finding.code, error.finding.message, hint=hint) from error
    if build := reference_of(dialect.name).json_schema:
        return {"$schema": DRAFT, **build(release)}
    return {
        "$schema": DRAFT,
        **KeySchemas(release).table(dialect.name, f"The settings of a {dialect.name} job."),
    }


def schema_text(name: str) -> str:
    return json.dumps(json_schema(name), indent=2, allow_nan=False) + "\n"
