"""`sed` scripts of `s///` and `d` commands, as used to fill in templates and to change a config."""

import re
from typing import NamedTuple

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell import patterns
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.text import HOLE, Masks, Text, TextPiece, flat, known, split_lines

_ADDRESS = lazy_pattern(r"/((?:[^\\/]|\\.)++)/ *")
_FLAGS = lazy_pattern(r"([gIi]*)[ \t]*(?:[;\n][;\s]*|\Z)")


class _Substitution(NamedTuple):
    """One `s/pattern/replacement/` command."""

    pattern: re.Pattern[str]
    replacement: list[str | int]
    everywhere: bool
    address: re.Pattern[str] | None = None
    deletes: bool = False

    def expand(self, match: re.Match[str]) -> str:
        return "".join(item if isinstance(item, str) else match[item] or "" for item in self.replacement)


def sed(shell: Expander, arguments: list[Text]) -> Text | None:
    scripts: list[Text] = []
    names: list[Text] = []
    extended = in_place = False
    remaining = iter(arguments)
    for argument in remaining:
        option = flat(argument)
        if re.fullmatch("-[Er]?e|--expression", option):
            scripts.append(next(remaining, ()))
            extended |= len(option) == 3
        elif option in ("-E", "-r", "--regexp-extended", "-ri", "-Ei") or option.startswith(
            ("-i", "--in-place")
        ):
            extended |= option[1] in "Er" or option.startswith("--r")
            in_place |= "i" in option
        elif option.startswith("-"):
            return None
        else:
            names.append(argument)
    if not scripts:
        scripts, names = names[:1], names[1:]
    output: Text = ()
    for name in names or [()]:
        content = shell.read_file(name) if name else shell.state.input
        edited = None if content is None else _edit(shell, scripts, content, extended)
        if edited is None:
            return None
        if in_place:
            shell.write_file(name, edited)
        else:
            output += edited
    return output


def _edit(shell: Expander, scripts: list[Text], content: Text, extended: bool) -> Text | None:
    masks = Masks()
    shell.budget.spend(flat(content).count("\n") // 5)
    originals = split_lines(content)
    lines = unedited = [masks.hide(line) for line in originals]
    for script in scripts:
        string = masks.hide(script).strip()
        if not string:
            return None
        while string:
            longest = max(map(len, lines), default=0)
            parsed = _parse(shell, string, extended, longest, masks)
            if parsed is None:
                return None
            command, string = parsed
            shell.budget.spend(5 + len(lines) // 10 + longest // 50)
            lines = [_apply(shell, command, line) for line in lines]
            shell.budget.check_size(sum(map(len, lines)))
    if isinstance(unknown := known(content), Unknown) and flat(content).strip() == HOLE:
        return shell.derived(unknown)
    pieces: list[TextPiece] = []
    for line, before, original in zip(lines, unedited, originals, strict=True):
        pieces.extend(original if line == before else masks.restore(line, original[0]))
    return tuple(pieces)


def _apply(shell: Expander, command: _Substitution, line: str) -> str:
    def expand(match: re.Match[str]) -> str:
        replaced = command.expand(match)
        shell.budget.spend(1 + len(replaced) // 100 + len(command.replacement) // 10)
        return replaced

    body = line.removesuffix("\n")
    if not line or (command.address and not command.address.search(body)):
        return line
    if command.deletes:
        return ""
    return command.pattern.sub(expand, body, count=not command.everywhere) + line[len(body) :]


def _parse(
    shell: Expander, script: str, extended: bool, longest: int, masks: Masks
) -> tuple[_Substitution, str] | None:
    address = None
    if match := _ADDRESS.match(script):
        address, script = patterns.regex(match[1], extended, longest, shell.budget), script[match.end() :]
        if address is None or masks.holes:
            return None
        if script[:1] == "d" and (end := _FLAGS.match(script, 1)):
            return _Substitution(address, [], False, address, True), script[end.end() :]
    if len(script) < 4 or script[0] != "s" or script[1] in "\\\n":
        return None
    mark = re.escape(script[1])
    match = re.match(rf"s{mark}((?:[^\\{mark}]|\\.)++){mark}((?:[^\\{mark}]|\\.)*+){mark}", script, re.S)
    flags = match and _FLAGS.match(script, match.end())
    if not match or not flags or any(mask in match[1] for mask in masks.holes):
        return None
    expression = match[1]
    if not extended:  # Elsewhere than at the end, `$` stands for itself: templates hold `$NAME`.
        expression = re.sub(r"(?<!\\)\$(?!\Z|\\\))", r"\\$", expression)
    pattern = patterns.regex(
        expression, extended, longest, shell.budget, re.I if "i" in flags[1].lower() else 0
    )
    replacement: list[str | int] = []
    for token in re.findall(r"\\.|&|[^\\&]+", match[2], re.S):
        if token == "&" or re.fullmatch(r"\\[0-9]", token):
            replacement.append(0 if token == "&" else int(token[1]))
        elif token in ("\\U", "\\L", "\\u", "\\l"):
            return None
        else:
            replacement.append({"\\n": "\n", "\\t": "\t"}.get(token, token.removeprefix("\\")))
    if pattern is None or any(isinstance(item, int) and item > pattern.groups for item in replacement):
        return None
    return _Substitution(pattern, replacement, "g" in flags[1], address), script[flags.end() :]
