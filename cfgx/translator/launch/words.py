"""A source's settings as words of the written launch.sh."""

from __future__ import annotations

from cfgx.base.values import Unknown
from cfgx.codegen.shell import ShellCode, required_variable, word
from cfgx.syntax.shell import Word
from cfgx.syntax.shell.results import hole_name
from cfgx.translator.output import Output
from cfgx.translator.reading import Setting


def setting_words(output: Output, setting: Setting) -> list[ShellCode]:
    """The value of a setting, without its flag. What the source takes from a variable stays a variable.

    A part that cannot be known becomes a required input.
    """
    value = getattr(setting.value, "words", setting.value)
    name = setting.spelling.lstrip("-").upper().replace("-", "_")
    items = value if isinstance(value, list | tuple) and not isinstance(value, Word) else [value]
    return [_spelt(output, item, name if name.isidentifier() else "VALUE") for item in items]


def _spelt(output: Output, value: object, fallback: str) -> ShellCode:
    parts = value.parts if isinstance(value, Word) else (value,)
    chunks = []
    for part in parts:
        if isinstance(part, Unknown):
            name = hole_name(part)
            name = name if name.isidentifier() and name != "UNKNOWN" else fallback
            output.require(name, None, part.reason)
            chunks.append(required_variable(name, "set it"))
        else:
            chunks.append(ShellCode(word(part)))
    return ShellCode("".join(chunks) or "''")
