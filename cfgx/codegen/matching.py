"""Whether code is what a template writes, today or in a release, under some choice of its options.

Syntax trees are compared, so comments, docstrings and layout may change. Nothing else may, but for holes.
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import TypeVar

from cfgx.codegen.hole_keywords import is_written_keyword
from cfgx.codegen.rendering import Holes, Renderer, hole_name, is_choice, is_comments, is_optional
from cfgx.codegen.template import Definition, TemplateOptions, UndecidedOption
from cfgx.codegen.versions import every_version
from cfgx.syntax.python_parser import parse_python

Result = TypeVar("Result")
Kinds = tuple[type[ast.stmt], ...]

_WITHOUT_BLOCKS = (ast.expr, ast.Expr, ast.Assign, ast.AugAssign, ast.Return, ast.Raise)
_PLAIN = (
    ast.Constant
    | ast.Tuple
    | ast.List
    | ast.UnaryOp
    | ast.BinOp
    | ast.Compare
    | ast.IfExp
    | ast.unaryop
    | ast.operator
    | ast.cmpop
    | ast.expr_context
)


def matches(template: str, name: str, node: ast.AST, ignoring: Kinds = ()) -> TemplateOptions | None:
    """The options under which some version of `template` writes `node` as `name`; None if none does.

    `name` is a definition, `Class.method`, or an inline function, whose expression is compared. An option
    that makes no difference is left out. Statements of the kinds in `ignoring` are skipped on both sides.
    """
    owner, _, method = name.partition(".")
    for version in every_version():
        definition = version.template(template).definitions.get(owner) if version.has(template) else None
        if definition is None:
            continue
        for each in _methods(definition, method) if method else [definition]:
            options = TreeMatcher(each, version.facts(), ignoring).options_for(node)
            if options is not None:
                return options
    return None


def _methods(owner: Definition, name: str) -> list[Definition]:
    """Each choice of an option may have its own."""
    methods = (each for each in ast.walk(owner.node) if isinstance(each, ast.FunctionDef))
    return [Definition(owner.template, name, each) for each in methods if each.name == name]


def is_data(value: ast.AST, constructors: Collection[str] = ()) -> bool:
    """Whether it only computes with literals and upper-case constants, such as `EPS` or `config.EPS`.

    The only calls that it may hold are those of `constructors`, with named arguments.
    """
    pending: list[ast.AST] = [value]
    while pending:
        match node := pending.pop():
            case ast.Name(name) | ast.Attribute(ast.Name(), name) if name.isupper():
                pass
            case ast.Call(ast.Name(name), [], keywords) if name in constructors:
                pending += keywords
            case ast.keyword(str(), argument):
                pending.append(argument)
            case _ if isinstance(node, _PLAIN):
                pending += ast.iter_child_nodes(node)
            case _:
                return False
    return True


def is_docstring(statement: object) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)


class TreeMatcher:
    """Walks one definition beside a user's code, trying each option's values where it is first tested."""

    def __init__(self, definition: Definition, facts: Holes, ignoring: Kinds = ()) -> None:
        self._definition, self._template = definition, definition.template
        self._facts, self._ignoring = facts, ignoring

    def options_for(self, node: ast.AST) -> TemplateOptions | None:
        pattern = self._definition.node
        if not self._definition.is_inline:
            return next(self._node(pattern, node, {}), None)
        returns = _under_each({}, lambda options: self._renderer(options).returned(pattern))
        return next((found for options, value in returns for found in self._node(value, node, options)), None)

    def _renderer(self, options: TemplateOptions) -> Renderer:
        return Renderer(self._template, options, self._facts)

    def _node(self, pattern: object, found: object, options: TemplateOptions) -> Iterator[TemplateOptions]:
        """Each extension of `options` under which `pattern` writes `found`."""
        if isinstance(pattern, _WITHOUT_BLOCKS) and self._template.is_verbatim(pattern):
            if _is_same(pattern, found):
                yield options
        elif isinstance(pattern, ast.expr) and not _has_chosen_arguments(pattern):
            for chosen, code in _under_each(options, lambda each: self._renderer(each).expression(pattern)):
                (written,) = parse_python(f"({code.text})").body
                if isinstance(written, ast.Expr) and _is_same(written.value, found):
                    yield chosen
        elif isinstance(pattern, list) and isinstance(found, list):
            yield from self._sequence(pattern, [each for each in found if not self._skips(each)], options)
        elif isinstance(pattern, ast.AST) and isinstance(found, ast.AST):
            if type(pattern) is type(found):
                yield from self._sequence(_fields(pattern), _fields(found), options)
        elif pattern == found:
            yield options

    def _sequence(
        self, patterns: Sequence[object], found: Sequence[object], options: TemplateOptions
    ) -> Iterator[TemplateOptions]:
        if not patterns:
            if not found:
                yield options
            return
        first, *rest = patterns
        if isinstance(first, ast.If) and is_choice(first):
            for chosen, holds in _under_each(options, lambda each: self._template.holds(first.test, each)):
                yield from self._sequence([*(first.body if holds else first.orelse), *rest], found, chosen)
        elif (
            isinstance(first, ast.keyword)
            and isinstance(choice := first.value, ast.IfExp)
            and is_choice(choice)
        ):
            for chosen, holds in _under_each(options, lambda each: self._template.holds(choice.test, each)):
                value = choice.body if holds else choice.orelse
                kept = [] if _is_omitted(value) else [ast.keyword(first.arg, value)]
                yield from self._sequence([*kept, *rest], found, chosen)
        elif self._skips(first) or (isinstance(first, ast.stmt) and is_comments(first)):
            yield from self._sequence(rest, found, options)
        elif found:
            for chosen in self._node(first, found[0], options):
                yield from self._sequence(rest, found[1:], chosen)

    def _skips(self, node: object) -> bool:
        return is_docstring(node) or isinstance(node, self._ignoring)


def _under_each(
    options: TemplateOptions, compute: Callable[[TemplateOptions], Result]
) -> Iterator[tuple[TemplateOptions, Result]]:
    """The result under each choice of the open options that it depends on."""
    try:
        result = compute(options)
    except UndecidedOption as undecided:
        for value in undecided.choices:
            yield from _under_each({**options, undecided.option: value}, compute)
    else:
        yield options, result


def _has_chosen_arguments(pattern: ast.expr) -> bool:
    """Such a call is matched by its parts, since to render it whole takes each combination of its options."""
    if not isinstance(pattern, ast.Call) or not any(is_choice(each.value) for each in pattern.keywords):
        return False
    return not any(map(is_optional, pattern.args)) and not any(map(hole_name, pattern.keywords))


def _is_omitted(value: ast.expr) -> bool:
    return isinstance(value, ast.Name) and value.id == "OMIT"


def _fields(node: ast.AST) -> list[object]:
    return [getattr(node, name, None) for name in node._fields if name != "ctx"]


def _is_same(written: object, found: object) -> bool:
    """Whether two expressions are equal, but that `found` has data where `written` has a hole."""
    if isinstance(written, ast.Attribute) and hole_name(written):
        return isinstance(found, ast.expr) and is_data(found)
    if type(written) is not type(found):
        return False
    if isinstance(written, ast.AST) and isinstance(found, ast.AST):
        return _is_same(_fields(written), _fields(found))
    if not isinstance(written, list) or not isinstance(found, list):
        return written == found
    if written and isinstance(written[-1], ast.Starred | ast.keyword) and hole_name(written[-1]):
        fixed, hole = len(written) - 1, hole_name(written[-1])
        return _is_same(written[:fixed], found[:fixed]) and all(_fits(hole, each) for each in found[fixed:])
    return len(written) == len(found) and all(map(_is_same, written, found))


def _fits(hole: str, item: ast.AST) -> bool:
    return is_data(item) and (not isinstance(item, ast.keyword) or is_written_keyword(hole, item))
