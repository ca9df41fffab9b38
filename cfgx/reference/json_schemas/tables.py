"""Schemas that follow a key table as it stands."""

from __future__ import annotations

from cfgx.reference import places
from cfgx.reference.json_schemas.values import Json, either, hover, pointer, present, spellings, values
from cfgx.schemas.keys import Key, implied_dest, schema

_ACCELERATE = "accelerate"
_HOLDS = {
    "megatron": "A YAML of Megatron's flags, as `--flag: value` or by the attributes of `args`.",
    "colossalai": "Keyword arguments, each set under the name of its plugin, optimizer, scheduler or "
    "function.",
    "colossalai-gpc": "A gpc.config, written as JSON.",
    "huggingface": "A YAML or JSON of Trainer arguments.",
    "paddle": "A JSON or YAML of PaddleNLP's arguments.",
}
# YAML 1.1 reads `1e-4` as text, and argparse takes text anyway.
_NUMBER_AS_TEXT = {"type": "string", "pattern": r"^[-+]?[0-9.]+([eE][-+]?[0-9]+)?$|\$"}


def dialect_schema(name: str, release: str | None) -> Json:
    title = places.title(name) + (f" {release}" if release else "")
    head = {
        "title": title,
        "description": _HOLDS.get(name, f"The settings of a {name} job."),
        "type": "object",
    }
    if name == "megatron":
        return head | _flags(release)
    keys = [key for key in present(schema(name).children(""), release) if key.name != _ACCELERATE]
    # The files hold a script's own settings too, but ColossalAI's holds only its classes.
    closed = {"additionalProperties": False} if name == "colossalai" else {}
    return head | {"properties": {implied_dest(key.name): _nested(key, release) for key in keys}} | closed


def accelerate_schema() -> Json:
    return {"title": "Accelerate", **_nested(schema("huggingface")[_ACCELERATE], None), "type": "object"}


def _nested(key: Key, release: str | None) -> Json:
    children = present(schema(key.schema).children(key.name), release)
    found = hover(key, release)
    if not children:
        return found | _written_in_yaml(key, release)
    found["properties"] = {
        spelling.rpartition(".")[2]: _nested(child, release)
        for child in children
        for spelling in spellings(child, release)
        if "." in spelling
    }
    is_closed = key.type == "callable" or "strict" in key.marks or "library" in key.marks
    return found | ({"additionalProperties": False} if is_closed and "free-form" not in key.marks else {})


def _written_in_yaml(key: Key, release: str | None) -> Json:
    if key.schema == places.GPC and key.name == "fp16.mode":
        return {}  # a member of an enum, which JSON has no one way to write
    own = values(key, release)
    if key.nargs not in (None, 0, "?"):
        return {"type": ["array", "string", "number", "null"]}
    is_number = key.type in ("int", "float") and key.schema not in ("colossalai", places.GPC)
    return (
        either(own, pointer("$defs", "text") if key.schema == "megatron" else _NUMBER_AS_TEXT)
        if is_number
        else own
    )


def _flags(release: str | None) -> Json:
    section = {"if": {"type": "object"}, "then": pointer()}
    properties: Json = {"MODEL_ARGS": section, "ENV_VARS": {"type": ["object", "null"]}}
    for key in sorted(present(schema("megatron"), release), key=lambda key: key.until is not None):
        if key.nargs == 0:
            held: Json = {"type": ["boolean", "null"]}
        elif key.type in ("int", "float") or key.nargs not in (None, "?"):
            held = _written_in_yaml(key, release)
        elif "entry-point" in key.marks:  # each program has choices of its own
            held = {}
        else:  # argparse reads any word
            held = either(values(key, release), pointer("$defs", "text")) if key.choices else {}
        properties[key.name] = hover(key, release) | held
        attribute = [key.dest] if key.dest == implied_dest(key.name) else []
        for other in (*spellings(key, release), *attribute):
            properties.setdefault(other, pointer("properties", key.name))
    return {
        "properties": properties,
        # Other names are sections, or fields of Megatron's config classes; an unknown flag is a mistake.
        "patternProperties": {"^[^-]": section},
        "additionalProperties": False,
        "$defs": {"text": _NUMBER_AS_TEXT},
    }
