"""A command line split into flags, and each flag's value as argparse would convert it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.schemas.keys import Key, schema
from cfgx.syntax.shell import Word

_MAX_INTEGER = 2**128
_FLAG = lazy_pattern(r"--[A-Za-z][\w.-]*(?==|$)")


class MegatronFlag:
    """One option and the words after it. `key` is None for a fork's own flag."""

    __slots__ = ("condition", "inline", "key", "name", "position", "spelling", "value", "words")

    def __init__(self, name: str, position: Position, condition: Unknown | None = None) -> None:
        self.name = name
        self.position = position
        self.condition = condition
        self.words: list[Word] = []
        self.inline = False
        self.value: Any = True
        self.spelling = name
        self.key = schema("megatron").get(name)
        if self.key is None:
            self.respell(name.replace("_", "-"))

    def respell(self, spelling: str) -> None:
        if key := schema("megatron").get(spelling):
            self.spelling, self.key = spelling, key

    @property
    def dest(self) -> str:
        return self.key.dest if self.key else self.name

    @property
    def texts(self) -> list[str] | None:
        """The words after the flag; None unless they, and the flag's presence, are known."""
        unknown = first_unknown([self.value, *(word.value for word in self.words)])
        return None if unknown is not None else [word.shown for word in self.words]


def split(words: Sequence[Word]) -> tuple[list[MegatronFlag], list[Word]]:
    """The flags, and the words that follow none. A flag whose own name is unknown is such a word."""
    flags: list[MegatronFlag] = []
    loose: list[Word] = []
    following = loose
    for word in words:
        match = _FLAG.match(word.prefix)
        if match and (match[0] != word.prefix or len(word.parts) == 1):
            flag = MegatronFlag(match[0], word.position, word.condition)
            if match[0] != word.prefix:
                flag.words, flag.inline = [word.after(match.end() + 1)], True
            flags.append(flag)
            following = loose if flag.inline else flag.words
        elif word.prefix.startswith("--") and not re.search(r"\s", word.prefix):
            loose.append(word)
            following = loose if isinstance(word.value, str) else []
        else:
            following.append(word)
    return flags, loose


def effect_of(key: Key, spelling: str) -> bool:
    """What a switch stores."""
    if key.action == "boolean":
        return spelling == key.name
    return key.action != "store_false"


def cut_words(flag: MegatronFlag, key: Key) -> list[Word]:
    """Leave `flag` the words that argparse gives it, and return the rest."""
    count = 1 if key.nargs is None else key.nargs
    if key.name == "--rampup-batch-size":
        count = 3
    if not isinstance(count, int):
        return []
    # Each side of an unknown test may bring a value of its own.
    while count and count < len(flag.words) and _is_alternative(flag, count):
        count += 1
    rest = flag.words[count:]
    del flag.words[count:]
    return rest


def _is_alternative(flag: MegatronFlag, index: int) -> bool:
    return flag.condition is None and all(word.condition is not None for word in flag.words[: index + 1])


def convert(flag: MegatronFlag, key: Key | None) -> Any:
    """The flag's value. Raises ValueError with what argparse would complain of."""
    conditions = [word.condition for word in flag.words if flag.condition is None]
    unknown = first_unknown([*conditions, *(word.value for word in flag.words)])
    if unknown is not None:
        return unknown
    texts = [word.shown for word in flag.words]
    if key is None:
        return texts[0] if len(texts) == 1 else texts or True
    if key.nargs == 0:
        return True
    if not texts and key.nargs != "*":
        raise ValueError("has no value")
    if key.name == "--rampup-batch-size":
        if len(texts) != 3:
            raise ValueError("takes three numbers")
        return [_typed(text, "int") for text in texts]
    values = [_typed(text, key.type) for text in texts]
    return values if key.nargs is not None else values[0]


def _typed(text: str, kind: str) -> Any:
    if kind not in ("int", "float"):
        return text
    try:
        value = int(text) if kind == "int" else float(text)
    except ValueError:
        raise ValueError(f"takes {'an integer' if kind == 'int' else 'a number'}, not {text!r:.40}") from None
    if kind == "int" and abs(value) > _MAX_INTEGER:
        raise ValueError("is too large")
    return value
