"""`read` and `mapfile`."""

from __future__ import annotations

from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.control import Control
from cfgx.syntax.shell.expansion import separators
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, known


def read(shell: Control, fields: list[Text]) -> Number:
    options, names = _parse(fields[1:], "adinNptu")
    names = [shell.say(options["a"])] if "a" in options else names
    pending = Indexed(shell.state.input or ())
    shell.budget.spend(len(pending.pieces) // 20)
    line, found, _ = pending.string.partition(options.get("d", "\n")[:1] or "\0")
    doubt = _doubt(shell, options, "adrspte", pending.cut(0, len(line) + 1) if line else ())
    if doubt is None and (HOLE in shell.ifs() or ("\\" in line and "r" not in options)):
        doubt = Unknown("this use of `read` is not evaluated", shell.position)
    if doubt is not None:
        return _fill_with_unknown(shell, names or [shell.say("REPLY")], doubt)
    shell.state.input = pending.cut(len(line) + 1, len(pending.string)) if found else ()
    spans = _spans(shell, line, None if "a" in options else len(names)) if names else [(0, len(line))]
    values = [pending.cut(*span) or shell.say("") for span in spans]
    if "a" in options:
        shell.put(options["a"], Array(dict(enumerate(values))))
    else:
        for index, name in enumerate(names or [shell.say("REPLY")]):
            shell.store_named(name, values[index] if index < len(values) else ())
    return int(not found)


def mapfile(shell: Control, fields: list[Text]) -> Number:
    options, names = _parse(fields[1:], "dnOsuCc")
    name = names[0] if names else shell.say("MAPFILE")
    if (doubt := _doubt(shell, options, "td", shell.state.input or ())) is not None:
        _fill_with_unknown(shell, [name], doubt)
        return 0
    pending, delimiter = Indexed(shell.state.input or ()), options.get("d", "\n")[:1] or "\0"
    shell.budget.spend(pending.string.count(delimiter))
    lines: list[Text] = []
    start = 0
    while start < len(pending.string):
        end = pending.string.find(delimiter, start) % (len(pending.string) + 1)
        lines.append(pending.cut(start, end + ("t" not in options)) or shell.say(""))
        start = end + 1
    shell.state.input = ()
    shell.put(flat(name), Array(dict(enumerate(lines))))
    return 0


def _parse(arguments: list[Text], with_values: str) -> tuple[dict[str, str], list[Text]]:
    options: dict[str, str] = {}
    names: list[Text] = []
    remaining = iter(arguments)
    for argument in remaining:
        word = flat(argument)
        if not word.startswith("-"):
            names.append(argument)
            continue
        for index, letter in enumerate(word[1:], 2):
            options[letter] = (word[index:] or flat(next(remaining, ()))) if letter in with_values else ""
            if letter in with_values:
                break
    return options, names


def _doubt(shell: Control, options: dict[str, str], modelled: str, text: Text) -> Unknown | None:
    if unmodelled := options.keys() - set(modelled):
        return Unknown(f"the option -{min(unmodelled)} that reads it is not evaluated", shell.position)
    if shell.state.input is None:
        return Unknown("it is read from the terminal", shell.position)
    if isinstance(unknown := known(text), Unknown):
        return Unknown(unknown.reason, shell.position, tuple(i for i in unknown.inputs if "@" not in i))
    return None


def _fill_with_unknown(shell: Control, names: list[Text], doubt: Unknown) -> Number:
    if shell.state.input is not None:
        shell.state.input = shell.derived(doubt)
    for place in names:
        name = flat(place)
        shell.used.update({name} & shell.given.keys())
        value = shell.say(shell.given[name]) if name in shell.given else shell.derived(doubt, name)
        if isinstance(shell.state.variables.get(name), Array):
            shell.put(name, value)
        else:
            shell.store_named(place, value)
    return shell.settled(doubt)


def _spans(shell: Control, line: str, count: int | None) -> list[tuple[int, int]]:
    white = "".join(c for c in shell.ifs() if c.isspace())
    start, end = len(line) - len(line.lstrip(white)), len(line.rstrip(white))
    spans: list[tuple[int, int]] = []
    for match in separators(shell.ifs()).finditer(line, start, end):
        # The last variable takes the rest, but not a separator that only ends its one field.
        if len(spans) + 1 == count and match.end() < end:
            break
        shell.budget.spend()
        spans.append((start, match.start()))
        start = match.end()
    if start < end:
        spans.append((start, end))
    return spans
