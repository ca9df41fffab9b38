"""Reads Python without running it, and without knowing any framework."""

from __future__ import annotations

import ast
from collections.abc import Mapping, Sequence
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.findings import Finding
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.values import Call, Function, Namespace, Store


class PythonRun:
    """What a module does when it runs as `__main__`."""

    tree: ast.Module
    names: Table  # the module's globals
    calls: list[Call]  # every call that was not stepped into, in execution order
    stores: list[Store]
    findings: list[Finding]
    used: set[str]  # the names in `given` that were consulted
    results: dict[str, Any]  # what each of `entries` returned
    arguments: list[Namespace]  # each result of parse_args
    unrecognised: list[str | Unknown]  # words of argv that no parser declares
    paths: list[str]  # the other files that were read

    def call(self, function: Function, *args: Any, **kwargs: Any) -> Any:
        """Step into a function; a required argument that is left out is a `Parameter`."""
        raise NotImplementedError

    def reach(self, *names: str) -> None:
        """Call the never-called functions and methods of the entry file that mention one of `names`."""
        raise NotImplementedError

    def find(self, *names: str) -> list[Call]:
        """The calls whose qualified name or method is, or ends with, one of the dotted `names`."""
        raise NotImplementedError


def evaluate(
    source: Source,
    files: Files,
    *,
    argv: Sequence[str | Unknown] | None = None,
    given: Mapping[str, str] = {},
    environment: Mapping[str, str | Unknown] = {},
    entries: Sequence[str] = (),
    known: Mapping[str, Any] = {},
) -> PythonRun:
    """Read a module as if it ran as `__main__`. `argv` leaves out the script's own name."""
    raise NotImplementedError
