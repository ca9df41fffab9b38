"""A source's settings as words of the written launch.sh."""

from __future__ import annotations

import os
import posixpath
from collections.abc import Sequence

from cfgx.base.values import Unknown
from cfgx.codegen.shell import ShellCode, required_variable, word
from cfgx.syntax.shell import Word
from cfgx.syntax.shell.text import Text, flat
from cfgx.syntax.shell.tracing import all_expansions
from cfgx.translator.launch.carrying import carrying_of
from cfgx.translator.launch.saving import MOVED, moved_path
from cfgx.translator.launch.spelling import variable_for
from cfgx.translator.output import Outcome, Output
from cfgx.translator.reading import Setting


def setting_words(output: Output, setting: Setting) -> list[ShellCode]:
    """The value of a setting, without its flag. What the source takes from a variable stays a variable.

    The lines that set those variables are carried, and a part that no line gives becomes a required input.
    """
    if moved := _moved(output, setting):
        return moved
    value = getattr(setting.value, "words", setting.value)
    items = value if isinstance(value, list | tuple) and not isinstance(value, Word) else [value]
    fallback = variable_name(setting.spelling)
    carrying = carrying_of(output)
    option = carrying.source.option(setting.spelling) if carrying and setting.stated else None
    if carrying is None or option is None or not _stands_for(option.values, items):
        return [_spelt(output, item, fallback) for item in items]
    spelt = carrying.spelt(option.values, fallback)
    carrying.handed.append((option, spelt))
    return [ShellCode(each) for each in carrying.use(spelt, fallback)]


def changing_words(output: Output, setting: Setting) -> list[ShellCode] | None:
    """The same for a setting that is passed on unread. None where its value can be written as it is."""
    if moved := _moved(output, setting):
        return moved
    carrying = carrying_of(output)
    option = carrying.source.option(setting.spelling) if carrying else None
    if carrying is None or option is None:
        return None
    spelt = carrying.spelt(option.values)
    pieces = [piece for field in option.values for piece in field]
    is_fixed = not spelt.names and not any(piece.text in carrying.source.globs for piece in pieces)
    if is_fixed or spelt.missing or any(piece.condition is not None for piece in pieces):
        return None
    carrying.handed.append((option, spelt))
    return [ShellCode(each) for each in carrying.use(spelt)]


def path_for_config(output: Output, setting: Setting) -> str | None:
    """A new value for a path in the source's checkpoint folder. A JSON file cannot name a variable."""
    if not isinstance(setting.value, str) or not setting.name.endswith(("_path", "_dir", "_file")):
        return None
    carrying = carrying_of(output)
    rest = moved_path(output, carrying.source if carrying else None, setting.name, setting.value)
    if rest is None:
        return None
    note = f"{MOVED}; this path does not follow another OUTPUT_DIR"
    output.moved[setting.name] = Outcome("equivalent", posixpath.join("output", rest), note)
    return os.path.abspath(os.path.join(output.folder, "output", rest))


def _moved(output: Output, setting: Setting) -> list[ShellCode] | None:
    """A path that a run writes goes into OUTPUT_DIR, if it lay in the source's checkpoint folder."""
    carrying = carrying_of(output)
    option = carrying.source.option(setting.spelling) if carrying else None
    if carrying is None or option is None or len(option.values) != 1:
        return None
    field = option.values[0]
    own = [
        i for i, piece in enumerate(field) if any("OUTPUT_DIR" in e.seen for e in all_expansions((piece,)))
    ]
    if carrying.source.is_written and own:
        rest: str | None = flat(field[own[-1] + 1 :]).lstrip("/")
    else:
        rest = moved_path(output, carrying.source, option.name, carrying.shown(field))
    if rest is None:
        return None
    output.moved[setting.name] = Outcome("equivalent", posixpath.join("OUTPUT_DIR", rest), MOVED)
    return [ShellCode(f'"$OUTPUT_DIR"/{word(rest)}' if rest else '"$OUTPUT_DIR"')]


def variable_name(flag: str) -> str:
    name = flag.lstrip("-").upper().replace("-", "_")
    return name if name.isidentifier() and name.isascii() else "VALUE"


def _stands_for(fields: list[Text], items: Sequence[object]) -> bool:
    """Whether the reader took the value from these fields as it stands, and they are certain to be there."""
    if not fields or any(piece.condition is not None for field in fields for piece in field):
        return False
    if any(isinstance(item, Unknown | Word) for item in items):
        return any(piece.hole is not None for field in fields for piece in field)
    return [flat(field) for field in fields] == [str(item) for item in items]


def _spelt(output: Output, value: object, fallback: str) -> ShellCode:
    chunks = []
    for part in value.parts if isinstance(value, Word) else (value,):
        if isinstance(part, Unknown):
            name = variable_for(part, fallback)
            output.require(name, None, part.reason)
            chunks.append(required_variable(name, "set it"))
        else:
            chunks.append(ShellCode(word(part)))
    return ShellCode("".join(chunks) or "''")
