"""Tells code on a branch that is off by default from a job's main path."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator
from typing import NamedTuple, cast

from cfgx.codemods.engine.launches import Start, starts_of
from cfgx.codemods.engine.nodes import Function, ancestors, block_of, guards, module_of, scope_of
from cfgx.codemods.engine.options import Options
from cfgx.codemods.engine.project import Project

_NAMING = (".py", ".sh", ".toml", ".cfg", ".yaml", ".yml")
_LEAVING = (ast.Return, ast.Raise, ast.Continue, ast.Break)


class Branch(NamedTuple):
    """Code that a run reaches only if it asks."""

    option: str
    """What turns it on, such as `--moe`. Empty for a function that nothing calls."""
    chosen_by: list[Start]
    """The launch lines that may turn it on. At least one other does not, if there are any."""


def off_by_default(project: Project, node: ast.AST, job: ast.AST | None = None) -> Branch | None:
    """None on the main path, and where that cannot be told.

    `job` is code that the job always runs. What leads to it, as `--deepspeed` may, counts as chosen.
    """
    scripts = project.above(module_of(job or node).path)
    key = off_by_default, job or module_of(node)
    if key not in project.memo:
        options = Options(project, project.below(*scripts))
        chosen = {name for test in _tests_before(project, job, set()) for name in options.read_by(test)}
        is_called = job is not None and _Walk(project, options, chosen, None, True).closed_by(job) is None
        launches = (None, *starts_of(project, scripts))
        project.memo[key] = [_Walk(project, options, chosen, start, is_called) for start in launches]
    usual, *launched = cast("list[_Walk]", project.memo[key])
    option = usual.closed_by(node)
    if option is None:
        return None
    asking = [walk.start for walk in launched if walk.start and walk.closed_by(node) is None]
    return None if asking and len(asking) == len(launched) else Branch(option, asking)


class _Walk:
    """Goes from a node out to the script, under the options of one run."""

    def __init__(
        self, project: Project, options: Options, chosen: set[str], start: Start | None, skips_uncalled: bool
    ) -> None:
        self._project, self._options, self._chosen = project, options, chosen
        self.start, self._skips_uncalled = start, skips_uncalled
        self._known: dict[ast.AST, str | None] = {}

    def closed_by(self, node: ast.AST) -> str | None:
        """The option that keeps the run from `node`; None if the run may get there."""
        for test, side in _conditions(node):
            if self._options.truth(test, self.start.launch if self.start else None, self._chosen) is (
                not side
            ):
                return next(name for name in self._options.read_by(test) if name not in self._chosen)
        for definition in _definitions_around(node):
            if definition not in self._known:
                self._known[definition] = None
                self._known[definition] = self._closes(definition)
            if self._known[definition] is not None:
                return self._known[definition]
        return None

    def _closes(self, definition: Function | ast.ClassDef) -> str | None:
        if definition.decorator_list:
            return None
        loads = self._project.flow.loads(definition)
        if not loads:
            return "" if self._skips_uncalled and _is_never_named(self._project, definition) else None
        option = ""
        for load in loads:
            if (reason := self.closed_by(load)) is None:
                return None
            option = option or reason
        return option


def _conditions(node: ast.AST) -> Iterator[tuple[ast.expr, bool]]:
    """The tests above it, and those of the early exits before it, each with the side that leads to it."""
    yield from guards(node)
    for statement in (each for each in (node, *ancestors(node)) if isinstance(each, ast.stmt)):
        block = block_of(statement)
        for earlier in block[: block.index(statement)]:
            if isinstance(earlier, ast.If) and isinstance(earlier.body[-1], _LEAVING):
                yield earlier.test, False


def _definitions_around(node: ast.AST) -> Iterator[Function | ast.ClassDef]:
    """Those that must be named for it to run. A library may call a method, so its class stands for it."""
    runs_later = False
    while not isinstance(node := scope_of(node), ast.Module):
        if isinstance(node, Function):
            runs_later = True
            if not isinstance(scope_of(node), ast.ClassDef):
                yield node
        elif isinstance(node, ast.ClassDef) and runs_later:
            yield node


def _tests_before(project: Project, node: ast.AST | None, seen: set[ast.AST]) -> Iterator[ast.expr]:
    if node is None:
        return
    yield from (test for test, _ in _conditions(node))
    for scope in ancestors(node):
        if isinstance(scope, Function | ast.ClassDef) and scope not in seen:
            seen.add(scope)
            for load in project.flow.loads(scope):
                yield from _tests_before(project, load, seen)


def _is_never_named(project: Project, definition: Function | ast.ClassDef) -> bool:
    """Not even in a string or a config, from where it could be looked up."""
    name = definition.name.encode()
    texts = (project.data(path) for path in project.paths if path.endswith(_NAMING))
    return sum(len(re.findall(rb"\b%s\b" % name, text)) for text in texts if name in text) == 1
