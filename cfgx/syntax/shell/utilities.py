"""What common utilities would print. Each gives None for a use that is not evaluated."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Callable

from cfgx.base.values import first_unknown
from cfgx.syntax.shell import calculators
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.sed import sed
from cfgx.syntax.shell.text import HOLE, Indexed, Text, TextPiece, flat, known
from cfgx.syntax.shell.words import unescape

Utility = Callable[[Expander, list[Text]], Text | None]


def _operands(arguments: list[Text]) -> list[Text]:
    return [argument for argument in arguments if not flat(argument).startswith("-")]


def cat(shell: Expander, arguments: list[Text]) -> Text | None:
    output: Text = ()
    for name in arguments or [shell.say("-")]:
        content = shell.state.input if flat(name) == "-" else shell.read_file(name)
        if content is None:
            return None
        output += content
    return output


def tee(shell: Expander, arguments: list[Text]) -> Text | None:
    content = shell.state.input
    for name in _operands(arguments) if content is not None else ():
        shell.write_file(name, content or (), any(flat(a) in ("-a", "--append") for a in arguments))
    return content


def copy(shell: Expander, arguments: list[Text]) -> Text | None:
    names = _operands(arguments)
    if len(names) == 2 and re.search(
        r"\.(json\w*|ya?ml|sh|template|tmpl|in|\ue000)$|\ue000$", flat(names[0])
    ):
        content = shell.read_file(names[0])
        if content is not None:
            into = (
                shell.say("/" + posixpath.basename(flat(names[0])))
                if flat(names[1]).endswith(("/", "."))
                else ()
            )
            shell.write_file(names[1] + into, content)
    return ()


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
    if HOLE in name + suffix or name in (".", ".."):
        return None
    return shell.say((name.removesuffix(suffix) or name) + "\n")


def realpath(shell: Expander, arguments: list[Text]) -> Text | None:
    """Links are not followed, and a relative path stays relative."""
    names = _operands(arguments)
    if len(names) != 1:
        return None
    path = known(names[0])
    return (shell.say(posixpath.normpath(path)) if isinstance(path, str) else names[0]) + shell.say("\n")


def seq(shell: Expander, arguments: list[Text]) -> Text | None:
    match = re.fullmatch(
        r"(-w )?(?:-s ?(\D) )?((?:-?\d{1,18} ){1,3})", "".join(flat(a) + " " for a in arguments)
    )
    if not match:
        return None
    *bounds, last = map(int, match[3].split())
    first, step = [*bounds, 1, 1][:2]
    numbers = range(first, last + (1 if step > 0 else -1), step or 1)
    shell.budget.check_count(len(numbers))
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
    "cp": copy,
    "cut": _when_known(cut, reads_input=True),
    "dirname": dirname,
    "envsubst": envsubst,
    "expr": _when_known(calculators.expr),
    "mv": copy,
    "python": calculators.python,
    "python3": calculators.python,
    "readlink": realpath,
    "realpath": realpath,
    "sed": sed,
    "seq": _when_known(seq),
    "tee": tee,
    "tr": _when_known(tr, reads_input=True),
    "wc": _when_known(wc, reads_input=True),
}
