"""Records the programs that a script starts, and follows those that are shells themselves."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.control import Step
from cfgx.syntax.shell.limits import MAX_FILE_DEPTH
from cfgx.syntax.shell.results import Command, Word
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, known, size
from cfgx.syntax.shell.utilities import UTILITIES
from cfgx.syntax.shell.wrappers import NEVER_WRAPS, REMOTE_SHELLS, SETTING, SHELLS, WRAPPERS

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_QUESTIONS = frozenset(
    ["grep", "egrep", "which", "type", "hash", "command", "pgrep", "cmp", "diff", "ping", "nc", "lsof"]
)
_SCRIPT = lazy_pattern(r"\.(?:sh|bash|slurm|sbatch)$")


def start_program(shell: Shell, fields: list[Text]) -> Number:
    name = posixpath.basename(flat(fields[0]))
    printed = UTILITIES[name](shell, fields[1:]) if name in UTILITIES else None
    if printed is not None:
        shell.emit(printed)
        return 0
    _record(shell, fields)
    if name not in UTILITIES and name not in NEVER_WRAPS and (follow := _nested_shell(shell, fields)):
        return follow()
    shown = posixpath.basename(shell.word(fields[0]).shown)
    if shell.state.output is not None:
        shell.emit(shell.unknowable(f"it is the output of `{shown}`, which is not run", shown))
    if len(fields) == 1 and isinstance(unknown := known(fields[0]), Unknown):
        return unknown  # `if $VERBOSE; then`
    if shell.testing or name in _QUESTIONS:
        return shell.settled(Unknown(f"it depends on whether `{shown}` succeeds", shell.position))
    return 0


def _record(shell: Shell, fields: list[Text]) -> None:
    state = shell.state
    environment: dict[str, Word] = {}
    for name in sorted(state.exported):
        value = state.variables.get(name)
        if value and not isinstance(value, Array):
            shell.budget.spend(len(value) // 20)
            environment[name] = shell.word(value)
    shell.budget.spend(len(environment) // 4 + len(fields) // 4)
    words = [shell.word(field) for field in fields]
    folder = shell.word(state.folder).shown
    command = Command(words, environment, folder, shell.position, shell.condition, shell.outer, state.written)
    shell.record(command, fields)


def _nested_shell(shell: Shell, fields: list[Text]) -> Step | None:
    strings = [flat(field) for field in fields]
    program = posixpath.basename(strings[0])
    for index, string in enumerate(strings):
        if string.endswith(".py") and " " not in string:
            break
        if posixpath.basename(string) in SHELLS and (index == 0 or program not in REMOTE_SHELLS):
            return _shell_invocation(shell, fields[:index], fields[index + 1 :])
        if _SCRIPT.search(string) and (index == 0 or program in WRAPPERS) and not string.startswith("-"):
            return _script(shell, fields[:index], fields[index], fields[index + 1 :])
    if program in REMOTE_SHELLS and ".py" in strings[-1] and " " in strings[-1]:
        return partial(_child, shell, fields[:-1], fields[-1], [], shell.script_name)
    if program == "sbatch" and shell.state.input:
        return partial(_child, shell, fields, shell.state.input, [], shell.script_name)
    return None


def _shell_invocation(shell: Shell, outer: list[Text], arguments: list[Text]) -> Step | None:
    index, inline = 0, False
    while index < len(arguments) and (option := flat(arguments[index])).startswith(("-", "+")):
        inline |= not option.startswith("--") and "c" in option
        index += 2 if option[-1] == "o" else 1
    if index >= len(arguments):
        return (
            partial(_child, shell, outer, shell.state.input, [], shell.script_name)
            if shell.state.input
            else None
        )
    if inline:
        return partial(_child, shell, outer, arguments[index], arguments[index + 2 :], shell.script_name)
    return _script(shell, outer, arguments[index], arguments[index + 1 :])


def _script(shell: Shell, outer: list[Text], name: Text, arguments: list[Text]) -> Step | None:
    content, path = shell.read_file(name), shell.find_file(name) or shell.word(name).shown
    if content is None:
        shell.note(
            "script-missing", "info", f"{shell.word(name).shown} is not here, so what it starts is not read"
        )
    if content is None or path in shell.open_files:  # A job that submits itself again.
        return None
    return partial(_in_file, shell, path, partial(_child, shell, outer, content, arguments, path))


def _in_file(shell: Shell, path: str, body: Step) -> Number:
    if len(shell.open_files) > MAX_FILE_DEPTH:
        raise shell.budget.exceeded("scripts include each other", MAX_FILE_DEPTH, "levels deep")
    before = shell.current_file, shell.open_files
    shell.current_file, shell.open_files = path, (*shell.open_files, path)
    try:
        return body()
    finally:
        shell.current_file, shell.open_files = before


def _child(shell: Shell, outer: list[Text], code: Text, arguments: list[Text], name: str) -> Number:
    """A new shell sees only what is exported."""
    words = tuple(shell.word(field) for field in outer)

    def body() -> Number:
        state = shell.state
        state.variables = {key: value for key, value in state.variables.items() if key in state.exported}
        state.arguments, state.input = tuple(arguments), None
        state.next_argument = state.next_argument if shell.passes_arguments else None
        for field in outer:
            if match := SETTING.match(flat(field)):
                shell.store(match[1], Indexed(field).cut(match.end(), size(field)))
                state.exported |= {match[1]}
        if words and words[0].shown == "sbatch":
            shell.submit(code, words[1:])
        return shell.run(shell.parse(code))

    before = shell.outer, shell.script_name
    shell.outer, shell.script_name = shell.outer + words, name
    try:
        with shell.budget:
            return shell.subshell(body)
    finally:
        shell.outer, shell.script_name = before


def source(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) < 2:
        return 2
    content, shown = shell.read_file(fields[1]), shell.word(fields[1]).shown
    if content is None or flat(content).strip() == HOLE:
        hint = "If it sets batch, parallel or precision values, put it beside the script or use --set."
        shell.note("source-missing", "info", f"{shown} is not here; the script is read without it", hint)
        return 0
    path = shell.find_file(fields[1]) or shown
    if path in shell.open_files and flat(fields[1]) != path and posixpath.basename(path) != flat(fields[1]):
        return 0  # Another folder's file of the same name.
    return _in_file(shell, path, lambda: shell.call(shell.parse(content), fields[2:] or None))
