"""Holds each JSON config that a conversion wrote to the schema that `cfgx schema` gives for it."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

from jsonschema import Draft202012Validator
from jsonschema.exceptions import ValidationError, best_match

from cfgx.reference.dialects import reference_of
from cfgx.reference.json_schemas import json_schema
from cfgx.translator.reading import Reading

_LEFT_OPEN = "auto"


def schema_faults(source: Reading, target: str, contents: Mapping[str, str]) -> list[str]:
    """A sentence for each value in the written `contents` that the schema refuses.

    Only what cfgx chose is judged. A schema is stricter than its framework, so that an editor can warn of
    slips, and a setting that was carried over from `source` as it stood is the user's own.
    """
    faults = []
    for path, text in contents.items():
        name = os.path.basename(path)
        if dialect := reference_of(target).written_schemas.get(name):
            stated = {
                each.spelling: each.value
                for each in source.settings
                if each.stated and each.schema == dialect
            }
            errors = Draft202012Validator(json_schema(dialect)).iter_errors(_chosen(json.loads(text), stated))
            faults += [f"{name} does not match the schema of {dialect}: {_cause(each)}" for each in errors]
    return faults


def _chosen(section: dict[str, Any], stated: Mapping[str, object], prefix: str = "") -> dict[str, Any]:
    """`section` without the values that the source states too, and those that are left open."""
    chosen = {}
    for name, value in section.items():
        path = prefix + name
        if value == _LEFT_OPEN or (path in stated and _as_json(stated[path]) == value):
            continue
        if not isinstance(value, dict):
            chosen[name] = value
        elif rest := _chosen(value, stated, f"{path}."):
            chosen[name] = rest
    return chosen


def _as_json(value: object) -> object:
    """A config in Python may hold tuples, which are written as lists."""
    return json.loads(json.dumps(value, default=repr, skipkeys=True))


def _cause(error: ValidationError) -> str:
    error = best_match([error])
    place = ".".join(map(str, error.absolute_path))
    own = error.schema.get("errorMessage") if isinstance(error.schema, Mapping) else None
    return f"{place}: {own or error.message}" if place else error.message
