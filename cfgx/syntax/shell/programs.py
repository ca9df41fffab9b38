"""Records the programs that a script starts, and follows those that are shells themselves."""

from __future__ import annotations

import posixpath
from functools import partial
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.control import Step
from cfgx.syntax.shell.inheriting import pass_through
from cfgx.syntax.shell.limits import MAX_FILE_DEPTH
from cfgx.syntax.shell.results import Command, Hole, Word
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Text, flat, is_filled, known, under
from cfgx.syntax.shell.touching import touch_files
from cfgx.syntax.shell.utilities import UTILITIES, Failed
from cfgx.syntax.shell.variables import presuming
from cfgx.syntax.shell.wrappers import NEVER_WRAPS, REMOTE_SHELLS, SHELLS, WRAPPERS

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_QUESTIONS = frozenset(
    ["grep", "egrep", "which", "type", "hash", "command", "pgrep", "cmp", "diff", "ping", "nc", "lsof"]
)
_FILTERS = frozenset({"cat", "head", "tail", "sort", "wc", "tr", "cut", "grep", "sed", "awk", "xargs"})
_SUCCEED = frozenset({"mkdir", "rm", "touch", "chmod", "sleep", "module", "ml", "conda"})
_SETS_UP = lazy_pattern(
    r"(?:^|/)(?:activate|\.?(?:bashrc|zshrc|bash_profile|profile)|(?:conda|mamba|setvars|set_env|setup-env)\.sh)$"
    r"|^/(?:etc|usr/(?:share|local))/|/profile\.d/|/\.(?:cargo|local/bin)/env$"
)
"""The files of the system and of environment managers, which set none of a job's settings."""
_SCRIPT = lazy_pattern(r"\.(?:sh|bash|slurm|sbatch)$")


def start_program(shell: Shell, fields: list[Text]) -> Number:
    name = posixpath.basename(flat(fields[0]))
    printed = UTILITIES[name](shell, fields[1:]) if name in UTILITIES else None
    if name in _FILTERS and shell.state.input is not None and not any(map(shell.may_exist, fields[1:3])):
        shell.state.input = shell.derived(Unknown(f"`{name}` has read some of the input", shell.position))
    if printed is not None:
        shell.emit(printed)
        return int(isinstance(printed, Failed))
    _record(shell, fields)
    if name not in UTILITIES and name not in NEVER_WRAPS and (follow := _nested_shell(shell, fields)):
        return follow()
    touch_files(shell, fields)
    shown = posixpath.basename(shell.word(fields[0]).shown)
    if shell.state.output is not None:
        shell.emit(shell.unknowable(f"it is the output of `{shown}`, which is not run", shown))
    if len(fields) == 1 and isinstance(unknown := known(fields[0]), Unknown):
        return unknown  # `if $VERBOSE; then`
    doubt = Unknown(f"it depends on whether `{shown}` succeeds", shell.position)
    if shell.testing or name in _QUESTIONS:
        return shell.settled(doubt)
    return 0 if name in _SUCCEED else presuming(0, doubt)


