"""`echo` and `printf`."""

from __future__ import annotations

import re

from cfgx.base.values import Unknown
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.text import Indexed, Text, TextPiece, flat, joined, known
from cfgx.syntax.shell.words import unescape

_CONVERSION = r"%([-+ 0#]{0,5}\d{0,3}(?:\.\d{0,2})?)(.?)"


def _unescaped(text: Text) -> Text:
    whole = Indexed(text)
    pieces: list[TextPiece] = []
    start = 0
    for match in re.finditer(r"\\(?:x[0-9a-fA-F]{1,2}|0?[0-7]{1,3}|[ -~])", whole.string):
        pieces += (*whole.cut(start, match.start()), whole.at(match.start()).saying(unescape(match[0], '"')))
        start = match.end()
    return (*pieces, *whole.cut(start, len(whole.string)))


def echo(shell: Expander, fields: list[Text]) -> int:
    if shell.state.output is None:
        return 0
    options, index = "", 1
    while index < len(fields) and re.fullmatch("-[neE]+", flat(fields[index])):
        options += flat(fields[index])
        index += 1
    text = joined(fields[index:], shell.say(" ")[0])
    shell.budget.spend(flat(text).count("\\"))
    if "e" in options and "\\c" in flat(text):
        text, options = Indexed(text).cut(0, flat(text).index("\\c")), options + "n"
    shell.emit((_unescaped(text) if "e" in options else text) + shell.say("" if "n" in options else "\n"))
    return 0


def printf(shell: Expander, fields: list[Text]) -> int:
    variable = fields[2] if len(fields) > 2 and flat(fields[1]) == "-v" else ()
    fields = fields[3:] if variable else fields[1:]
    fields = fields[1:] if fields and flat(fields[0]) == "--" else fields
    if not fields or (shell.state.output is None and not variable):
        return 0
    text = formatted(shell, fields[0], fields[1:])
    if variable:
        shell.store_named(variable, text)
    else:
        shell.emit(text)
    return 0


def formatted(shell: Expander, template: Text, arguments: list[Text]) -> Text:
    shell.budget.spend(flat(template).count("\\"))
    form, pending = Indexed(_unescaped(template)), arguments[::-1]
    pieces: list[TextPiece] = []
    while True:
        start, left = 0, len(pending)
        shell.budget.spend(len(form.string) // 200 + len(form.pieces) // 10)
        for match in re.finditer(_CONVERSION, form.string):
            shell.budget.spend()
            pieces += form.cut(start, match.start())
            start = match.end()
            if match[2] == "%":
                pieces += shell.say("%")
            else:
                pieces += _converted(shell, match[1], match[2], pending.pop() if pending else ())
        pieces += form.cut(start, len(form.string))
        if not pending or len(pending) == left:
            return tuple(pieces)


def _converted(shell: Expander, flags: str, letter: str, argument: Text) -> Text:
    string = known(argument)
    if letter in ("s", "b") and not flags:
        return _unescaped(argument) if letter == "b" else argument
    if isinstance(string, Unknown):
        return shell.derived(string)
    try:
        if letter == "q" and string.isprintable():
            quoted = re.sub(r"""[][ '"\\|&;()<>!{}*?^$`,]|^[#~]""", r"\\\g<0>", string) or "''"
            return shell.say(f"%{flags}s" % quoted)
        if letter == "s":
            return shell.say(f"%{flags}s" % string)
        if letter and letter in "diuxXo":
            return shell.say(
                f"%{flags}{letter}" % int(string or "0", 8 if re.fullmatch("0[0-7]+", string) else 0)
            )
        if letter and letter in "feEgG":
            return shell.say(f"%{flags}{letter}" % float(string or "0"))
    except ValueError:
        pass
    return shell.unknowable(f"`printf %{flags}{letter}` of {string[:40]!r} is not evaluated", "printf")
