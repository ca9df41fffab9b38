"""The files whose words an HfArgumentParser reads as if they stood on the launch line."""

from __future__ import annotations

import ast
import os
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.results import Word
from cfgx.translator.huggingface.launches import file_named
from cfgx.translator.huggingface.program import TrainerProgram

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

_OPTIONS = ("args_filename", "args_file_flag", "look_for_args_file", "fromfile_prefix_chars")


def with_argument_files(
    job: Job, launch: Launch, program: TrainerProgram
) -> tuple[list[Word], Unknown | None]:
    """The words that the parser reads, and why there may be more. The files' come first, and so lose."""
    options = _options(program)
    if unknown := [value for value in options.values() if isinstance(value, Unknown)]:
        return launch.arguments, unknown[0]
    names: list[Word] = []
    is_parsed = not launch.is_module and (
        program.source is None or "parse_args_into_dataclasses" in program.text
    )
    if options.get("args_filename"):
        names.append(Word((str(options["args_filename"]),), launch.position))
    elif is_parsed and options.get("look_for_args_file", True) and isinstance(launch.script.value, str):
        own = Word((os.path.splitext(launch.script.value)[0] + ".args",), launch.position)
        written = launch.written_file(own)
        is_written = written is not None and written.unknown is None
        names += [own] if is_written or job.shell.locate(own, launch.folder) else []
    # Without the script, a word such as `@base.args` can hardly be anything else.
    prefixes = tuple(str(options.get("fromfile_prefix_chars") or "") if program.source else "@")
    flag, words, missing = options.get("args_file_flag"), list[Word](), None
    given = iter(launch.arguments)
    for word in given:
        if word.shown == flag:
            names.append(next(given, word))
        elif flag and word.prefix.startswith(f"{flag}="):
            names.append(word.after(len(flag) + 1))
        elif prefixes and word.prefix.startswith(prefixes):
            lines = _words(job, launch, word.after(1), by_line=True)
            if isinstance(lines, Unknown):
                words, missing = [], lines  # it may replace any flag before it
            else:
                words += lines
        else:
            words.append(word)
    for name in reversed(names):
        found = _words(job, launch, name, by_line=False)
        if isinstance(found, Unknown) or missing is not None:
            return words, found if isinstance(found, Unknown) else missing
        words[:0] = found
    return words, missing


def _options(program: TrainerProgram) -> dict[str, Any]:
    if not any(name in program.text for name in _OPTIONS):
        return {}
    return {
        node.arg: node.value.value
        if isinstance(node.value, ast.Constant)
        else Unknown(f"cannot determine the script's {node.arg}", program.code.position(node.value))
        for node in program.code.nodes
        if isinstance(node, ast.keyword) and node.arg in _OPTIONS
    }


def _words(job: Job, launch: Launch, name: Word, *, by_line: bool) -> list[Word] | Unknown:
    source: Source | None = file_named(job, launch, name)
    written = launch.written_file(name)
    if source is None or (written is not None and (written.holes or written.condition is not None)):
        return Unknown(f"cannot determine what the file of arguments {name.shown} holds", name.position)
    return [
        Word((text,), Position(source.path, number))
        for number, line in enumerate(source.text.split("\n"), 1)
        for text in filter(None, [line] if by_line else line.split())
    ]
