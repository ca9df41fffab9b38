"""The schema of a YAML of Megatron's flags."""

from __future__ import annotations

from cfgx.reference.schema_building.tables import NUMBER_AS_TEXT, KeySchemas, heading
from cfgx.reference.schema_building.values import Json, either, hover, pointer, present, spellings, values
from cfgx.schemas.keys import implied_dest, schema

_HOLDS = "A YAML of Megatron's flags, as `--flag: value` or by the attributes of `args`."
_TEXT = pointer("$defs", "text")


def flags_schema(release: str | None) -> Json:
    section = {"if": {"type": "object"}, "then": pointer()}
    properties: Json = {"MODEL_ARGS": section, "ENV_VARS": {"type": ["object", "null"]}}
    for key in sorted(present(schema("megatron"), release), key=lambda key: key.until is not None):
        if key.nargs == 0:
            held: Json = {"type": ["boolean", "null"]}
        elif key.type in ("int", "float") or key.nargs not in (None, "?"):
            held = KeySchemas(release, number_as_text=_TEXT).value(key)
        elif "entry-point" in key.marks:  # each program has choices of its own
            held = {}
        else:  # argparse reads any word
            held = either(values(key, release), _TEXT) if key.choices else {}
        properties[key.name] = hover(key, release) | held
        attribute = [key.dest] if key.dest == implied_dest(key.name) else []
        for other in (*spellings(key, release), *attribute):
            properties.setdefault(other, pointer("properties", key.name))
    return heading("megatron", release, _HOLDS) | {
        "properties": properties,
        # Other names are sections, or fields of Megatron's config classes; an unknown flag is a mistake.
        "patternProperties": {"^[^-]": section},
        "additionalProperties": False,
        "$defs": {"text": NUMBER_AS_TEXT},
    }
