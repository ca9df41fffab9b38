"""Working jobs, spoiled: by an edit of the text, or by odd values for settings that cfgx knows."""

from __future__ import annotations

import json
import re
from functools import cache
from random import Random
from typing import Any

from cfgx.schemas.keys import schema
from cfgx.schemas.plan import KEYS
from scripts.fuzzing.cases import Case

_NUMBERS = [0, 0, 0, -1, -8, 1, 3, 0.5, -0.5, 1.0, 1e-320, 1e30, 1e308, 2**31, 2**61 - 1, 10**30, 10**330]
_OTHERS = [
    *(float("nan"), float("inf"), True, False, None, "", "auto", "x", "8", "²", "a\nb'\"\\", "1,2", "0:0"),
    *([], [0], [[1]], [None, "x"], [1, 2, 3], [{}], {}, {"a": {"b": []}}, {"enabled": []}, {"type": {}}),
]
_UNKNOWN = {
    "shell": ["$UNSET", "$(date)", '"${X:?}"', "", "1 2", "--"],
    "python": ["f()", "a.b", "(1 if f() else 0)", "(lambda: 0)", "{1}", "b'x'", "1j", "(1,)", "dict(**f())"],
    "json": ["$X", "{{ x }}", "<n>"],
}
_TOKEN = re.compile(r"[\w.-]+|\s+|.")
_LITERAL = re.compile(
    r"(?<![\w.$-])\d[\d.]*(?:e-?\d+)?(?![\w.])|\b(?:[Tt]rue|[Ff]alse|None|null)\b"
    r"""|(?<=[:=] )"[\w.-]*"|(?<==)["'][\w.-]*["']|(?<=[a-z] )[a-z][\w-]*(?= \\| --|$)"""
    r"|(?<=: )\{[^{}]*\}|(?<=[=\s])\[[^][]*\]|\bdict\([^()]*\)|(?<=[a-z]=)[a-z_.]+(?=[,)])",
    re.M,
)
_PIECES = [
    *"\"'`\\$(){}[]<>|&;#*,:=\n\t\x7f\x0c\u2028é😀",
    "$(",
    "${",
    "<<E\n",
    "\\\n",
    "'''",
    "/*",
    "**",
    "- ",
]


def edited(random: Random, case: Case) -> Case:
    name = random.choice([case.entry, *case.texts])
    cut = random.choice([_TOKEN.findall, lambda text: text.splitlines(keepends=True)])
    pieces = cut(case.texts[name]) or [""]
    for _ in range(random.randint(1, 3)):
        at, other = random.randrange(len(pieces)), random.choice(pieces)
        pieces[at] = random.choice(["", other, other + pieces[at], pieces[at] + random.choice(_PIECES)])
    return case.with_text(name, "".join(pieces))


def with_odd_values(random: Random, case: Case) -> Case:
    for _ in range(random.choice([1, 2, 3, 6])):
        name = random.choice([case.entry, *case.texts])
        text = case.texts[name]
        if literals := list(_LITERAL.finditer(text)):
            found = random.choice(literals)
            case = case.with_text(name, text[: found.start()] + _odd(random, name) + text[found.end() :])
    return case


def with_odd_settings(random: Random, case: Case) -> Case:
    name = random.choice([case.entry, *case.texts])
    text = case.texts[name]
    for _ in range(random.choice([1, 3, 8, 20])):
        add = {"json": _add_key, "python": _add_keyword, "shell": _add_flag}[_syntax(name)]
        text = add(random, text, case.keys)
    return case.with_text(name, text)


def with_odd_options(random: Random, case: Case) -> Case:
    given = {key: json.dumps(_value(random)) for key in random.sample(KEYS, random.randint(1, 2))}
    return case._replace(given=given, world_size=random.choice([None, 1, 7, 2**40, 2**61 - 1]))


def _syntax(name: str) -> str:
    return "python" if name.endswith(".py") else "json" if name.endswith(("json", "yaml", "yml")) else "shell"


def _value(random: Random) -> Any:
    return random.choice(random.choice([_NUMBERS, _OTHERS]))


def _odd(random: Random, name: str) -> str:
    syntax, value = _syntax(name), _value(random)
    if random.random() < 0.12:
        return random.choice(_UNKNOWN[syntax])
    if syntax == "python":
        return f"float('{value}')" if repr(value) in ("nan", "inf") else repr(value)
    return json.dumps(value) if syntax == "json" or isinstance(value, str) else str(value).replace(" ", "")


@cache
def _names(table: str) -> list[str]:
    """What affects training is what readers and rules look at."""
    return [key.name for key in schema(table) if key.affects != "neither"]


def _key(random: Random, table: str, own: tuple[str, ...]) -> str:
    return random.choice(own if own and random.random() < 0.4 else _names(table))


def _add_key(random: Random, text: str, own: tuple[str, ...]) -> str:
    try:
        config = section = json.loads(text)
    except ValueError:
        return text
    *path, last = _key(random, "deepspeed", own).split(".")
    for part in path:
        section = section.setdefault(part, {"enabled": True}) if isinstance(section, dict) else None
    if isinstance(section, dict):
        section[last] = _value(random)
    return json.dumps(config, indent=1)


def _add_flag(random: Random, text: str, own: tuple[str, ...]) -> str:
    table = (
        "paddle"
        if "paddle" in text
        else "huggingface"
        if re.search(r"--[a-z]+_[a-z]+_", text)
        else "megatron"
    )
    name = _key(random, table, own)
    flag = name if name.startswith("--") else "--" + name.rpartition(".")[2]
    key = schema(table).get(name)
    value = "" if key and key.nargs == 0 else _odd(random, "run.sh")
    return f"{text.rstrip()} {flag} {value}\n"


def _add_keyword(random: Random, text: str, own: tuple[str, ...]) -> str:
    value = _odd(random, "train.py")
    calls = list(re.finditer(r"\b([A-Z]\w+|initialize|launch\w*|boost)\(([^()]*?),?\s*\)", text))
    if not calls:
        first, *inner = _key(random, "colossalai-gpc", own).split(".")
        for part in reversed(inner):
            value = f"dict({part}={value})"
        return f"{text}\n{first} = {value}\n"
    call = random.choice(calls)
    tables = ("colossalai", "torch", "huggingface")
    names = [name for table in tables for name in _names(table) if name.startswith(f"{call[1]}.")]
    name = random.choice(names or ["config"]).rpartition(".")[2]
    if f"{name}=" in call[2]:
        return text
    return f"{text[: call.end(2)]}{', ' * bool(call[2])}{name}={value}{text[call.end(2) :]}"
