"""Expressions."""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable, Sequence
from typing import Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.attributes import literal
from cfgx.syntax.python.calls import Calls
from cfgx.syntax.python.modules import parse
from cfgx.syntax.python.operators import check_length, check_size, check_widths, guard, residue
from cfgx.syntax.python.state import Scope, is_run
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Choice,
    Comprehension,
    Loop,
    LoopItem,
    Operation,
    Symbol,
)

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "~", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<",
    ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.In: "in", ast.NotIn: "not in", ast.Is: "is",
    ast.IsNot: "is not",
}  # fmt: skip
_EVALUATORS = ("eval", "ast.literal_eval")


class Expressions(Calls):
    def value(self, node: ast.expr) -> Any:
        self.spend()
        match node:
            case ast.Constant():
                return check_size(node.value)
            case ast.Name():
                return self._name(node)
            case ast.Attribute():
                return self.get_attribute(self.value(node.value), node.attr)
            case ast.Call():
                return self._call(node)
            case ast.Subscript():
                return self.get_item(self.value(node.value), self.value(node.slice))
            case ast.BinOp():
                return self.arithmetic(
                    OPERATORS[type(node.op)], self.value(node.left), self.value(node.right)
                )
            case ast.UnaryOp(op=ast.Not()):
                operand = self.value(node.operand)
                decided = self.truth(operand)
                return Operation("not", (operand,), self.here(node)) if decided is None else not decided
            case ast.UnaryOp():
                return self.arithmetic(OPERATORS[type(node.op)], self.value(node.operand))
            case ast.Compare():
                return self._comparison(node)
            case ast.BoolOp():
                parts = [lambda part=part: self.value(part) for part in node.values]
                return self._connected("and" if isinstance(node.op, ast.And) else "or", parts)
            case ast.IfExp():
                return self.branch(
                    self.test(node.test), lambda: self.value(node.body), lambda: self.value(node.orelse)
                )
            case ast.List():
                return self.new(self._elements(node.elts))
            case ast.Tuple():
                return check_size(tuple(self._elements(node.elts)))
            case ast.Set():
                return self.set_of(self._elements(node.elts))
            case ast.Dict():
                return self._dict(node)
            case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
                return self._comprehension(node)
            case ast.JoinedStr():
                return self._formatted(node)
            case ast.Lambda():
                return self.define_function(node)
            case ast.Slice():
                bounds = [
                    None if part is None else self.value(part) for part in (node.lower, node.upper, node.step)
                ]
                whole = all(bound is None or isinstance(bound, int) for bound in bounds)
                return slice(*bounds) if whole else Operation("slice", bounds, self.here(node))
            case ast.NamedExpr():
                result = self.value(node.value)
                self.assign(node.target, result)
                return result
        return Unknown("this kind of expression is not evaluated", self.here(node))

    def test(self, node: ast.expr) -> Any:
        """An expression of which only the truth matters: `x and False` is false whatever `x` is."""
        return self._simplified(self.value(node))

    def _simplified(self, value: Any) -> Any:
        if isinstance(value, Operation) and value.op in ("and", "or"):
            last = self.truth(value.operands[-1])
            if last is (value.op == "or"):
                return last
            if last is not None:
                rest = value.operands[:-1]
                return rest[0] if len(rest) == 1 else Operation(value.op, rest, value.position)
        return value

    def _name(self, node: ast.Name) -> Any:
        found = self.present(self.scope.lookup(node.id))
        if found is not MISSING:
            return self.imported(found) if isinstance(found, Symbol) else found
        if node.id == "__file__":
            return os.path.abspath(self.scope.path)
        if hasattr(builtins, node.id):
            return Symbol(node.id, self.here(node))
        if node.id in self.inputs.given:
            return self.given_value(node.id)
        unknown = self.fault("NameError", f"the name `{node.id}` is not defined", (node.id,))
        stars = self.scope.module.stars
        return self.imported(Symbol(f"{stars[-1]}.{node.id}", self.here(node))) if stars else unknown

    def given_value(self, name: str) -> Any:
        self.used.add(name)
        text = self.inputs.given[name]
        return self._evaluated(text) if text[:1] in ("(", "[", "{", "'", '"') else literal(text)

    def _call(self, node: ast.Call) -> Any:
        callee = self.value(node.func)
        args = self._elements(node.args)
        kwargs = self.table(node)
        for keyword in node.keywords:
            value = self.value(keyword.value)
            if keyword.arg is not None:
                kwargs.put(keyword.arg, value, self.here(keyword))
                continue
            # A keyword cannot be given twice, so what is spread never replaces another.
            spread = self.table(keyword)
            self.update(spread, value)
            for key, item in spread.items():
                if isinstance(key, str) or key is SPREAD:
                    kwargs.put(key, item, spread.where(key))
        line, self.line = self.line, node.lineno
        try:
            if isinstance(callee, Symbol) and callee.name in _EVALUATORS and len(args) == 1:
                return self._evaluated(args[0])
            return self.invoke(callee, args, kwargs, node)
        finally:
            self.line = line

    def _evaluated(self, text: Any) -> Any:
        """`eval` of a known text is read like any other expression."""
        if not isinstance(text, str):
            return residue("eval", (text,), self.here())
        self.spend(len(text))
        try:
            tree = parse(Source(self.scope.path, text.strip()))
        except CfgxError:
            tree = None
        if tree is None or len(tree.body) != 1 or not isinstance(tree.body[0], ast.Expr):
            return self.fault("SyntaxError", "the text that is evaluated is not an expression")
        return self.value(ast.increment_lineno(tree.body[0].value, self.line - 1))

    def _elements(self, nodes: Sequence[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += (
                self.spliced(self.value(node.value)) if isinstance(node, ast.Starred) else [self.value(node)]
            )
            check_length(items, len(items))
        return items

    def _dict(self, node: ast.Dict) -> Table:
        table = self.table(node)
        for key, value in zip(node.keys, node.values, strict=True):
            if key is None:
                self.update(table, self.value(value))
            else:
                self.set_item(table, self.value(key), self.value(value), self.here(key))
        return table

    def _comparison(self, node: ast.Compare) -> Any:
        values = [self.value(node.left)]

        def link(op: ast.cmpop, right: ast.expr) -> Any:
            values.append(self.value(right))
            return self.compare(OPERATORS[type(op)], values[-2], values[-1])

        pairs = zip(node.ops, node.comparators, strict=True)
        return self._connected("and", [lambda pair=pair: link(*pair) for pair in pairs])

    def _connected(self, op: str, parts: Sequence[Callable[..., Any]]) -> Any:
        undecided: list[Any] = []
        depth = len(self.guards)
        try:
            for part in parts[:-1]:
                result = part()
                decided = self.truth(result)
                if decided is None:
                    undecided.append(result)
                    self.guards.append(guard(result, op == "and"))
                elif decided == (op == "or"):
                    break
            else:
                result = parts[-1]()
        finally:
            del self.guards[depth:]
        return Operation(op, (*undecided, result), self.here()) if undecided else result

    def _formatted(self, node: ast.JoinedStr) -> Any:
        parts = []
        for part in node.values:
            if not isinstance(part, ast.FormattedValue):
                parts.append(self.value(part))
                continue
            value = self.value(part.value)
            specification = self.value(part.format_spec) if part.format_spec else ""
            if isinstance(specification, str) and self.is_plain(value):
                check_widths(specification)
                if part.conversion != -1:
                    value = {"r": repr, "s": str, "a": ascii}[chr(part.conversion)](value)
                value = self.natively("format", format, (value, specification), Table())
            elif not isinstance(specification, str):
                value = specification
            parts.append(value)
        if all(isinstance(part, str) for part in parts):
            check_length("", sum(map(len, parts)))
            return "".join(parts)
        return residue("format", parts, self.here(node))

    def _comprehension(self, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Any:
        def element() -> Any:
            if isinstance(node, ast.DictComp):
                return self.value(node.key), self.value(node.value)
            return self.value(node.elt)

        outer = self.scope
        self.scope = Scope(outer.path, outer)
        self.new(self.scope.names)
        items: list[Any] = []
        try:
            self._generate(node.generators, element, items, (), ())
        finally:
            self.scope = outer
        if any(map(is_run, items)):
            return self._collected(items)
        if isinstance(node, ast.DictComp):
            table = self.table(node)
            self.update(table, items)
            return table
        return self.set_of(items) if isinstance(node, ast.SetComp) else self.new(items)

    def _collected(self, items: list[Any]) -> Any:
        if len(items) == 1 and isinstance(items[0], Comprehension) and items[0].spliced:
            items[0].spliced = False
            return items[0]
        return self.new(items)

    def _generate(
        self,
        clauses: Sequence[ast.comprehension],
        element: Callable[[], Any],
        items: list[Any],
        loops: tuple[Loop, ...],
        tests: tuple[Any, ...],
    ) -> None:
        if not clauses:
            items.append(self._kept(element(), loops, tests))
            return
        clause = clauses[0]
        iterable = self.value(clause.iter)
        known = self.elements(iterable)
        if known is None:
            loops = (*loops, Loop(iterable, clause, self.here(clause.iter)))
            known = [LoopItem(loops[-1])]
        for item in known:
            self.assign(clause.target, item)
            undecided = []
            for condition in clause.ifs:
                test = self.test(condition)
                decided = self.truth(test)
                if decided is False:
                    break
                undecided += [test] if decided is None else []
            else:
                self._generate(clauses[1:], element, items, loops, (*tests, *undecided))

    def _kept(self, element: Any, loops: Sequence[Loop], tests: Sequence[Any]) -> Any:
        if loops:
            run = Comprehension(element, loops, tests, self.here())
            run.spliced = True
            return run
        for test in tests:
            element = Choice(test, (element, MISSING), self.here())
        return element

    def mapped(self, name: str, function: Any, iterable: Any) -> Any:
        """`map` and `filter`, as the comprehension that they stand for."""
        known, loops = self.elements(iterable), []
        if known is None:
            loops = [Loop(iterable, ast.Pass(), self.here())]
            known = [LoopItem(loops[0])]
        items = []
        for item in known:
            result = item if function is None else self.invoke(function, [item], Table())
            decided = True if name == "map" else self.truth(result)
            if decided is not False:
                items.append(
                    self._kept(result if name == "map" else item, loops, [] if decided else [result])
                )
        return self._collected(items)
