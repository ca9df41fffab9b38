"""The two ways in: a script, or bare flags."""

from __future__ import annotations

from collections.abc import Mapping

from cfgx.base.files import Files, Source
from cfgx.syntax.shell.results import ShellRun, Word


def evaluate(source: Source, files: Files, given: Mapping[str, str]) -> ShellRun:
    """Follow a script. `given` sets variables, over the script's own assignments; digits are positionals."""
    raise NotImplementedError


def bare_words(source: Source, files: Files, given: Mapping[str, str]) -> list[Word]:
    """The words of a text of flags that has no command."""
    raise NotImplementedError
