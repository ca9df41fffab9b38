"""The commands that change the shell itself. Each takes its own name as its first field."""

from __future__ import annotations

import re
from collections.abc import Callable
from itertools import pairwise
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.conditions import from_fields
from cfgx.syntax.shell.control import Jump, negated
from cfgx.syntax.shell.declarations import declare, unset
from cfgx.syntax.shell.folders import cd, popd, pushd, pwd
from cfgx.syntax.shell.lines import mapfile, read
from cfgx.syntax.shell.options import set_, shopt
from cfgx.syntax.shell.printing import echo, printf
from cfgx.syntax.shell.programs import source, start_program
from cfgx.syntax.shell.scanner import DECLARATIONS
from cfgx.syntax.shell.text import HOLE, Text, flat, joined, known, under
from cfgx.syntax.shell.traps import alias, kill, trap
from cfgx.syntax.shell.variables import presuming

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_SETS_UP = lazy_pattern(
    r"output of `(?:conda|(?:micro)?mamba|spack|pyenv|pixi|modulecmd|lmod|ssh-agent|brew)`"
)
"""`eval "$(conda shell.bash hook)"` sets up programs, and none of the job's settings."""


def _count(shell: Shell, fields: list[Text], default: int) -> Number:
    string = known(fields[1]) if len(fields) > 1 else str(default)
    if isinstance(string, Unknown):
        return string
    return int(string) if re.fullmatch(r"-?[0-9]{1,9}", string) else 1


def shift(shell: Shell, fields: list[Text]) -> Number:
    state, count = shell.state, _count(shell, fields, 1)
    if isinstance(count, int) and (doubt := shell.count_doubt(state.arguments[:count])) is not None:
        count = doubt
    if isinstance(count, Unknown):
        state.arguments = (under(shell.derived(count), count),) * len(state.arguments)
        return 0
    if count < 0 or (count > len(state.arguments) and state.next_argument is None):
        return 1
    if state.next_argument is not None:
        state.next_argument += max(count - len(state.arguments), 0)
    state.arguments = state.arguments[count:]
    return 0


def jump(shell: Shell, fields: list[Text]) -> Number:
    kind = flat(fields[0])
    if kind in ("exit", "return"):
        status = _count(shell, fields, 0) if len(fields) > 1 else shell.status
        if kind == "exit" and shell.required is not None and status != 0 and shell.is_certain():
            if shell.loops:
                raise Jump("break")
            return 0
        status = status % 256 if len(fields) > 1 and isinstance(status, int) else status
        raise Jump(kind, status, is_fatal=shell.failure_is_fatal and len(fields) > 1)
    levels = _count(shell, fields, 1)
    if shell.loops:
        raise Jump(kind, 0, min(max(levels, 1), shell.loops) if isinstance(levels, int) else 1)
    return 0


def eval_(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) == 1:
        return 0
    code = joined(fields[1:], shell.say(" ")[0])
    holes = (piece.hole for piece in code if piece.hole is not None)
    if flat(code).strip() == HOLE and any(_SETS_UP.search(hole.reason) for hole in holes):
        return 0
    with shell.budget:
        return shell.run(shell.parse(code))


def exec_(shell: Shell, fields: list[Text]) -> Number:
    while len(fields) > 1 and (option := flat(fields[1])) in ("-a", "-l", "--"):
        fields = fields[2 if option == "-a" else 1 :]
    if len(fields) > 1:
        raise Jump("exit", start_program(shell, fields[1:]))
    return 0


def command(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) == 1 or flat(fields[1]).startswith("-"):
        return start_program(shell, fields)
    with shell.budget:
        return BUILTINS.get(flat(fields[1]), start_program)(shell, fields[1:])


def test(shell: Shell, fields: list[Text]) -> Number:
    if flat(fields[0]) == "[" and flat(fields[-1]) != "]":
        return 2
    return shell.check(from_fields(fields[1:-1] if flat(fields[0]) == "[" else fields[1:]), extended=False)


def let(shell: Shell, fields: list[Text]) -> Number:
    values = [shell.calculate(field) for field in fields[1:]]
    return negated(values[-1]) if values else 1


def getopts(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) < 3:
        return 2
    arguments = fields[3:] or list(shell.state.arguments)
    index = shell.calculate(shell.scalar("OPTIND"))
    argument: str | Unknown = index if isinstance(index, Unknown) else ""
    if isinstance(index, int) and 0 < index <= len(arguments):
        argument = known(arguments[index - 1])
    if isinstance(argument, Unknown):
        for name in (flat(fields[2]), "OPTARG", "OPTIND"):
            shell.store(name, shell.derived(argument, name))
        return argument
    assert isinstance(index, int)
    if argument == "--":
        shell.store("OPTIND", shell.say(str(index + 1)))
    if argument in ("-", "--") or not argument.startswith("-"):
        return 1
    # The place within a cluster such as `-abc` is kept under a name that no script can spell.
    at = int(flat(shell.state.variables.pop("getopts place", ()) or shell.say("1")).strip(HOLE) or 1)  # type: ignore[arg-type]
    letter, rest, letters = argument[at : at + 1], argument[at + 1 :], flat(fields[1])
    shell.state.variables["OPTARG"] = ()
    if letter + ":" in letters and (rest or index < len(arguments)):
        shell.store("OPTARG", shell.say(rest) if rest else arguments[index])
        index += not rest
    elif rest:
        shell.store("getopts place", shell.say(str(at + 1)))
        index -= 1
    shell.store(flat(fields[2]), shell.say(letter if letter in letters else "?"))
    shell.store("OPTIND", shell.say(str(index + 1)))
    return 0


def reports(shell: Shell, fields: list[Text]) -> Number:
    """A builtin that changes nothing that is read here, though it may print."""
    shell.emit(shell.unknowable(f"it is the output of `{flat(fields[0])}`", flat(fields[0])))
    return 0


def wait(shell: Shell, fields: list[Text]) -> Number:
    for option, name in pairwise(fields):
        if flat(option) in ("-p", "-np"):
            shell.store_named(name, shell.unknowable("it is a process id", "wait"))
    if len(fields) == 1:
        return 0
    return presuming(0, Unknown("it depends on whether a background program succeeds", shell.position))


def enable(shell: Shell, fields: list[Text]) -> Number:
    shell.lose_track("`enable` changes bash's builtins, which cfgx does not follow")
    return 0


BUILTINS: dict[str, Callable[[Shell, list[Text]], Number]] = {
    **dict.fromkeys(DECLARATIONS, declare),
    **dict.fromkeys(("exit", "return", "break", "continue"), jump),
    **dict.fromkeys((":", "true"), lambda *_: 0),
    **dict.fromkeys(("ulimit", "umask", "dirs", "jobs", "times", "caller"), reports),
    **dict.fromkeys(("mapfile", "readarray"), mapfile),
    **dict.fromkeys(("source", "."), source),
    **dict.fromkeys(("test", "["), test),
    **dict.fromkeys(("command", "builtin"), command),
    "false": lambda *_: 1,
    "alias": alias,
    "cd": cd,
    "echo": echo,
    "enable": enable,
    "kill": kill,
    "popd": popd,
    "pushd": pushd,
    "read": read,
    "shopt": shopt,
    "trap": trap,
    "wait": wait,
    "eval": eval_,
    "exec": exec_,
    "getopts": getopts,
    "let": let,
    "printf": printf,
    "pwd": pwd,
    "set": set_,
    "shift": shift,
    "unset": unset,
}
