"""Schemas that follow a key table as it stands."""

from __future__ import annotations

from typing import NamedTuple

from cfgx.reference import places
from cfgx.reference.schema_building.values import Json, either, hover, present, spellings, values
from cfgx.schemas.keys import Key, implied_dest, schema

# YAML 1.1 reads `1e-4` as text, and argparse takes text anyway.
NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$|\$"}


def heading(table: str, release: str | None, description: str) -> Json:
    title = places.title(table) + (f" {release}" if release else "")
    return {"title": title, "description": description, "type": "object"}


class KeySchemas(NamedTuple):
    """Builds the schemas of a table's keys, for one release or for all."""

    release: str | None
    number_as_text: Json | None = NUMBER_AS_TEXT
    """What may stand for a number. None where the file is no YAML, and only a number will do."""
    any_value: tuple[str, ...] = ()
    """The keys whose values JSON cannot describe."""

    def table(self, name: str, description: str, without: tuple[str, ...] = ()) -> Json:
        keys = [key for key in present(schema(name).children(""), self.release) if key.name not in without]
        properties = {implied_dest(key.name): self.nested(key) for key in keys}
        return heading(name, self.release, description) | {"properties": properties}

    def nested(self, key: Key) -> Json:
        children = present(schema(key.schema).children(key.name), self.release)
        found = hover(key, self.release)
        if not children:
            return found | self.value(key)
        found["properties"] = {
            spelling.rpartition(".")[2]: self.nested(child)
            for child in children
            for spelling in spellings(child, self.release)
            if "." in spelling
        }
        is_closed = key.type == "callable" or "strict" in key.marks or "library" in key.marks
        return found | ({"additionalProperties": False} if is_closed and "free-form" not in key.marks else {})

    def value(self, key: Key) -> Json:
        if key.name in self.any_value:
            return {}
        if key.nargs not in (None, 0, "?"):
            return {"type": ["array", "string", "number", "null"]}
        own = values(key, self.release)
        if key.type in ("int", "float") and self.number_as_text:
            return either(own, self.number_as_text)
        return own
