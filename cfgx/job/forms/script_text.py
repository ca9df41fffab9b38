"""A shell script put together from the values of a YAML file, with the line that each part came from."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator

from cfgx.base.files import Source
from cfgx.syntax.yaml import Scalar

Line = tuple[str, int]
"""A line of the script, and its number in the YAML file."""
_MOST_GPUS = 64


def script_of(path: str, lines: list[Line]) -> Source:
    pieces = [(piece, number) for text, number in lines for piece in text.split("\n")]
    return Source(path, "".join(f"{text}\n" for text, _ in pieces), tuple(number for _, number in pieces))


def exported(name: str, value: str | None, line: int) -> list[Line]:
    """With None, the variable is set to something that the file does not show."""
    text = f"$(printenv {name})" if value is None else shlex.quote(value)
    return [(f"export {name}={text}", line)] if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else []


def visible_gpus(count: str, line: int) -> list[Line]:
    """Launchers that take every GPU count them in this variable."""
    if not re.fullmatch(r"[1-9]\d?", count) or int(count) > _MOST_GPUS:
        return []
    return exported("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(int(count)))), line)


def changed_by(step: str, code: Scalar) -> list[Line]:
    """A step that is not read stands as an unknown program that is given the configs that it names."""
    names = dict.fromkeys(re.findall(r"(?<![\w./:}-])[\w./][\w./-]{0,300}\.(?:json|ya?ml)\b", code))
    return [(" ".join([step, *names]), code.line)] if names else []


def lines_of(script: Scalar, file_lines: list[str]) -> Iterator[Line]:
    """Where YAML folds several lines into one, a backslash continues each, so that it keeps its number."""
    number = script.line
    for text in script.split("\n"):
        done = ""
        while text.strip():
            while number < script.last_line and not file_lines[number - 1].strip():
                number += 1
            written = file_lines[number - 1].strip()
            if number == script.line and not script.is_block:
                written = file_lines[number - 1][script.column :].strip().lstrip("\"'")
            head = text[: len(text) - len(text.lstrip())] + written
            is_fold = text.startswith(f"{head} ") and text[len(head) :].strip() and number < script.last_line
            done += head
            can_continue = done.count("'") % 2 == 0 and "#" not in done and not head.endswith("\\")
            if not (is_fold and can_continue):
                yield text, number
                number += _lines_within(text, file_lines[number - 1 : script.last_line], written)
                number = min(number, script.last_line)
                break
            yield f"{head} \\", number
            text, number = text[len(head) + 1 :], number + 1
        else:
            yield text, number


def _lines_within(text: str, file_lines: list[str], first: str) -> int:
    """How many of the file's lines went into this one; 0 where it is only a part of the first."""
    if not text.strip().startswith(first):
        return 0
    left, count = text.strip()[len(first) :].strip(), 1
    while left and count < len(file_lines) and left.startswith(piece := file_lines[count].strip()):
        left, count = left[len(piece) :].strip(), count + 1
    return count
