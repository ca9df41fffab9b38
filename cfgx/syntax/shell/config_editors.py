"""`jq` and `yq` filters that read one key or set keys to constants. Each gives None for any other use."""

from __future__ import annotations

import json
import re
from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.text import Text, flat, known, split_lines

_PATH = r"((?:\.[A-Za-z_]\w*){1,20})"
_Edit = tuple[list[str], Any]


def jq(shell: Expander, arguments: list[Text]) -> Text | None:
    if first_unknown(map(known, arguments)) is not None:
        return None
    operands: list[Text] = []
    values: dict[str, str] = {}
    is_raw, remaining = False, iter(arguments)
    for argument in remaining:
        option = flat(argument)
        if option in ("--arg", "--argjson"):
            name, value = flat(next(remaining, ())), flat(next(remaining, ()))
            values[f"${name}"] = json.dumps(value) if option == "--arg" else value
        elif option == "-r":
            is_raw = True
        else:
            operands.append(argument)
    if len(operands) not in (1, 2):
        return None
    content = shell.read_file(operands[1]) if operands[1:] else shell.state.input
    return _filtered(shell, content, flat(operands[0]), values, is_raw)


def yq(shell: Expander, arguments: list[Text]) -> Text | None:
    """Only `yq -i FILTER FILE`. In YAML, only a top-level key that has a line of its own is set."""
    operands = [each for each in arguments if flat(each) not in ("-i", "--inplace", "e", "eval", "-y", "-Y")]
    if len(operands) != 2 or not {"-i", "--inplace"} & set(map(flat, arguments)):
        return None
    program, content = known(operands[0]), shell.read_file(operands[1])
    if isinstance(program, Unknown) or content is None or not (edits := _edits(program, {})):
        return None
    if flat(operands[1]).endswith(".json"):
        edited = _filtered(shell, content, program, {}, False)
    else:
        edited = _set_in_yaml(shell, content, edits)
    if edited is None:
        return None
    shell.write_file(operands[1], edited)
    return ()


def _edits(program: str, values: dict[str, str]) -> list[_Edit] | None:
    edits = []
    for step in program.split("|"):
        if not (match := re.fullmatch(rf"{_PATH} *=(.+)", step.strip())):
            return None
        try:
            edits.append((match[1].split(".")[1:], json.loads(values.get(match[2].strip(), match[2]))))
        except (ValueError, RecursionError):
            return None
    return edits


def _filtered(
    shell: Expander, content: Text | None, program: str, values: dict[str, str], is_raw: bool
) -> Text | None:
    if content is None or not isinstance(string := known(content), str):
        return None
    shell.budget.spend(len(string) // 100)
    edits = _edits(program, values)
    try:
        document = json.loads(string)
        if re.fullmatch(_PATH, program):
            for key in program.split(".")[1:]:
                document = document[key]
            # Releases of jq spell fractions differently.
            if isinstance(document, str | int):
                return shell.say(
                    f"{document if is_raw and isinstance(document, str) else json.dumps(document)}\n"
                )
        for path, value in edits or ():
            table = document
            for key in path[:-1]:
                table = table.setdefault(key, {})
            table[path[-1]] = value
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None
    return shell.say(json.dumps(document, indent=2) + "\n") if edits else None


def _set_in_yaml(shell: Expander, content: Text, edits: list[_Edit]) -> Text | None:
    lines = split_lines(content)
    shell.budget.spend(len(lines) * len(edits) // 10)
    for path, value in edits:
        found = [i for i, line in enumerate(lines) if re.match(rf"{path[0]}: +[\w.\"'/-]", flat(line))]
        # Releases of yq spell fractions differently, and YAML 1.1 reads some of those as strings.
        if len(path) > 1 or len(found) != 1 or not isinstance(value, str | int):
            return None
        if any(flat(line)[:1] in " \t" for line in lines[found[0] + 1 :][:1]):
            return None
        lines[found[0]] = shell.say(f"{path[0]}: {json.dumps(value)}\n")
    return tuple(piece for line in lines for piece in line)
