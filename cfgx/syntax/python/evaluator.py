"""The state of one reading of a script.

The other modules of this package are functions that take it as their first argument, `ev`. They import one
another in one direction only, and recurse through its `value`, `block`, `assign` and `invoke`.
"""

import ast
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from cfgx.base.files import Files, Source
from cfgx.base.findings import Finding, Severity
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.branches import ExitTarget
from cfgx.syntax.python.budget import StepBudget
from cfgx.syntax.python.calls import invoke_callee
from cfgx.syntax.python.expressions import evaluate_expression
from cfgx.syntax.python.functions import FunctionHistory
from cfgx.syntax.python.heap import Heap
from cfgx.syntax.python.library.argument_parsing import ParsedCommandLine
from cfgx.syntax.python.modules import ProjectModules
from cfgx.syntax.python.opening import OpenedFile
from cfgx.syntax.python.scopes import Scope
from cfgx.syntax.python.statements import assign_target, run_block
from cfgx.syntax.python.values import Call, Guard, Loop, Store

_position = lru_cache(maxsize=4096)(Position)  # quicker than making one for each value


class ScriptInputs(NamedTuple):
    """What the caller knows of how the script is started; `evaluate` describes the fields."""

    argv: Sequence[str | Unknown] | None
    given: Mapping[str, str]
    environment: Mapping[str, Any]
    known: Mapping[str, Any]
    libraries: Collection[str]
    library_flags: Collection[str]
    launcher_options: Mapping[str, Any]
    fixed_variables: Collection[str]
    may_set: Callable[[str], Unknown | None] | None
    find_file: Callable[[str], OpenedFile | Unknown | None] | None
    edited: Callable[[Source], Source | Unknown] | None


class Evaluator:
    """Holds where the reading is, which tests and loops lead there, and what it has recorded."""

    value = evaluate_expression
    block = run_block
    assign = assign_target
    invoke = invoke_callee

    def __init__(self, source: Source, files: Files, inputs: ScriptInputs) -> None:
        self.files, self.inputs = files, inputs
        self.budget = StepBudget()
        self.spend = self.budget.spend
        self.heap = Heap(self.budget)
        self.project = ProjectModules(source.path)
        self.functions = FunctionHistory()
        self.command_line = ParsedCommandLine(source.path, inputs.argv)

        # Where the reading is.
        self.entry = self.scope = Scope(source.path)
        self.line = 0
        self.guards: list[Guard] = []
        self.contexts: list[Any] = []
        self.targets: list[ExitTarget] = []
        self.escapes: list[tuple[ExitTarget, tuple[Guard, ...]]] = []  # exits that have not landed yet
        self.loops: list[Loop] = []
        self.loop_starts: dict[Loop, tuple[int, int]] = {}  # the clock, and the number of guards
        self.changed_by: dict[ast.AST, list[str]] = {}  # the variables that each inner loop changed

        # What it has recorded.
        self.calls: list[Call] = []
        self.stores: list[Store] = []
        self.stored = Table()  # what was assigned to attributes and items of symbolic values
        self.never_none: dict[int, Unknown] = {}
        self.findings: list[Finding] = []
        self.used: set[str] = set()
        self.claimed: set[str] = set()  # given names that are arguments or environment variables
        self.paths: list[str] = []

    def here(self, node: ast.AST | None = None) -> Position:
        return _position(self.scope.path, getattr(node, "lineno", self.line))

    def report(self, code: str, severity: Severity, message: str, hint: str = "") -> None:
        finding = Finding(code, severity, message, self.here(), hint)
        if finding not in self.findings[-50:]:
            self.findings.append(finding)

    def claim(self, name: str) -> None:
        self.used.add(name)
        self.claimed.add(name)

    def table(self, node: ast.AST | None = None) -> Table:
        table: Table = self.heap.new(Table(self.here(node)))
        return table

    def put(self, table: Table, key: Any, value: Any, position: Position | None = None) -> None:
        self.heap.touch(table)
        table.put(key, value, position or self.here())
