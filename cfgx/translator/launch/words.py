"""A source's settings as words of the written launch.sh."""

from __future__ import annotations

from collections.abc import Sequence

from cfgx.base.values import Unknown
from cfgx.codegen.shell import ShellCode, required_variable, word
from cfgx.syntax.shell import Word
from cfgx.syntax.shell.text import Text, flat
from cfgx.translator.launch.carrying import carrying_of
from cfgx.translator.launch.spelling import variable_for
from cfgx.translator.output import Output
from cfgx.translator.reading import Setting


def setting_words(output: Output, setting: Setting) -> list[ShellCode]:
    """The value of a setting, without its flag. What the source takes from a variable stays a variable.

    The lines that set those variables are carried, and a part that no line gives becomes a required input.
    """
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
