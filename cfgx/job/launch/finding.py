"""Picks the launches out of a script's commands."""

import re
from typing import NamedTuple

from cfgx.base.values import Unknown, first_unknown
from cfgx.job.launch.counts import all_unknown
from cfgx.job.launch.front_ends import COMMAND_MODULES, COMMANDS
from cfgx.job.launch.launchers import (
    MODULES,
    PROGRAMS,
    PYTHON,
    SUBCOMMANDS,
    is_script,
    program,
    read_options,
)
from cfgx.job.launch.options import OptionReader, table_of
from cfgx.job.launch.ranks import Ranks
from cfgx.job.launch.results import Launch
from cfgx.syntax.shell import Command, ShellRun, Word
from cfgx.syntax.shell.wrappers import MPI, PLAIN_WRAPPERS, SETTING, STARTS_NO_PYTHON

_NOT_TRAINING = frozenset({"pip", "venv", "pytest", "unittest", "json.tool", "http.server", "compileall"})


class LauncherCall(NamedTuple):
    """Where the launcher and the train script are among a command's words."""

    launcher: str
    start: int
    """The index of the launcher's first word; wrappers come before it."""
    script: int
    is_module: bool
    options: dict[str, Word]
    hidden: Unknown | None = None
    """An unknown word among the launcher's options, which may hold any of them."""
    reader: OptionReader | None = None
    """What read the options, for a launcher whose parser is known."""


def find_launches(run: ShellRun) -> list[Launch]:
    """Every start of a Python program, in order."""
    return [launch for command in run.commands if (launch := _launch(run, command))]


def _launch(run: ShellRun, command: Command) -> Launch | None:
    words = command.words
    call = None if program(words[0]) in STARTS_NO_PYTHON else find_call(words)
    if call is None:
        return None
    wrappers = [*command.outer, *words[: call.start]]
    environment = dict(command.environment)
    for word in words[: call.script]:
        if match := SETTING.match(word.prefix):
            environment[match[1]] = word.after(match.end())
    launcher = call.launcher
    if launcher == "python":
        launcher = next(
            (name for name in map(program, wrappers[::-1]) if name == "srun" or name in MPI), launcher
        )
    arguments, reader = words[call.script + 1 :], call.reader
    if reader and launcher == "colossalai":
        arguments = reader.take_from(arguments)
    ranks = Ranks(run, command, environment, wrappers, call.options, call.hidden)
    if reader and reader.doubt is not None:
        nodes, per_node, world = all_unknown(reader.doubt, command.position)
    else:
        nodes, per_node, world = ranks.count(launcher)
    script = words[call.script]
    return Launch(
        "mpirun" if launcher in MPI else launcher,
        script,
        call.is_module,
        arguments,
        call.options,
        environment,
        command.folder,
        command.position,
        first_unknown((command.condition, script.condition)),
        nodes.value,
        per_node.value,
        world.value,
        world.position,
        command.written,
        (*(reader.complaints if reader else ()), *ranks.complaints),
        command.may_set,
        has_late_options=len(arguments) < len(words) - call.script - 1,
    )


def find_call(words: list[Word]) -> LauncherCall | None:
    names = [program(word) for word in words]
    for index, name in enumerate(names):
        following = names[index + 1] if index + 1 < len(names) else ""
        # In `conda run -n deepspeed python ...`, the word only names an environment.
        if index and (PYTHON.fullmatch(following) or following in PROGRAMS or following in ("bash", "sh")):
            continue
        if name in ("bash", "sh") and following.startswith("-"):
            return None
        if name in PROGRAMS:
            return _launcher_call(words, PROGRAMS[name], index, index + 1)
        if name in COMMANDS and following in COMMANDS[name].subcommands:
            return LauncherCall(COMMANDS[name].programs[0], index, index + 1, True, {})
        if (name, following) in SUBCOMMANDS:
            return _launcher_call(words, name, index, index + 2)
        if PYTHON.fullmatch(name) or (_is_hole(words[index]) and following in ("-m", "-u")):
            return _python_call(words, index)
        if is_script(words[index]):
            return _foreign_call(words, index)
    return _foreign_call(words, None)


