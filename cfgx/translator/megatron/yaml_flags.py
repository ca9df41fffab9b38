"""A YAML file as a command line: `--flag: value` lines, or the attributes of Megatron's `args`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Table, Unknown
from cfgx.job.job import Job
from cfgx.schemas.keys import Key, schema
from cfgx.syntax import yaml
from cfgx.syntax.shell import Word
from cfgx.syntax.shell.results import Hole
from cfgx.translator.draft import Draft
from cfgx.translator.megatron.command_line import CommandLine
from cfgx.translator.megatron.flags import effect_of

_VARIABLE = re.compile(r"\$\{(\w+)\}|\$([A-Za-z_]\w*)")
# Fields of Megatron's config classes that its parser knows under another name.
_DEST_OF_FIELD = {
    "num_moe_experts": "num_experts",
    "virtual_pipeline_model_parallel_size": "num_virtual_stages_per_pipeline_rank",
    "layernorm_epsilon": "norm_epsilon",
}
_ACTIVATION_FLAGS = {"swiglu": "--swiglu", "squaredrelu": "--squared-relu"}


def read_yaml(job: Job, draft: Draft, source: Source) -> CommandLine:
    document = yaml.loads(source)
    stated = document.get("ENV_VARS")
    variables = {str(name): str(value) for name, value in stated.items()} if isinstance(stated, Table) else {}
    environment = {name: Word((value,), Position(source.path)) for name, value in variables.items()}
    flags = document.get("MODEL_ARGS")
    words = []
    for name, value, position in _leaves(flags if isinstance(flags, Table) else document):
        for text in _texts(draft, name, value, position):
            words.append(Word(tuple(_parts(job, text, variables, position)), position))
    return CommandLine(words, environment)


def is_field(name: str) -> bool:
    return name in _keys_by_dest() or _flag_of_field(name, "")[0] in schema("megatron")


def _leaves(table: Table) -> Iterator[tuple[str, Any, Position]]:
    for name, value in table.items():
        if isinstance(value, Table) and not str(name).startswith("--"):
            yield from _leaves(value) if name != "ENV_VARS" else ()
        else:
            yield str(name), value, table.where(name) or Position("")


def _texts(draft: Draft, name: str, value: Any, position: Position) -> list[str]:
    if name.startswith("--"):
        flag, value = name, True if value is None else value
    elif value is None:
        return []
    elif name == "activation_func" and value in tuple(_ACTIVATION_FLAGS):
        flag, value = _ACTIVATION_FLAGS[value], True
    else:
        flag, value = _flag_of_field(name, value)
    if value is False:
        draft.mark(draft.state(name, False, position), "inert", "leaves things as they are by default")
        return []
    key = schema("megatron").get(flag)
    if value is True:
        return [flag] if key is None or key.nargs == 0 else [flag, "true"]
    if isinstance(value, list):
        return [flag, *map(str, value)]
    several = key is not None and key.nargs not in (None, 0)
    return [flag, *str(value).strip("[]").split()] if several else [flag, str(value)]


def _flag_of_field(name: str, value: Any) -> tuple[str, Any]:
    """The flag that gives `args.name` this value; False stands for leaving the flag out."""
    plain = f"--{_DEST_OF_FIELD.get(name, name).replace('_', '-')}"
    if not isinstance(value, bool):
        known = [key.name for key in _keys_by_dest().get(name, ())]
        return (plain if plain in schema("megatron") or not known else known[0]), value
    switches = [key for key in _keys_by_dest().get(name, ()) if key.nargs == 0]
    for key in switches:
        if effect_of(key, key.name) == value != bool(key.default):
            return key.name, True
    return plain, value and not switches


@cache
def _keys_by_dest() -> dict[str, list[Key]]:
    keys: dict[str, list[Key]] = {}
    for key in sorted(schema("megatron"), key=lambda key: not key.exists_in(None)):
        keys.setdefault(key.dest, []).append(key)
    return keys


def _parts(job: Job, text: str, variables: Mapping[str, str], position: Position) -> Iterator[str | Unknown]:
    known, end = "", 0
    for match in _VARIABLE.finditer(text):
        name = match[1] or match[2]
        known, end = known + text[end : match.start()], match.end()
        job.used.add(name)
        if name in job.given or name in variables:
            known += job.given[name] if name in job.given else variables[name]
            continue
        if known:
            yield known
        yield Hole(f"${name} comes from the environment", position, (name,), name, unset=True)
        known = ""
    if known := known + text[end:]:
        yield known
