"""A template's names, and what each stands for. `marks` describes the language."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from itertools import accumulate, takewhile
from pathlib import Path

from cfgx.base.patterns import lazy_pattern
from cfgx.codegen.imports import Import, imports_of
from cfgx.syntax.python_parser import children_of, parse_python

TemplateOptions = Mapping[str, bool | str]
MAIN = "__main__"
"""The name of the statement `if __name__ == "__main__":`."""

_Conditions = tuple[tuple[ast.expr, bool], ...]
_PRAGMAS = ("  # type: ", "  # noqa", "  # fmt: ")
_FUNCTIONS = (ast.FunctionDef, ast.Lambda)
_BINDERS = (ast.Name, ast.arg, ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom)
_FUNCTION = lazy_pattern(r"(?m)^(def \w+).*(?:\n(?:[ )#].*|$))*")


class UndecidedOption(Exception):
    """A template tests an option that was not given."""

    def __init__(self, option: str, choices: tuple[bool | str, ...]) -> None:
        super().__init__(option)
        self.option, self.choices = option, choices


class Definition:
    """A function, a class or another statement, and the template that holds it."""

    def __init__(self, template: Template, name: str, outlined: ast.stmt) -> None:
        self.template, self.name, self._outlined = template, name, outlined
        decorators = outlined.decorator_list if isinstance(outlined, ast.FunctionDef) else []
        self.is_inline = any(isinstance(each, ast.Name) and each.id == "inline" for each in decorators)

    @cached_property
    def node(self) -> ast.stmt:
        return self.template.whole(self._outlined)

    @property
    def verbatim_text(self) -> str | None:
        """The text of a function that surely holds no mark, and so need not be parsed to be written."""
        code = self.template.function_text(self._outlined)
        return None if code is None or self.is_inline or self.template.may_hold_marks(code) else code


class Template:
    """One template file. A top-level function is parsed when it is first used, since a job needs few."""

    def __init__(self, path: Path) -> None:
        self.path = path
        # ASCII, so that the parser's columns count characters.
        lines = path.read_bytes().decode("ascii").splitlines()
        self.lines = [_without_pragma(line) if "#" in line else line for line in lines]
        self.text = "\n".join(self.lines)
        self.line_starts = [0, *accumulate(len(line) + 1 for line in self.lines)]
        outline = parse_python(_outlined(self.text), str(path))
        self.docstring = ast.get_docstring(outline, clean=False) or ""
        self.choices: dict[str, tuple[bool | str, ...]] = {}
        """The values that each option may take."""
        self.constants: set[str] = set()
        self.optional: list[str] = []
        """What `__all__` lists."""
        self.definitions: dict[str, Definition] = {}
        self._imports: dict[str, list[tuple[_Conditions, Import]]] = {}
        self._index(outline.body, ())

    @cached_property
    def tree(self) -> ast.Module:
        return parse_python(self.text, str(self.path))

    def whole(self, outlined: ast.stmt) -> ast.stmt:
        """A statement of the outline, with the body that is left out there."""
        code = self.function_text(outlined)
        if code is None:
            return outlined
        return parse_python("\n" * (first_line(outlined) - 1) + code, str(self.path)).body[0]

    def function_text(self, outlined: ast.stmt) -> str | None:
        """None for any statement but a top-level function."""
        if not isinstance(outlined, ast.FunctionDef) or outlined.col_offset:
            return None
        body = list(takewhile(_continues, self.lines[outlined.lineno :]))
        while body and body[-1].lstrip()[:1] in ("", "#"):
            body.pop()
        return "\n".join([*self.lines[first_line(outlined) - 1 : outlined.lineno], *body])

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

    def meanings(self, name: str, options: TemplateOptions | None = None) -> list[Definition | Import]:
        """What a global name stands for, under `options` or else under any. Nothing for a constant."""
        if name in self.definitions:
            return [self.definitions[name]]
        found: list[Definition | Import] = []
        for conditions, each in self._imports.get(name, ()):
            if options is None or all(self.holds(test, options) == wanted for test, wanted in conditions):
                if each.module.startswith("."):
                    found += _load_relative(self.path, each.module).meanings(each.name, options)
                else:
                    found.append(each)
        return found

    def inline(self, name: str) -> Definition | None:
        """The inline function of that name, if it defines or imports one."""
        found = self.meanings(name) if name in self._may_be_inline else ()
        return next((each for each in found if isinstance(each, Definition) and each.is_inline), None)

    @cached_property
    def _may_be_inline(self) -> set[str]:
        """Whether an imported name is so shows only in its template, which is not parsed until it is used."""
        own = (name for name, each in self.definitions.items() if each.is_inline)
        return {*own, *(name for name, ways in self._imports.items() if ways[0][1].module.startswith("."))}

    @cached_property
    def _marks(self) -> list[str]:
        return [
            mark
            for mark in ("When.", "Hole.", *(f"{name}(" for name in self._may_be_inline))
            if mark in self.text
        ]

    def span(self, node: ast.expr | ast.stmt) -> tuple[int, int]:
        """Where a node starts and ends in `text`."""
        starts = self.line_starts
        assert node.end_lineno is not None and node.end_col_offset is not None
        return starts[node.lineno - 1] + node.col_offset, starts[node.end_lineno - 1] + node.end_col_offset

    def is_verbatim(self, node: ast.expr | ast.stmt) -> bool:
        """Whether it surely holds no option, hole or inline call. This is much quicker than a walk."""
        return not self.may_hold_marks(self.text[slice(*self.span(node))])

    def may_hold_marks(self, text: str) -> bool:
        return any(map(text.__contains__, self._marks))

    def holds(self, test: ast.expr, options: TemplateOptions) -> bool | str:
        """The value of a test of options. Raises UndecidedOption if it depends on one that is not given."""
        match test:
            case ast.Attribute(ast.Name("When"), option):
                if option not in options:
                    raise UndecidedOption(option, self.choices[option])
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


@cache
def _load_relative(importer: Path, module: str) -> Template:
    dotted = module.lstrip(".")
    folder = importer.parents[len(module) - len(dotted) - 1]
    return load(folder.joinpath(*dotted.split(".")).with_suffix("".join(importer.suffixes)))


def first_line(statement: ast.stmt) -> int:
    if isinstance(statement, ast.FunctionDef | ast.ClassDef) and statement.decorator_list:
        return statement.decorator_list[0].lineno
    return statement.lineno


def _outlined(text: str) -> str:
    """The text, with each top-level function cut down to its name and empty lines."""
    return _FUNCTION.sub(lambda found: f"{found[1]}(): pass" + "\n" * found[0].count("\n"), text)


def _continues(line: str) -> bool:
    return line[:1] in ("", " ", ")", "#")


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
    loads = []
    # Each node comes with the names that the functions around it bind, innermost last.
    pending: list[tuple[ast.AST, tuple[set[str], ...]]] = [(root, ())]
    for node, scopes in pending:
        if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
            loads.append((node, scopes))
            continue
        if scopes and isinstance(node, _BINDERS):
            scopes[-1].update(_bound_by(node))
        if isinstance(node, _FUNCTIONS):
            scopes = (*scopes, set())
        pending += [(child, scopes) for child in children_of(node)]
    return [node for node, scopes in loads if not any(node.id in scope for scope in scopes)]


def _bound_by(node: ast.AST) -> list[str]:
    match node:
        case ast.Name(name) | ast.arg(name) | ast.FunctionDef(name) | ast.ClassDef(name):
            return [name]
        case ast.Import() | ast.ImportFrom():
            return [each.bound for each in imports_of(node)]
    return []