def _python_call(words: list[Word], start: int, nested: bool = False) -> LauncherCall | None:
    index = start + 1
    while index < len(words) and (option := words[index].prefix).startswith("-"):
        if re.fullmatch(r"-[a-zA-Z]*c|-|-V|--version", option):
            return None
        index += 2 if option in ("-W", "-X") else 1
        if re.fullmatch(r"-[a-zA-Z]*m", option) and index < len(words):
            module = words[index].shown
            signs = COMMANDS.get(COMMAND_MODULES.get(module, ""))
            if (
                signs
                and not nested
                and any(word.shown in signs.subcommands for word in words[index + 1 :][:1])
            ):
                return LauncherCall(signs.programs[0], start, index + 1, True, {})
            if module in MODULES:
                return _launcher_call(words, MODULES[module], start, index + 1, nested)
            if module.endswith((".launch", ".run")) and any(map(is_script, words[index:])):
                return _launcher_call(words, module, start, index + 1, nested)
            return None if module in _NOT_TRAINING else LauncherCall("python", start, index, True, {})
    if index >= len(words):
        return None
    if _is_hole(words[index]) and any(map(is_script, words[index : index + 3])):
        return _launcher_call(words, words[index].shown, start, index, nested)
    return LauncherCall("python", start, index, False, {})


def _launcher_call(
    words: list[Word], launcher: str, start: int, index: int, nested: bool = False
) -> LauncherCall | None:
    reader = OptionReader(table) if (table := table_of(launcher)) else None
    options = reader.options if reader else {}
    hidden: list[Unknown] = []
    last_script = max((i for i, word in enumerate(words) if is_script(word)), default=-1)
    while True:
        if reader:
            index = reader.read(words, index)
        else:
            found, index = read_options(words, index)
            options |= found
        if index >= len(words):
            return None
        word = words[index]
        is_module = "m" in options or "module" in options
        if not nested and PYTHON.fullmatch(program(word)) and (inner := _python_call(words, index, True)):
            if inner.launcher != "python":
                return inner._replace(start=start, hidden=first_unknown((word.condition, inner.hidden)))
            return LauncherCall(
                launcher, start, inner.script, inner.is_module, options, first_unknown(hidden), reader
            )
        followed_by_hole = (
            index + 1 < len(words) and _is_hole(word) and not words[index + 1].prefix.startswith("-")
        )
        if (
            is_script(word)
            or (is_module and not _is_hole(word))
            or (index > last_script and not followed_by_hole)
        ):
            return LauncherCall(launcher, start, index, is_module, options, first_unknown(hidden), reader)
        if index > last_script and "ARG" not in word.shown.upper() and "OPT" not in word.shown.upper():
            return LauncherCall(launcher, start, index, is_module, options, first_unknown(hidden), reader)
        hidden.extend(u for u in (word.value, word.condition) if isinstance(u, Unknown))
        index += 1


def _foreign_call(words: list[Word], script: int | None) -> LauncherCall | None:
    """A Python file with no known launcher before it."""
    if script is None:
        return None
    before = [word for word in words[:script] if not SETTING.match(word.prefix)]
    if not before or program(before[0]) in {*PLAIN_WRAPPERS, "srun", *MPI}:
        hidden = (
            before[-1].value if before and _is_hole(before[-1]) and before[-2].prefix[:1] != "-" else None
        )
        if hidden is None:
            return LauncherCall("python", script, script, False, {})
        before = before[-1:]
    if before[0].prefix.startswith("-"):
        return None
    start = words.index(before[0])
    first_option = next((i for i in range(start, script) if words[i].prefix.startswith("-")), script)
    options, _ = read_options(words, first_option)
    return LauncherCall(
        program(before[0]),
        start,
        script,
        False,
        options,
        first_unknown(w.value for w in before if _is_hole(w)),
    )


def _is_hole(word: Word) -> bool:
    return len(word.parts) == 1 and isinstance(word.parts[0], Unknown)
