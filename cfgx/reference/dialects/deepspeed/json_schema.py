"""The schema of a DeepSpeed config.

DeepSpeed refuses an unknown key only in its strict sections, and elsewhere ignores it. Applications keep
settings of their own at the top level, so there only a near miss of a real key is flagged.
"""

from __future__ import annotations

import re

from cfgx.reference.schema_building.values import Json, either, hover, pointer, present, spellings, values
from cfgx.schemas.keys import Key, schema
from cfgx.schemas.releases import at_least

_TABLE = "deepspeed"
_AUTO = pointer("$defs", "auto")
_BORROWED = {"optimizer": "torch.optim", "scheduler": "torch.optim.lr_scheduler"}
_CLIPPING = "Only early releases take it. Use `gradient_clipping`."
_TOO_SHORT = 3
_SHORT_NAME = 7
_LONG_NAME = 15
_ENDING = 5


def config_schema(release: str | None) -> Json:
    keys = present(schema(_TABLE).children(""), release)
    properties = _properties(keys, release)
    refused = [key.name for key in schema(_TABLE).children("") if key not in keys and "refused" in key.marks]
    return {
        "title": "DeepSpeed config" + (f" {release}" if release else ""),
        "description": "The JSON that `deepspeed.initialize` or the Trainer's `--deepspeed` takes.",
        "type": "object",
        "properties": properties | {name: False for name in refused if _is_past(name, release)},
        "patternProperties": _near_misses(list(properties)),
        "$defs": {"auto": {"const": "auto", "description": "Left for the Hugging Face Trainer to fill in."}},
    }


def _is_past(name: str, release: str | None) -> bool:
    return at_least(_TABLE, release, schema(_TABLE)[name].since)


def _properties(keys: list[Key], release: str | None) -> Json:
    return {name.rpartition(".")[2]: _key(key, release) for key in keys for name in spellings(key, release)}


def _key(key: Key, release: str | None) -> Json:
    found = hover(key, release)
    if key.name in _BORROWED:
        return found | _built(key, release)
    if "section" not in key.type:
        own = values(key, release)
        if "enum" in own and key.type == "str" and not _is_strict(key):  # compared in lower case
            own = {"anyOf": [own, {"type": "string", "pattern": _any_case(*filter(None, own["enum"]))}]}
        return found | either(own, _AUTO)
    children = present(schema(_TABLE).children(key.name), release)
    found["type"] = ["object", "null"]
    if key.name == "zero_optimization":  # early releases switched it on with `true`, and later ones take that
        found["type"].append("boolean")
    if children:
        found["properties"] = _properties(children, release)
        if "free-form" not in key.marks:
            found["additionalProperties"] = False
    return found


def _is_strict(key: Key) -> bool:
    section = schema(_TABLE).enclosing(key.name)
    return section is not None and "strict" in section.marks


def _built(section: Key, release: str | None) -> Json:
    """`type` picks a class, and that decides what `params` may hold."""
    table = schema(_TABLE)
    kinds = present(table.children(f"{section.name}.params"), release)
    prefix = f"{_BORROWED[section.name]}."
    borrowed = [
        key.dest for key in schema("torch") if key.type == "callable" and key.name == prefix + key.dest
    ]
    names = list(dict.fromkeys([*(kind.dest for kind in kinds), *borrowed]))
    properties = _properties(present(table.children(section.name), release), release)
    properties["type"] = hover(table[f"{section.name}.type"], release) | {
        "anyOf": [{"enum": names}, {"type": "string", "pattern": _any_case(*names)}, _AUTO]
    }
    properties["params"] = hover(table[f"{section.name}.params"], release) | {"type": ["object", "null"]}
    cases = []
    for kind in kinds:
        chosen = {"type": {"type": "string", "pattern": _any_case(kind.dest)}}
        params = _arguments(kind, release)
        cases.append(
            {"if": {"properties": chosen, "required": ["type"]}, "then": {"properties": {"params": params}}}
        )
    return {
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": False,
        "allOf": cases,
    }


def _arguments(kind: Key, release: str | None) -> Json:
    keys = present(schema(_TABLE).children(kind.name), release)
    # With `torch_adam`, and for Adagrad on a GPU, the engine builds torch's class of that name.
    borrowed = schema("torch").arguments(f"torch.optim.{kind.dest}")[1:]
    properties = _properties(borrowed, None) | _properties(keys, release)
    if kind.name.startswith("optimizer."):
        properties.setdefault(
            "max_grad_norm", {"type": "number", "deprecated": True, "description": _CLIPPING}
        )
    return {"properties": properties} | ({} if "free-form" in kind.marks else {"additionalProperties": False})


def _any_case(*words: str) -> str:
    """JSON Schema's patterns have no flag for this."""
    spelled = ("".join(f"[{c.upper()}{c.lower()}]" if c.isalpha() else c for c in word) for word in words)
    return f"^({'|'.join(spelled)})$"


def _near_misses(names: list[str]) -> Json:
    """A pattern for each name's slips, which nothing satisfies. A real key is no slip of another."""
    patterns = {}
    for name in (name for name in names if len(name) > _TOO_SHORT):
        slips = "|".join(_slips(name))
        real = "|".join(filter(re.compile(slips).fullmatch, names))
        message = f"DeepSpeed does not read this key. Did you mean `{name}`?"
        patterns[f"^(?!({real})$)({slips})$"] = {"not": {}, "description": message, "errorMessage": message}
    return patterns


def _slip_width(name: str) -> int:
    if len(name) < _SHORT_NAME:
        return 1
    return 2 if len(name) < _LONG_NAME else 4


def _slips(name: str) -> list[str]:
    """Patterns for one slip of the hand anywhere in `name`, which may be the wider the longer the name is."""
    width = _slip_width(name)
    slips = [f"{name[:at]}.{{0,{width + 1}}}{name[at + width :]}" for at in range(len(name) - width + 1)]
    if len(name) >= _LONG_NAME:  # a lost plural besides, or another ending
        slips = [f"{slip}?" if slip.endswith("s") else slip for slip in slips]
        slips.append(f"{name[:-_ENDING]}[a-z]{{0,{_ENDING + 2}}}")
    if width == 1:
        slips += [name[:at] + name[at + 1] + name[at] + name[at + 2 :] for at in range(len(name) - 1)]
    return [*slips, "[-_ ]?".join(_any_case(word)[2:-2] for word in name.split("_"))]
