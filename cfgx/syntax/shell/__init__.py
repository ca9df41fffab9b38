"""Reads bash without running it."""

from cfgx.syntax.shell.reading import bare_words, evaluate
from cfgx.syntax.shell.results import Command, Directive, ShellRun, Word, WrittenFile, find_written

__all__ = [
    "Command",
    "Directive",
    "ShellRun",
    "Word",
    "WrittenFile",
    "bare_words",
    "evaluate",
    "find_written",
]
