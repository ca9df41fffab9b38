"""How LLaMA-Factory merges a YAML with the `key=value` words that follow it."""

from __future__ import annotations

from typing import Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax import yaml
from cfgx.syntax.shell.results import Word
from cfgx.translator.front_end import FrontEnd
from cfgx.translator.huggingface.stated import StatedArgument

_OVERRIDE = lazy_pattern(r"([A-Za-z][\w.]*)=")


def file_word(front: FrontEnd) -> Word | None:
    """The first argument, if it names a file. Only there is it taken as one."""
    words = front.launch.arguments if front.launch else []
    return words[0] if words and not words[0].prefix.startswith("-") else None


def with_overrides(
    front: FrontEnd, found: list[StatedArgument]
) -> tuple[list[StatedArgument], list[StatedArgument]]:
    """The arguments that hold, and the flags after a file, which are not read as arguments."""
    if front.launch is None or file_word(front) is None:
        return found, []
    merged = {each.name: each for each in found if each.words is None}
    for word in front.launch.arguments[1:]:
        if match := _OVERRIDE.match(word.prefix):
            name, *path = match[1].split(".")
            earlier = merged[name].value if name in merged else None
            value = _placed(earlier, path, _value(word, match.end()), word.position)
            merged[name] = StatedArgument(name, value, word.position)
        elif isinstance(word.value, Unknown) and not word.prefix:
            message = (
                "cfgx assumes that a part of the command that it cannot determine adds no argument: "
                f"{word.value.reason}"
            )
            front.draft.assume(message, word.position, "Write those arguments directly in the command.")
    return list(merged.values()), [each for each in found if each.spelling.startswith("--")]


def _value(word: Word, start: int) -> Any:
    text = word.after(start).value if word.condition is None else word.condition
    if isinstance(text, Unknown):
        return text
    try:
        return yaml.loads(Source(word.position.path, f"value: {text}"))["value"]
    except CfgxError:
        return text


def _placed(earlier: Any, path: list[str], value: Any, position: Position) -> Any:
    if not path and not isinstance(value, Table):
        return value
    table = earlier if isinstance(earlier, Table) else Table(position)
    for key, item in {path[0]: value}.items() if path else value.items():
        table.put(key, _placed(table.get(key), path[1:], item, position), position)
    return table
