"""What common utilities would print. Each gives None for a use that is not evaluated."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable
from functools import partial

from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell import calculators, copying, patterns
from cfgx.syntax.shell.config_editors import jq, yq
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.limits import MAX_WORDS
from cfgx.syntax.shell.results import is_rooted
from cfgx.syntax.shell.sed import sed
from cfgx.syntax.shell.text import HOLE, Indexed, Text, TextPiece, flat, joined, known, size, split_lines
from cfgx.syntax.shell.words import unescape

Utility = Callable[[Expander, list[Text]], Text | None]
_QUOTED = r"""'[^'\n]*'|"[^"\n]*["]"""


class Failed(tuple[TextPiece, ...]):
    """What a utility prints before it exits with 1."""


def _operands(arguments: list[Text]) -> list[Text]:
    return [argument for argument in arguments if not flat(argument).startswith("-")]


def cat(shell: Expander, arguments: list[Text]) -> Text | None:
    output: Text = ()
    for name in arguments or [shell.say("-")]:
        content = shell.read_file(shell.say("/dev/stdin") if flat(name) == "-" else name)
        if content is None:
            return None
        output += content
    return output


def tee(shell: Expander, arguments: list[Text]) -> Text | None:
    content = shell.state.input
    for name in _operands(arguments) if content is not None else ():
        shell.write_file(name, content or (), any(flat(a) in ("-a", "--append") for a in arguments))
    return content


