"""A template's names, and what each stands for. `marks` describes the language."""

from __future__ import annotations

import ast
from collections import deque
from collections.abc import Iterator, Mapping
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

from cfgx.codegen.imports import Import, imports_of
from cfgx.syntax.python_parser import parse_python

Options = Mapping[str, bool | str]
MAIN = "__main__"
"""The name of the statement `if __name__ == "__main__":`."""

_Conditions = tuple[tuple[ast.expr, bool], ...]
_PRAGMAS = ("  # type: ", "  # noqa", "  # fmt: ")
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)


class Undecided(Exception):
    """A template tests an option that was not given."""

    def __init__(self, option: str, choices: tuple[bool | str, ...]) -> None:
        super().__init__(option)
        self.option, self.choices = option, choices


class Definition(NamedTuple):
    """A function, a class or another statement, and the template that holds it."""

    template: Template
    name: str
    node: ast.stmt

    @property
    def is_inline(self) -> bool:
        decorators = self.node.decorator_list if isinstance(self.node, ast.FunctionDef) else []
        return any(isinstance(each, ast.Name) and each.id == "inline" for each in decorators)


class Template:
    """One parsed template file."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # ASCII, so that the parser's columns count characters.
        self.lines = [_without_pragma(line) for line in path.read_text("ascii").splitlines()]
        self.text = "\n".join(self.lines)
        self.line_starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        self.tree = parse_python(self.text, str(path))
        self.docstring = ast.get_docstring(self.tree, clean=False) or ""
        self.choices: dict[str, tuple[bool | str, ...]] = {}
        """The values that each option may take."""
        self.constants: set[str] = set()
        self.optional: list[str] = []
        """What `__all__` lists."""
        self.definitions: dict[str, Definition] = {}
        self._imports: dict[str, list[tuple[_Conditions, Import]]] = {}
        self._index(self.tree.body, ())

    def _index(self, statements: list[ast.stmt], conditions: _Conditions) -> None:
        for statement in statements:
            name = defined_name(statement)
            match statement:
                case ast.If(test) if tests_options(test):
                    self._index(statement.body, (*conditions, (test, True)))
                    self._index(statement.orelse, (*conditions, (test, False)))
                case ast.ClassDef("When" | "Hole"):
                    self.choices.update(_choices(statement) if name == "When" else ())
                case ast.AnnAssign(target=ast.Name(constant), value=None):
                    self.constants.add(constant)
                case ast.Assign([ast.Name("__all__")], value):
                    self.optional = ast.literal_eval(value)
                case _ if name:
                    self.definitions[name] = Definition(self, name, statement)
            for each in imports_of(statement):
                self._imports.setdefault(each.bound, []).append((conditions, each))

    def meanings(self, name: str, options: Options | None = None) -> list[Definition | Import]:
        """What a global name stands for, under `options` or else under any. Nothing for a constant."""
        if name in self.definitions:
            return [self.definitions[name]]
        found: list[Definition | Import] = []
        for conditions, each in self._imports.get(name, ()):
            if options is None or all(self.holds(test, options) == wanted for test, wanted in conditions):
                is_relative = each.module.startswith(".")
                found += self._relative(each.module).meanings(each.name, options) if is_relative else [each]
        return found

    def _relative(self, module: str) -> Template:
        dotted = module.lstrip(".")
        folder = self.path.parents[len(module) - len(dotted) - 1]
        return load(folder.joinpath(*dotted.split(".")).with_suffix("".join(self.path.suffixes)))

    def holds(self, test: ast.expr, options: Options) -> bool | str:
        """The value of a test of options. Raises Undecided if it depends on one that is not given."""
        match test:
            case ast.Attribute(ast.Name("When"), option):
                if option not in options:
                    raise Undecided(option, self.choices[option])
                if options[option] not in self.choices[option]:
                    raise ValueError(f"{self.path.name}: {option} cannot be {options[option]!r}")
                return options[option]
            case ast.UnaryOp(ast.Not(), operand):
                return not self.holds(operand, options)
            case ast.BoolOp(operator, values):
                combine = all if isinstance(operator, ast.And) else any
                return combine(self.holds(value, options) for value in values)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as comparison], [ast.Constant(value)]):
                return (self.holds(left, options) == value) == isinstance(comparison, ast.Eq)
        raise ValueError(f"{self.path.name}:{test.lineno}: this test of options is not supported")


@cache
def load(path: Path) -> Template:
    return Template(path)


def _without_pragma(line: str) -> str:
    for pragma in _PRAGMAS:
        line = line.partition(pragma)[0]
    return line


def _choices(declaration: ast.ClassDef) -> Iterator[tuple[str, tuple[bool | str, ...]]]:
    for statement in declaration.body:
        match statement:
            case ast.AnnAssign(ast.Name(option), ast.Subscript(slice=values)):
                yield option, ast.literal_eval(values)
            case ast.AnnAssign(ast.Name(option)):
                yield option, (False, True)


def tests_options(test: ast.expr) -> bool:
    """Whether a condition is decided as the file is written."""
    match test:
        case ast.UnaryOp(operand=first) | ast.BoolOp(values=[first, *_]) | ast.Compare(left=first):
            return tests_options(first)
        case ast.Attribute(ast.Name("When")):
            return True
    return False


def defined_name(statement: ast.stmt) -> str:
    """The name by which a template knows a statement; empty if it has none."""
    match statement:
        case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
            return name
        case ast.If(ast.Compare(ast.Name("__name__"))):
            return MAIN
    return ""


def global_names(root: ast.AST) -> list[ast.Name]:
    """The names that code reads and that none of its functions binds, outermost first."""
    found = []
    pending: deque[tuple[ast.AST, frozenset[str]]] = deque([(root, frozenset())])
    while pending:
        node, local = pending.popleft()
        if isinstance(node, ast.Name):
            if isinstance(node.ctx, ast.Load) and node.id not in local:
                found.append(node)
            continue
        if isinstance(node, _FUNCTIONS):
            local = local.union(_bound_in(node))
        pending.extend((child, local) for child in ast.iter_child_nodes(node))
    return found


def _bound_in(function: ast.AST) -> Iterator[str]:
    pending = list(ast.iter_child_nodes(function))
    while pending:
        node = pending.pop()
        match node:
            case ast.Name(name, ast.Store()) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
                yield name
            case ast.Import() | ast.ImportFrom():
                yield from (each.bound for each in imports_of(node))
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Name)):
            pending.extend(ast.iter_child_nodes(node))
