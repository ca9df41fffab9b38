"""The commands that change the shell itself. Each takes its own name as its first field."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.conditions import from_fields
from cfgx.syntax.shell.control import Jump, negated
from cfgx.syntax.shell.expansion import separators
from cfgx.syntax.shell.nodes import Assignment, Literal
from cfgx.syntax.shell.printing import echo, printf
from cfgx.syntax.shell.programs import source, start_program
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Indexed, Text, flat, joined, known, size, split_lines

if TYPE_CHECKING:
    from cfgx.syntax.shell.interpreter import Shell

_DECLARED = lazy_pattern(r"([A-Za-z_]\w*)(\+?=|\Z)", re.A)


def declare(shell: Shell, fields: Sequence[Text | Assignment]) -> Number:
    command, *items = fields
    keyword = "" if isinstance(command, Assignment) else flat(command)
    options = "".join(flat(i) for i in items if not isinstance(i, Assignment) and flat(i).startswith("-"))
    hides = keyword in ("local", "declare", "typeset") and "g" not in options
    for item in items if "f" not in options.lower() and "p" not in options else ():
        if not isinstance(item, Assignment):
            if not (match := _DECLARED.match(flat(item))):
                continue
            name = match[1]
            if match[2]:
                value = (Literal(Indexed(item).cut(match.end(), size(item)), True),)
                item = Assignment(name, None, match[2] == "+=", value, None, item[0].position)
        else:
            name = item.name
        if "i" in options:
            shell.state.integers |= {name}
        if isinstance(item, Assignment):
            shell.assign(item, hides, "A" in options)
        else:
            if hides:
                shell.hide(name)
            if "a" in options.lower() and not shell.state.variables.get(name):
                shell.state.variables[name] = Array({}, "A" in options)
        if keyword == "export" or "x" in options:
            shell.budget.spend(len(shell.state.exported) // 100)
            shell.state.exported = (
                shell.state.exported - {name} if "n" in options else shell.state.exported | {name}
            )
    return 0


def unset(shell: Shell, fields: list[Text]) -> Number:
    state = shell.state
    for field in fields[1:]:
        name, bracket, subscript = flat(field).rstrip("]").partition("[")
        array = state.variables.get(name)
        if flat(fields[1]) == "-f":
            state.functions = {key: body for key, body in state.functions.items() if key != name}
        elif bracket and isinstance(array, Array):
            key = shell.key(array, shell.say(subscript))
            shell.budget.spend(len(array.items) // 50)
            state.variables[name] = Array(
                {k: v for k, v in array.items.items() if k != key}, array.associative
            )
        elif name.isidentifier():
            state.variables[name] = ()
            state.exported -= {name}
    return 0


def set_(shell: Shell, fields: list[Text]) -> Number:
    index = 1
    while index < len(fields) and (option := flat(fields[index]))[:1] in ("-", "+") and option != "--":
        index += 2 if option.endswith("o") else 1
        if "a" in option or (
            option.endswith("o") and flat(fields[min(index, len(fields)) - 1]) == "allexport"
        ):
            shell.exports_all = option[0] == "-"
    if index < len(fields):
        shell.state.arguments = tuple(fields[index + (flat(fields[index]) == "--") :])
        shell.state.next_argument = shell.state.next_argument if shell.passes_arguments else None
    return 0


def _count(shell: Shell, fields: list[Text], default: int) -> Number:
    string = known(fields[1]) if len(fields) > 1 else str(default)
    if isinstance(string, Unknown):
        return string
    return int(string) if re.fullmatch(r"-?[0-9]{1,9}", string) else 1


def shift(shell: Shell, fields: list[Text]) -> Number:
    state, count = shell.state, _count(shell, fields, 1)
    if isinstance(count, Unknown):
        state.arguments = (shell.derived(count),) * len(state.arguments)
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
        raise Jump(kind, status % 256 if len(fields) > 1 and isinstance(status, int) else status)
    levels = _count(shell, fields, 1)
    if shell.loops:
        raise Jump(kind, 0, min(max(levels, 1), shell.loops) if isinstance(levels, int) else 1)
    return 0


def eval_(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) == 1:
        return 0
    with shell.budget:
        return shell.run(shell.parse(joined(fields[1:], shell.say(" ")[0])))


def exec_(shell: Shell, fields: list[Text]) -> Number:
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


def cd(shell: Shell, fields: list[Text]) -> Number:
    state = shell.state
    target = next((f for f in fields[1:] if flat(f) not in ("-P", "-L", "--")), shell.say("~"))
    if flat(fields[0]) == "popd" or flat(target) == "-":
        target = shell.scalar("OLDPWD") if "OLDPWD" in state.variables else state.folder
    elif not _is_anchored(shell, flat(target)):
        target = (*state.folder, *shell.say("/"), *target)
    state.variables["OLDPWD"] = state.folder
    shell.budget.spend(size(target) // 100)
    state.folder = shell.say(posixpath.normpath(flat(target))) if isinstance(known(target), str) else target
    return 0


def _is_anchored(shell: Shell, path: str) -> bool:
    """`pwd` prints a relative path here, where in bash it would be an absolute one."""
    printed = any(
        path == folder or (path.startswith(folder + "/") and folder != ".")
        for folder in shell.printed_folders
    )
    return printed or path[:1] in ("/", "~", HOLE)


def pwd(shell: Shell, fields: list[Text]) -> Number:
    shell.printed_folders.add(flat(shell.state.folder))
    shell.emit(shell.state.folder + shell.say("\n"))
    return 0


def getopts(shell: Shell, fields: list[Text]) -> Number:
    if len(fields) < 3:
        return 2
    arguments = fields[3:] or list(shell.state.arguments)
    index = shell.calculate(shell.scalar("OPTIND"))
    if isinstance(index, Unknown):
        return index
    argument = known(arguments[index - 1]) if 0 < index <= len(arguments) else ""
    if isinstance(argument, Unknown):
        return argument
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


def read(shell: Shell, fields: list[Text]) -> Number:
    """`read`, and `mapfile`, which reads every line into an array."""
    names: list[str] = []
    as_array, delimiter = False, "\n"
    words = map(flat, fields[1:])
    by_line = flat(fields[0]) != "read"
    for word in words:
        if not word.startswith("-"):
            names.append(word)
        elif word[-1] == "d":
            delimiter = next(words, "")[:1] or "\0"
        elif word[-1] in ("nNptu" if not by_line else "nOsu"):
            next(words, "")
        as_array |= word.startswith("-") and "a" in word
    names = names or ["MAPFILE" if by_line else "REPLY"]
    pending = Indexed(shell.state.input or ())
    shell.budget.spend(len(pending.pieces) // 20)
    if shell.state.input is None or pending.string.strip() == HOLE:
        doubt = known(shell.state.input or ())
        reason = doubt.reason if isinstance(doubt, Unknown) else "it is read from the terminal"
        inputs = tuple(i for i in doubt.inputs if "@" not in i) if isinstance(doubt, Unknown) else ()
        for name in names:
            shell.used.update({name} & shell.given.keys())
            unknown = Unknown(reason, shell.position, inputs)
            shell.store(
                name, shell.say(shell.given[name]) if name in shell.given else shell.derived(unknown, name)
            )
        return shell.settled(Unknown(reason, shell.position, inputs))
    if by_line:
        shell.budget.spend(pending.string.count("\n"))
        lines = [
            Indexed(line).cut(0, len(flat(line).removesuffix("\n"))) for line in split_lines(pending.pieces)
        ]
        shell.state.variables[names[0]] = Array(dict(enumerate(line or shell.say("") for line in lines)))
        return 0
    line, found, _ = pending.string.partition(delimiter)
    shell.state.input = pending.cut(len(line) + 1, len(pending.string)) if found else ()
    values = [pending.cut(*span) for span in _spans(shell, line, None if as_array else len(names))]
    if as_array:
        shell.state.variables[names[0]] = Array(dict(enumerate(value or shell.say("") for value in values)))
    else:
        for index, name in enumerate(names):
            shell.store(name, values[index] if index < len(values) else ())
    return int(not found)


def _spans(shell: Shell, line: str, count: int | None) -> list[tuple[int, int]]:
    white = "".join(c for c in shell.ifs() if c.isspace())
    start, end = len(line) - len(line.lstrip(white)), len(line.rstrip(white))
    spans: list[tuple[int, int]] = []
    for match in separators(shell.ifs()).finditer(line, start, end):
        if len(spans) + 1 == count:
            break
        shell.budget.spend()
        spans.append((start, match.start()))
        start = match.end()
    if start < end:
        spans.append((start, end))
    return spans


BUILTINS: dict[str, Callable[[Shell, list[Text]], Number]] = {
    **dict.fromkeys(("export", "local", "declare", "typeset", "readonly"), declare),
    **dict.fromkeys(("exit", "return", "break", "continue"), jump),
    **dict.fromkeys((":", "true", "wait", "trap", "shopt", "ulimit", "umask", "alias"), lambda *_: 0),
    **dict.fromkeys(("cd", "pushd", "popd"), cd),
    **dict.fromkeys(("read", "mapfile", "readarray"), read),
    **dict.fromkeys(("source", "."), source),
    **dict.fromkeys(("test", "["), test),
    **dict.fromkeys(("command", "builtin"), command),
    "false": lambda *_: 1,
    "echo": echo,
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
