"""A template's definition as text: its source, with each mark replaced at its place in the syntax tree."""

import ast
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from cfgx.codegen.template import Definition, Template, TemplateOptions, first_line, tests_options

_INDENT = "    "
_OPERATIONS = (ast.BinOp, ast.UnaryOp, ast.BoolOp, ast.Compare, ast.IfExp, ast.Lambda)
_SPANS = (ast.stmt, ast.expr)
"""The nodes whose text shows whether they need a walk."""
_WITHOUT_CODE = frozenset({"ctx", "op", "ops", "attr", "id", "arg", "name"})
_RANKS = {ast.Add: 1, ast.Sub: 1, ast.Mult: 2, ast.Div: 2, ast.FloorDiv: 2, ast.Mod: 2, ast.Pow: 3}


class HoleItem(NamedTuple):
    """An argument or an element for a hole. Its remark is written where each item has a line of its own."""

    code: str
    remark: str = ""


Holes = Mapping[str, str | Sequence[str | HoleItem]]


class _Code(NamedTuple):
    """A rendered expression, and its outermost node in the template."""

    text: str
    node: ast.expr


class _Replacement(NamedTuple):
    """Text for a span of the template."""

    start: int
    end: int
    text: str


def render(definition: Definition, options: TemplateOptions, holes: Holes) -> str:
    """The code of a definition; of an inline function, its expression. A hole that is not given stays."""
    if (text := definition.verbatim_text) is not None:
        return text
    renderer = Renderer(definition.template, options, holes)
    if definition.is_inline:
        return renderer.expression(renderer.returned(definition.node)).text
    return "\n".join(renderer.statement(definition.node))


def is_comments(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Call(ast.Name("comments"))):
            return True
    return False


def is_choice(node: ast.AST) -> bool:
    return isinstance(node, ast.If | ast.IfExp) and tests_options(node.test)


def hole_name(node: ast.AST) -> str:
    """The name in `Hole.name`, `*Hole.name` or `**Hole.name`; empty for any other node."""
    match node:
        case ast.Attribute(ast.Name("Hole"), name):
            return name
        case ast.Starred(value) | ast.keyword(None, value):
            return hole_name(value)
    return ""


