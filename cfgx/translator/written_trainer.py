"""Tells the train.py that cfgx writes for the Trainer from a user's script, and finds the edits in it."""

from __future__ import annotations

from collections import deque
from functools import lru_cache

from cfgx.base.files import Source
from cfgx.syntax.python_parser import parse_python_or_empty

PROGRAM_TEMPLATE = "trainer/train"
_SIGNS = ("class JobTrainer(Trainer):", "def newest_step(")
_just_written: deque[str] = deque(maxlen=4)


def remember_written(text: str) -> str:
    """`convert` reads its output back, and matching it with the template would take a sixth of its time."""
    _just_written.append(text)
    return text


def is_written_program(source: Source | None) -> bool:
    """Whether it began as that file. It may have been edited since."""
    return source is not None and all(sign in source.text for sign in _SIGNS)


def users_part(script: Source | None) -> Source | None:
    """A user's script whole. Of a written one, the edited definitions on their own lines, or None."""
    if script is None or not is_written_program(script):
        return script
    text = None if script.text in _just_written else _without_own_code(script.text)
    return None if text is None else Source(script.path, text)


@lru_cache(maxsize=8)
def _without_own_code(text: str) -> str | None:
    from cfgx.codegen.template import defined_name
    from cfgx.codegen.written_files import edits_in

    folder, _, name = PROGRAM_TEMPLATE.partition("/")
    edited = edits_in(folder, f"{name}.py", text)
    if not edited:
        return None
    lines = text.split("\n")
    for statement in parse_python_or_empty(text).body:
        if (defined := defined_name(statement)) and defined not in edited and not defined.isupper():
            first = min(each.lineno for each in (statement, *getattr(statement, "decorator_list", ())))
            last = statement.end_lineno or first
            lines[first - 1 : last] = [""] * (last - first + 1)
    return "\n".join(lines)
