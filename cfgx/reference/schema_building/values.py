"""One key of a table as a schema: what it may hold, and what an editor shows for it."""

from __future__ import annotations

import json
from collections.abc import Iterable
from typing import Any

from cfgx.reference import history
from cfgx.schemas.descriptions import describe
from cfgx.schemas.keys import Key

Json = dict[str, Any]
_TYPES = {
    "bool": "boolean",
    "int": "integer",
    "float": "number",
    "str": "string",
    "list": "array",
    "dict": "object",
    "section": "object",
}


def definitions(key: Key, release: str | None) -> list[Key]:
    """The pinned release's, or each that any release had."""
    if release or not key.past:
        return [key.at(release) if release else key]
    return [key, *map(key.at, key.releases)]


def spellings(key: Key, release: str | None) -> list[str]:
    return list(dict.fromkeys(name for each in definitions(key, release) for name in each.spellings))


def present(keys: Iterable[Key], release: str | None) -> list[Key]:
    return [key for key in keys if release is None or key.exists_in(release)]


def values(key: Key, release: str | None) -> Json:
    """The types or choices. Empty where any value may do."""
    known = definitions(key, release)
    optional = known[0].default is None and "required" not in key.marks
    if known[0].choices:
        choices = dict.fromkeys(choice for each in known for choice in each.choices)
        return {"enum": list(choices | {None: None} if optional else choices)}
    names = dict.fromkeys(name for each in known for name in each.type.split("|"))
    if "any" in known[0].type or not names.keys() - {"any"} <= _TYPES.keys():
        return {}
    types = list(dict.fromkeys(_TYPES[name] for name in names if name != "any"))
    if optional:
        types.append("null")
    return {"type": types if len(types) > 1 else types[0]}


def hover(key: Key, release: str | None) -> Json:
    key = key.at(release) if release else key
    unit, text = describe(key.schema, key.name)
    notes = [text, f"Unit: {unit}." if unit else "", f"Use `{key.replaced_by}`." if key.replaced_by else ""]
    is_gone = release is None and key.until is not None
    if is_gone:
        notes.append(f"Only in: {history.spans(key.schema, key.releases)}.")
    found: Json = {"description": " ".join(filter(None, notes))}
    if _is_literal(key):
        found["default"] = json.loads(json.dumps(key.default))
    if is_gone or {"deprecated", "ignored"} & set(key.marks):
        found["deprecated"] = True
    return found


def _is_literal(key: Key) -> bool:
    """A table gives a computed default as its source text, and a switch that of its attribute."""
    if key.default is None or key.nargs == 0 or "Infinity" in json.dumps(key.default):
        return False
    return not isinstance(key.default, str) or ("str" in key.type and "(" not in key.default)


def either(own: Json, other: Json) -> Json:
    return {"anyOf": [own, other]} if own else {}


def pointer(*parts: str) -> Json:
    return {"$ref": "/".join(("#", *parts))}
