"""`set` and `shopt`. An option that is neither followed nor harmless makes the rest of the script unknown."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.text import HOLE, Text, flat

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_FOLLOWED = frozenset(
    {"allexport", "errexit", "pipefail", "nocasematch", "lastpipe", "expand_aliases", "inherit_errexit"}
)
# What a glob gives is unknown under any option, and so is an extended pattern.
_HARMLESS = """xtrace verbose nounset errtrace functrace monitor notify hashall history histexpand physical
noglob ignoreeof emacs vi nullglob failglob dotglob globstar nocaseglob extglob huponexit checkwinsize
histappend checkhash cmdhist execfail shift_verbose patsub_replacement"""
_ON_AT_FIRST = frozenset({"braceexpand", "interactive_comments", "sourcepath", "extquote"})
_LETTERS = dict(
    zip(
        "aexvuETmbhHPfB",
        [
            "allexport",
            "errexit",
            "xtrace",
            "verbose",
            "nounset",
            "errtrace",
            "functrace",
            "monitor",
            "notify",
            "hashall",
            "histexpand",
            "physical",
            "noglob",
            "braceexpand",
        ],
        strict=True,
    )
)


def set_(shell: Shell, fields: list[Text]) -> Number:
    index = 1
    while index < len(fields) and (option := flat(fields[index]))[:1] in ("-", "+") and option != "--":
        index += 1
        for letter in option[1:]:
            if letter != "o":
                _switch(shell, _LETTERS.get(letter, f"-{letter}"), option[0] == "-")
            elif index < len(fields):
                _switch(shell, flat(fields[index]), option[0] == "-")
                index += 1
    if index < len(fields):
        shell.state.arguments = tuple(fields[index + (flat(fields[index]) == "--") :])
        shell.state.next_argument = shell.state.next_argument if shell.passes_arguments else None
    elif len(fields) == 1 or flat(fields[-1]) in ("-o", "+o"):
        shell.emit(shell.unknowable("it is the output of `set`", "set"))
    return 0


def shopt(shell: Shell, fields: list[Text]) -> Number:
    words = [flat(field) for field in fields[1:]]
    options = "".join(word for word in words if word.startswith("-"))
    if "s" not in options and "u" not in options:
        shell.emit(shell.unknowable("it is the output of `shopt`", "shopt") if "q" not in options else ())
        return shell.settled(Unknown("it depends on bash's options", shell.position))
    for word in words:
        if not word.startswith("-"):
            _switch(shell, word, "s" in options)
    return 0


def _switch(shell: Shell, name: str, on: bool) -> None:
    if name in _FOLLOWED:
        shell.state.options = {**shell.state.options, name: on}
        shell.stops_alone |= name == "errexit" and bool(shell.subshells)
    elif name not in _HARMLESS.split() and on != (name in _ON_AT_FIRST):
        shell.lose_track(f"cfgx does not follow the shell option {name.replace(HOLE, '...')}")
