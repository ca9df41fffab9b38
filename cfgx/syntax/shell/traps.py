"""Code that runs where it is not written: traps and aliases."""

from __future__ import annotations

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.control import Step
from cfgx.syntax.shell.nodes import Literal, Node, Simple
from cfgx.syntax.shell.programs import start_program
from cfgx.syntax.shell.text import Indexed, Text, flat, size
from cfgx.syntax.shell.usage import names_assigned, plain_words, walk

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_OF_COMMANDS = ("DEBUG", "ERR", "RETURN")
_SETS_ITS_WORDS = frozenset({"read", "mapfile", "readarray", "unset", "printf", "getopts"})


def trap(shell: Shell, fields: list[Text]) -> Number:
    words = [field for field in fields[1:] if flat(field) != "--"]
    if len(words) < 2 or flat(words[0]) in ("-p", "-l"):
        shell.emit(shell.unknowable("it is the output of `trap`", "trap"))
        return 0
    try:
        handlers = () if flat(words[0]) == "-" else (shell.parse(words[0]),)
    except CfgxError as error:
        if error.finding.code != "shell-syntax":
            raise
        handlers = ()
    signals = ("EXIT" if flat(word) == "0" else flat(word).upper() for word in words[1:])
    shell.state.traps = {**shell.state.traps, **dict.fromkeys(signals, handlers)}
    watch_traps(shell)
    return 0


def watch_traps(shell: Shell) -> None:
    """A handler that any command may set off leaves what it assigns unknown for good."""
    state = shell.state
    for signal in _OF_COMMANDS:
        reason = Unknown(f"the script's {signal} trap may set it", shell.position)
        if names := _assigned(shell, state.traps.get(signal, ())):
            state.unsure = dict.fromkeys(names, reason) | dict(state.unsure)


def kill(shell: Shell, fields: list[Text]) -> Number:
    traps = shell.state.traps
    handlers = [each for signal in traps if signal not in ("EXIT", *_OF_COMMANDS) for each in traps[signal]]
    doubt_assigned(shell, handlers, "a trap may set it when the script sends a signal")
    return start_program(shell, fields)


def set_by_traps(shell: Shell) -> set[str]:
    traps = shell.state.traps
    return _assigned(shell, (each for signal in traps if signal != "EXIT" for each in traps[signal]))


def run_exit_trap(shell: Shell) -> None:
    """There are several handlers where an unknown test has chosen among them."""
    handlers, shell.state.traps = shell.state.traps.get("EXIT", ()), {}
    doubt = Unknown("cannot determine which EXIT trap is set", shell.position) if handlers[1:] else 0
    for handler in handlers:
        shell.attempt(partial(shell.choose, [(lambda: doubt, partial(shell.run, handler))], int), None)


def doubt_assigned(shell: Shell, bodies: Iterable[Node], reason: str) -> None:
    for name in _assigned(shell, bodies):
        shell.forget(reason, name)


def _assigned(shell: Shell, bodies: Iterable[Node]) -> set[str]:
    """By this code, or by the functions that it calls."""
    found: set[str] = set()
    pending, called = list(bodies), set()
    while pending:
        body = pending.pop()
        found |= names_assigned(body)
        for item in walk(body):
            if isinstance(item, Simple) and item.words:
                shell.budget.spend()
                program, *words = plain_words(item)
                if program in _SETS_ITS_WORDS:
                    found.update(word for word in words if word.isidentifier())
                elif program in shell.state.functions and program not in called:
                    called.add(program)
                    pending.append(shell.state.functions[program])
    return found


def alias(shell: Shell, fields: list[Text]) -> Number:
    for field in fields[1:]:
        name, equals, _ = flat(field).partition("=")
        if equals:
            text = Indexed(field).cut(len(name) + 1, size(field))
            shell.state.aliases = {**shell.state.aliases, name: text}
        else:
            shell.emit(shell.unknowable("it is the output of `alias`", "alias"))
    return 0


def run_alias(shell: Shell, fields: list[Text], otherwise: Step) -> Number:
    """Bash applies an alias only to lines that it has not parsed yet, so both readings are followed."""
    name, aliases = flat(fields[0]), shell.state.aliases

    def expanded() -> Number:
        shell.state.aliases = {key: text for key, text in aliases.items() if key != name}
        code = shell.parse(aliases[name])
        commands = [item for item in walk(code, substitutions=False) if isinstance(item, Simple)]
        if commands:
            commands[-1].words.extend((Literal(field, True),) for field in fields[1:])
        return shell.run(code)

    doubt = Unknown(f"`{name}` may be an alias here", shell.position)
    return shell.choose([(lambda: doubt, expanded)], otherwise)