class Renderer:
    """Renders parts of one template. `arguments` are those of the inline function that it is in."""

    def __init__(
        self,
        template: Template,
        options: TemplateOptions,
        holes: Holes,
        arguments: Mapping[str, _Code] | None = None,
    ) -> None:
        self._template, self._options, self._holes = template, options, holes
        self._arguments = arguments or {}

    def statement(self, node: ast.stmt) -> list[str]:
        if isinstance(node, ast.If) and is_choice(node):
            branch = self._branch(node)
            if branch and branch[0].col_offset == node.col_offset:  # elif
                return self.statement(branch[0])
            return [line.removeprefix(_INDENT) for line in self._block(branch)]
        if is_comments(node):
            (name,) = filter(None, map(hole_name, ast.walk(node)))
            return [f"{' ' * node.col_offset}{line}" for line in self._holes[name]]
        start = self._template.line_starts[first_line(node) - 1]
        return self._spliced(node, start, self._line_end(node)).split("\n")

    def _branch(self, node: ast.If) -> list[ast.stmt]:
        return node.body if self._template.holds(node.test, self._options) else node.orelse

    def _block(self, statements: list[ast.stmt]) -> list[str]:
        lines: list[str] = []
        for statement in statements:
            for line in self._lines_above(statement):
                is_kept = not is_choice(statement) if line else bool(lines and lines[-1])
                if is_kept:
                    lines.append(line)
            lines += self.statement(statement)
        return lines[:-1] if lines and not lines[-1] else lines

    def _lines_above(self, statement: ast.stmt) -> list[str]:
        """The comments and blank lines between a statement and the code before it."""
        lines = self._template.lines
        first = end = first_line(statement) - 1
        while lines[first - 1].lstrip()[:1] in ("", "#"):
            first -= 1
        return lines[first:end]

    def returned(self, function: ast.stmt) -> ast.expr:
        """The expression that an inline function returns."""
        assert isinstance(function, ast.FunctionDef)
        pending = list(function.body)
        while not isinstance(statement := pending.pop(0), ast.Return):
            if isinstance(statement, ast.If):
                pending[:0] = self._branch(statement)
        assert statement.value is not None
        return statement.value

    def expression(self, node: ast.expr) -> _Code:
        return self._replaced(node) or _Code(self._spliced(node, *self._template.span(node)), node)

    def _replaced(self, node: ast.expr) -> _Code | None:
        """What takes the place of a mark; None for ordinary code."""
        match node:
            case ast.Name(name):
                return self._arguments.get(name)
            case ast.IfExp(test, body, orelse) if tests_options(test):
                return self.expression(body if self._template.holds(test, self._options) else orelse)
            case ast.Attribute(ast.Name("Hole"), name) if name in self._holes:
                return _Code(str(self._holes[name]), node)
            case ast.Call(ast.Name(name)) if function := self._template.inline(name):
                return self._expanded(function, node)
            case ast.Call(callee, args, keywords) if any(map(is_optional, (*args, *keywords))):
                called = _placed(node, callee, self.expression(callee))
                return _Code(called + self._listed(node, [*args, *keywords]), node)
            case ast.Tuple(elements) if any(map(is_optional, elements)):
                return _Code(self._listed(node, elements), node)
        return None

    def _expanded(self, function: Definition, call: ast.Call) -> _Code:
        assert isinstance(function.node, ast.FunctionDef)
        names = [parameter.arg for parameter in function.node.args.args]
        arguments = dict(zip(names, map(self.expression, call.args), strict=True))
        inner = Renderer(function.template, self._options, self._holes, arguments)
        return inner.expression(inner.returned(function.node))

    def _listed(self, owner: ast.expr, nodes: Sequence[ast.expr | ast.keyword]) -> str:
        """Items in brackets: each on its own line, if the template has the first on a new one."""
        items = [item for node in nodes for item in self._items(node)]
        if not items or nodes[0].lineno == owner.lineno:
            return f"({', '.join(item.code for item in items)})"
        indent = " " * nodes[0].col_offset
        lines = [f"{indent}{code},  # {remark}" if remark else f"{indent}{code}," for code, remark in items]
        return "\n".join(["(", *lines, f"{indent.removeprefix(_INDENT)})"])

    def _items(self, node: ast.expr | ast.keyword) -> list[HoleItem]:
        if isinstance(node, ast.Starred | ast.keyword) and hole_name(node) in self._holes:
            return [
                HoleItem(each) if isinstance(each, str) else each for each in self._holes[hole_name(node)]
            ]
        code = self.expression(node.value if isinstance(node, ast.keyword) else node).text
        if code == "OMIT":
            return []
        if isinstance(node, ast.keyword):
            return [HoleItem(f"{node.arg}={code}" if node.arg else f"**{code}")]
        return [HoleItem(code)]

    def _spliced(self, node: ast.AST, start: int, end: int) -> str:
        pieces = []
        for replacement in sorted(self._replacements(node)):
            pieces += [self._template.text[start : replacement.start], replacement.text]
            start = replacement.end
        return "".join([*pieces, self._template.text[start:end]])

    def _replacements(self, parent: ast.AST) -> Iterator[_Replacement]:
        if isinstance(parent, _SPANS) and not self._arguments and self._template.is_verbatim(parent):
            return
        for field in parent._fields:
            value = getattr(parent, field)
            if not value or field in _WITHOUT_CODE:
                continue
            children = value if isinstance(value, list) else [value]
            if isinstance(children[0], ast.stmt) and any(
                is_choice(each) or is_comments(each) for each in children
            ):
                first = first_line(children[0]) - len(self._lines_above(children[0]))
                start, end = self._template.line_starts[first - 1], self._line_end(children[-1])
                yield _Replacement(start, end, "\n".join(self._block(children)))
                continue
            for child in children:
                if isinstance(child, ast.expr) and (code := self._replaced(child)):
                    yield _Replacement(*self._template.span(child), _placed(parent, child, code))
                elif isinstance(child, ast.AST) and not isinstance(child, ast.Name | ast.Constant):
                    yield from self._replacements(child)

    def _line_end(self, statement: ast.stmt) -> int:
        assert statement.end_lineno is not None
        return self._template.line_starts[statement.end_lineno] - 1


def is_optional(item: ast.AST) -> bool:
    """Whether it may stand for no item, or for several."""
    match item:
        case ast.IfExp(orelse=ast.Name("OMIT")) | ast.keyword(value=ast.IfExp(orelse=ast.Name("OMIT"))):
            return True
    return isinstance(item, ast.Starred | ast.keyword) and bool(hole_name(item))


def _placed(parent: ast.AST, child: ast.expr, code: _Code) -> str:
    """The text that replaces `child`, in brackets if `parent` would otherwise bind a part of it."""
    # A conditional expression that is an operand has its brackets in the template.
    needs_brackets = not is_choice(child) and _binds_tighter(parent, child, code.node)
    return f"({code.text})" if needs_brackets else code.text


def _binds_tighter(parent: ast.AST, operand: ast.expr, replacement: ast.expr) -> bool:
    if not isinstance(replacement, _OPERATIONS):
        return False
    if isinstance(parent, ast.Call):
        return operand is parent.func
    if isinstance(parent, ast.Attribute | ast.Subscript):
        return operand is parent.value
    if not isinstance(parent, ast.BinOp) or not isinstance(replacement, ast.BinOp):
        return isinstance(parent, _OPERATIONS)
    outer, inner = _RANKS[type(parent.op)], _RANKS[type(replacement.op)]
    if inner != outer:
        return inner < outer
    if isinstance(parent.op, ast.Pow):
        return operand is parent.left
    return operand is parent.right and not isinstance(parent.op, ast.Add | ast.Mult)