def grep(shell: Expander, arguments: list[Text]) -> Text | None:
    options = "".join(flat(argument)[1:] for argument in arguments if flat(argument).startswith("-"))
    operands = _operands(arguments)
    if len(operands) not in (1, 2) or not set(options) <= set("vEFqciesh"):
        return None
    content = shell.read_file(operands[1]) if operands[1:] else shell.state.input
    expression = known(operands[0])
    if content is None or isinstance(expression, Unknown) or isinstance(known(content), Unknown):
        return None
    lines = split_lines(content)
    shell.budget.spend(len(lines) // 5)
    pattern = patterns.regex(
        re.escape(expression) if "F" in options else expression,
        "E" in options or "F" in options,
        max(map(size, lines), default=0),
        shell.budget,
        re.I * ("i" in options),
    )
    if pattern is None:
        return None
    kept = [line for line in lines if bool(pattern.search(flat(line).rstrip("\n"))) != ("v" in options)]
    output = tuple(piece for line in kept for piece in (*line, *shell.say("\n" * (flat(line)[-1] != "\n"))))
    output = () if "q" in options else shell.say(f"{len(kept)}\n") if "c" in options else output
    return output if kept else Failed(output)


def xargs(shell: Expander, arguments: list[Text]) -> Text | None:
    """Without a command, it prints its input's words on one line."""
    if shell.state.input is None or [flat(each) for each in arguments] not in ([], ["echo"]):
        return None
    if isinstance(unknown := known(shell.state.input), Unknown):
        return shell.derived(unknown)
    if "\\" in unknown:
        return None
    content = Indexed(shell.state.input)
    words = [
        (content.at(match.start()).saying(re.sub(_QUOTED, lambda m: m[0][1:-1], match[0])),)
        for match in re.finditer(rf"(?:{_QUOTED}|\S)+", content.string)
    ]
    return joined(words, shell.say(" ")[0]) + shell.say("\n")


def _some_lines(from_start: bool, shell: Expander, arguments: list[Text]) -> Text | None:
    match = re.fullmatch(r"-n?([1-9]\d{0,5})", "".join(map(flat, arguments)))
    if not match or shell.state.input is None:
        return None
    lines = split_lines(shell.state.input)
    return tuple(
        p for line in (lines[: int(match[1])] if from_start else lines[-int(match[1]) :]) for p in line
    )


def envsubst(shell: Expander, arguments: list[Text]) -> Text | None:
    if shell.state.input is None:
        return None
    content, start = Indexed(shell.state.input), 0
    only = set(re.findall(r"\w+", flat(arguments[0]))) if arguments else None
    pieces: list[TextPiece] = []
    for match in re.finditer(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", content.string):
        name = match[1] or match[2]
        if only is None or name in only:
            value = shell.scalar(name) if name in shell.state.exported else shell.unset(name, shell.position)
            shell.budget.spend(1 + len(value))
            origin = content.at(match.start()).position
            pieces += (*content.cut(start, match.start()), *(p._replace(position=origin) for p in value))
            start = match.end()
    return (*pieces, *content.cut(start, len(content.string)))


def dirname(shell: Expander, arguments: list[Text]) -> Text | None:
    path = Indexed((_operands(arguments) or [()])[0])
    head, slash, tail = path.string.rstrip("/").rpartition("/")
    if HOLE in tail:
        return None
    if path.string in shell.printed_folders and tail in (".", ".."):
        return shell.say(posixpath.normpath(path.string + "/..") + "\n")
    return (path.cut(0, len(head.rstrip("/"))) if head else shell.say(slash or ".")) + shell.say("\n")


def basename(shell: Expander, arguments: list[Text]) -> Text | None:
    path, suffix, *_ = [*map(flat, _operands(arguments)), "", ""]
    name = posixpath.basename(path.rstrip("/"))
    if HOLE in name + suffix or name in (".", "..") or len(_operands(arguments)) < len(arguments):
        return None
    return shell.say((name.removesuffix(suffix) or name) + "\n")


def realpath(shell: Expander, arguments: list[Text]) -> Text | None:
    """Links are not followed, and a relative path stays relative."""
    names = _operands(arguments)
    if len(names) != 1:
        return None
    path = known(names[0])
    if isinstance(path, str) and (is_rooted(names[0][0].position) or shell.folder == "."):
        return shell.rooted(posixpath.normpath(path)) + shell.say("\n")
    return (shell.say(posixpath.normpath(path)) if isinstance(path, str) else names[0]) + shell.say("\n")


def readlink(shell: Expander, arguments: list[Text]) -> Text | None:
    resolves = any(re.fullmatch("-[fem]|--canonicalize", flat(argument)) for argument in arguments)
    return realpath(shell, arguments) if resolves else None


def expr(shell: Expander, arguments: list[Text]) -> Text | None:
    printed = calculators.expr(shell, arguments)
    return Failed(printed) if printed and flat(printed) == "0\n" else printed


def seq(shell: Expander, arguments: list[Text]) -> Text | None:
    match = re.fullmatch(
        r"(-w )?(?:-s ?(\D) )?((?:-?\d{1,18} ){1,3})", "".join(flat(a) + " " for a in arguments)
    )
    if not match:
        return None
    *bounds, last = map(int, match[3].split())
    first, step = [*bounds, 1, 1][:2]
    numbers = range(first, last + (1 if step > 0 else -1), step or 1)
    if len(numbers) > MAX_WORDS:  # Scripts list every port like this, to pick a free one.
        return None
    shell.budget.spend(len(numbers) // 20)
    width = max(len(str(first)), len(str(last))) if match[1] else 1
    return shell.say((match[2] or "\n").join(f"{number:0{width}d}" for number in numbers) + "\n")


def tr(shell: Expander, arguments: list[Text]) -> Text | None:
    def members(argument: Text) -> str:
        string = unescape(flat(argument)[:200]).replace("[:lower:]", "a-z").replace("[:upper:]", "A-Z")
        string = string.replace("[:space:]", " \t\n")
        return re.sub(
            r"([!-~])-([!-~])", lambda m: "".join(map(chr, range(ord(m[1]), ord(m[2]) + 1))), string
        )

    if len(arguments) != 2 or shell.state.input is None or any("[:" in members(a) for a in arguments):
        return None
    old, new = map(members, arguments)
    if flat(arguments[0]) == "-d":
        return shell.say(flat(shell.state.input).translate(dict.fromkeys(map(ord, new))))
    if re.fullmatch("-[a-zA-Z]+", flat(arguments[0])) or not new:
        return None
    return shell.say(
        flat(shell.state.input).translate(str.maketrans(old, new.ljust(len(old), new[-1])[: len(old)]))
    )


def cut(shell: Expander, arguments: list[Text]) -> Text | None:
    match = re.fullmatch(r"-d(.)-f([1-9]\d?)", "".join(map(flat, arguments)))
    if not match or shell.state.input is None:
        return None
    rows = [line.split(match[1]) for line in flat(shell.state.input).splitlines()]
    return shell.say(
        "".join("".join(row[int(match[2]) - 1 :][:1] if row[1:] else row) + "\n" for row in rows)
    )


def wc(shell: Expander, arguments: list[Text]) -> Text | None:
    option = "".join(map(flat, arguments))
    if shell.state.input is None or option not in ("-l", "-w"):
        return None
    string = flat(shell.state.input)
    count = string.count("\n") if option == "-l" else len(string.split())
    return shell.say(f"{count}\n")


def _when_known(utility: Utility, reads_input: bool = False) -> Utility:
    """A utility that cannot work around unknown text: its output is unknown for the same reason."""

    def run(shell: Expander, arguments: list[Text]) -> Text | None:
        texts = [*arguments, shell.state.input or ()] if reads_input else arguments
        shell.budget.spend(sum(len(flat(text)) for text in texts) // 100)
        unknown = first_unknown(map(known, texts))
        if unknown is None:
            return utility(shell, arguments)
        return shell.derived(unknown)

    return run


UTILITIES: dict[str, Utility] = {
    "awk": _when_known(calculators.awk, reads_input=True),
    "basename": basename,
    "bc": _when_known(calculators.bc, reads_input=True),
    "cat": cat,
    "cp": copying.copy,
    "grep": grep,
    "head": _when_known(partial(_some_lines, True), reads_input=True),
    "jq": jq,
    "ln": copying.link,
    "tail": _when_known(partial(_some_lines, False), reads_input=True),
    "xargs": xargs,
    "yq": yq,
    "cut": _when_known(cut, reads_input=True),
    "dirname": dirname,
    "envsubst": envsubst,
    "expr": _when_known(expr),
    "mv": copying.move,
    "python": calculators.python,
    "python3": calculators.python,
    "readlink": readlink,
    "realpath": realpath,
    "sed": sed,
    "seq": _when_known(seq),
    "tee": tee,
    "tr": _when_known(tr, reads_input=True),
    "wc": _when_known(wc, reads_input=True),
}