def _record(shell: Shell, fields: list[Text]) -> None:
    if shell.repeating:
        return
    state = shell.state
    if posixpath.basename(flat(fields[0])) in WRAPPERS | REMOTE_SHELLS:
        shell.state = shell.fork()
        pass_through(shell, fields)
    if state.doubt is not None:
        shell.state = shell.fork()
        shell.forget(state.doubt.reason)
        shell.sweep("*", state.doubt)
        fields = [fields[0], *(under(field, state.doubt) for field in fields[1:])]
    folder = shell.folder
    inner, shell.state = shell.state, state
    environment: dict[str, Word] = {}
    for name, doubt in sorted(inner.exported.items()):
        value = inner.variables.get(name)
        if name in inner.unsure:
            value = shell.derived(inner.unsure[name], name)
        if value and not isinstance(value, Array):
            shell.budget.spend(len(value) // 20)
            # Those who read an environment ask for a value, and not for its condition.
            unknown = (
                doubt
                if doubt is not None
                else next((p.condition for p in value if p.condition is not None), None)
            )
            environment[name] = shell.word(value if unknown is None else shell.derived(unknown, name))
    shell.budget.spend(len(environment) // 4 + len(fields) // 4)
    command = Command(
        [shell.word(field) for field in fields],
        environment,
        folder,
        shell.position,
        shell.reached_if(),
        shell.outer,
        inner.files.written,
        (*inner.unseen, *((name, Hole(each.reason, each.position)) for name, each in inner.unsure.items())),
    )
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
        name = flat(arguments[index + 1]) if arguments[index + 1 :] else HOLE
        name = shell.script_name if HOLE in name else name
        return partial(_child, shell, outer, arguments[index], arguments[index + 2 :], name)
    return _script(shell, outer, arguments[index], arguments[index + 1 :])


def _script(shell: Shell, outer: list[Text], name: Text, arguments: list[Text]) -> Step | None:
    content, path = shell.read_file(name), shell.find_file(name) or shell.word(name).shown
    if content is not None and flat(content).strip() == HOLE:
        content = None
    if content is None:
        shell.note(
            "script-missing", "info", f"{shell.word(name).shown} is not found, so what it starts is not read"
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


def _inherited(shell: Shell, name: str) -> Unknown | None:
    """Why a new shell may not export this name: only a variable with a value reaches it."""
    value = shell.state.variables.get(name, ())
    is_set = not isinstance(value, Array) and value and (isinstance(known(value), str) or is_filled(value))
    if is_set or name.endswith("()"):
        return shell.state.exported[name]
    return Unknown(f"${name} is exported here only if it had a value before this shell", shell.position)


def _child(shell: Shell, outer: list[Text], code: Text, arguments: list[Text], name: str) -> Number:
    """A new shell sees only what is exported."""
    words = tuple(shell.word(field) for field in outer)

    def body() -> Number:
        state = shell.state
        state.variables = {
            key: under(value, state.exported[key])
            for key, value in state.variables.items()
            if key in state.exported and key != "IFS" and value and not isinstance(value, Array)
        }
        state.functions = {key: each for key, each in state.functions.items() if f"{key}()" in state.exported}
        state.exported = {key: _inherited(shell, key) for key in state.exported}
        state.attributes, state.options, state.aliases, state.pushed = {}, {}, {}, ()
        state.arguments, state.input = tuple(arguments), None
        state.next_argument = state.next_argument if shell.passes_arguments else None
        shell.subshells, shell.stops_alone, shell.shadowed, shell.failure_is_fatal = 0, False, [], True
        pass_through(shell, outer)
        if words and words[0].shown == "sbatch":
            shell.submit(code, words[1:])
        return shell.run_script(shell.parse(code))

    before = shell.outer, shell.script_name, shell.failure_is_fatal
    shell.outer, shell.script_name = shell.outer + words, name
    try:
        with shell.budget:
            return shell.subshell(body)
    finally:
        shell.outer, shell.script_name, shell.failure_is_fatal = before


def source(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) < 2:
        return 2
    content, shown = shell.read_file(fields[1]), shell.word(fields[1]).shown
    if content is None or flat(content).strip() == HOLE:
        hint = "If it sets batch, parallel or precision values, put it next to the script or use --set."
        if _SETS_UP.search(shown):
            shell.note("source-missing", "info", f"{shown} is not found; the script is read without it", hint)
            return 0
        reason = f"{shown} is not found" if content is None else f"cannot determine the content of {shown}"
        shell.note("source-missing", "info", f"{reason}, so the variables that it may set are unknown", hint)
        shell.forget(f"{reason}, and may set it")
        return presuming(0, Unknown(reason, shell.position))
    path = shell.find_file(fields[1]) or shown
    if path in shell.open_files and flat(fields[1]) != path and posixpath.basename(path) != flat(fields[1]):
        return 0  # Another folder's file of the same name.
    return _in_file(shell, path, lambda: shell.call(shell.parse(content), fields[2:] or None))
