"""Expressions."""

from __future__ import annotations

import ast
import builtins
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.arithmetic import arithmetic
from cfgx.syntax.python.attempts import attempt
from cfgx.syntax.python.attributes import call_special, get_attribute, has_method, literal
from cfgx.syntax.python.branches import branch, evaluate_test, fault, present, truth
from cfgx.syntax.python.comparisons import compare
from cfgx.syntax.python.comprehensions import comprehension
from cfgx.syntax.python.forgetting import forget, forget_variables
from cfgx.syntax.python.functions import define_function
from cfgx.syntax.python.heap import Moment
from cfgx.syntax.python.items import get_item, set_item, update
from cfgx.syntax.python.library.model import natively
from cfgx.syntax.python.modules import imported
from cfgx.syntax.python.operators import check_length, check_size, check_widths, guard, negate, residue
from cfgx.syntax.python.scopes import Variables
from cfgx.syntax.python.sequences import set_of, spliced
from cfgx.syntax.python.values import MISSING, SPREAD, Guard, Operation, Symbol
from cfgx.syntax.python_parser import parse_expression, parse_python_or_empty

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

OPERATORS: dict[type[ast.AST], str] = {
    ast.Add: "+", ast.Sub: "-", ast.Mult: "*", ast.Div: "/", ast.FloorDiv: "//", ast.Mod: "%", ast.Pow: "**",
    ast.MatMult: "@", ast.LShift: "<<", ast.RShift: ">>", ast.BitAnd: "&", ast.BitOr: "|", ast.BitXor: "^",
    ast.USub: "neg", ast.UAdd: "pos", ast.Invert: "~", ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<",
    ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">=", ast.In: "in", ast.NotIn: "not in", ast.Is: "is",
    ast.IsNot: "is not",
}  # fmt: skip
_EVALUATORS = ("eval", "ast.literal_eval")


def evaluate_expression(ev: Evaluator, node: ast.expr) -> Any:
    ev.spend()
    match node:
        case ast.Name():
            return _name(ev, node)
        case ast.Constant():
            return check_size(node.value)
        case ast.Attribute():
            return get_attribute(ev, ev.value(node.value), node.attr)
        case ast.Call():
            return _call(ev, node)
        case ast.Subscript():
            owner, key = ev.value(node.value), ev.value(node.slice)
            if has_method(ev, owner, "__getitem__"):
                return call_special(ev, owner, "__getitem__", key)
            return get_item(ev, owner, key)
        case ast.BinOp():
            return arithmetic(ev, OPERATORS[type(node.op)], ev.value(node.left), ev.value(node.right))
        case ast.UnaryOp(op=ast.Not()):
            operand = ev.value(node.operand)
            decided = truth(ev, operand)
            return Operation("not", (operand,), ev.here(node)) if decided is None else not decided
        case ast.UnaryOp():
            return arithmetic(ev, OPERATORS[type(node.op)], ev.value(node.operand))
        case ast.Compare():
            return _comparison(ev, node)
        case ast.BoolOp():
            parts = [lambda part=part: ev.value(part) for part in node.values]
            return _connected(ev, "and" if isinstance(node.op, ast.And) else "or", parts)
        case ast.IfExp():
            return branch(
                ev, evaluate_test(ev, node.test), lambda: ev.value(node.body), lambda: ev.value(node.orelse)
            )
        case ast.List():
            return ev.heap.new(_elements(ev, node.elts))
        case ast.Tuple():
            return check_size(tuple(_elements(ev, node.elts)))
        case ast.Set():
            return set_of(ev, _elements(ev, node.elts))
        case ast.Dict():
            return _dict(ev, node)
        case ast.ListComp() | ast.GeneratorExp() | ast.SetComp() | ast.DictComp():
            return comprehension(ev, node)
        case ast.JoinedStr():
            return _formatted(ev, node)
        case ast.Lambda():
            return define_function(ev, node)
        case ast.Slice():
            bounds = [
                None if part is None else ev.value(part) for part in (node.lower, node.upper, node.step)
            ]
            whole = all(bound is None or isinstance(bound, int) for bound in bounds)
            return slice(*bounds) if whole else Operation("slice", bounds, ev.here(node))
        case ast.NamedExpr():
            result = ev.value(node.value)
            ev.assign(node.target, result)
            return result
    return Unknown("this kind of expression is not evaluated", ev.here(node))


def _name(ev: Evaluator, node: ast.Name) -> Any:
    found = present(ev, ev.scope.lookup(node.id))
    if found is not MISSING:
        return imported(ev, found) if isinstance(found, Symbol) else found
    if node.id == "__file__":
        return os.path.abspath(ev.scope.path)
    if hasattr(builtins, node.id):
        return Symbol(node.id, ev.here(node))
    if node.id in ev.inputs.given:
        return given_value(ev, node.id)
    unknown = fault(ev, "NameError", f"the name `{node.id}` is not defined", (node.id,))
    stars = ev.scope.module.stars
    return imported(ev, Symbol(f"{stars[-1]}.{node.id}", ev.here(node))) if stars else unknown


def given_value(ev: Evaluator, name: str) -> Any:
    ev.used.add(name)
    text = ev.inputs.given[name]
    return _evaluated(ev, text) if text[:1] in ("(", "[", "{", "'", '"') else literal(text)


def _call(ev: Evaluator, node: ast.Call) -> Any:
    callee = ev.value(node.func)
    args = _elements(ev, node.args)
    kwargs = ev.table(node)
    for keyword in node.keywords:
        value = ev.value(keyword.value)
        if keyword.arg is not None:
            kwargs.put(keyword.arg, value, ev.here(keyword))
            continue
        # A keyword cannot be given twice, so what is spread never replaces another.
        spread = ev.table(keyword)
        update(ev, spread, value)
        for key, item in spread.items():
            if isinstance(key, str) or key is SPREAD:
                kwargs.put(key, item, spread.where(key))
    line, ev.line = ev.line, node.lineno
    try:
        if isinstance(callee, Symbol) and callee.name in _EVALUATORS and len(args) == 1:
            return _evaluated(ev, args[0], is_literal=callee.name != "eval")
        if callee == Symbol("exec") and args:
            return _executed(ev, args)
        return ev.invoke(callee, args, kwargs, node)
    finally:
        ev.line = line


def _executed(ev: Evaluator, args: Sequence[Any]) -> None:
    """`exec` of a known text at the top level is read in its place."""
    text, *scopes = args
    own = ev.scope.module.names
    if isinstance(text, str) and ev.scope.parent is None and all(each is own for each in scopes):
        ev.spend(len(text) // 8)
        tree = parse_python_or_empty(text)
        for node in ast.walk(tree):
            vars(node).update(lineno=ev.line)
        if tree.body and attempt(ev, lambda: ev.block(tree.body)) is not MISSING:
            return
    reason = "`exec` may change it, and cfgx does not follow that code"
    for names in scopes or (ev.scope.names, own):
        if isinstance(names, Variables):
            forget_variables(ev, names, reason)
        else:
            forget(ev, names, reason)


def _evaluated(ev: Evaluator, text: Any, *, is_literal: bool = False) -> Any:
    """`eval` of a known text is read like any other expression."""
    if not isinstance(text, str):
        return residue("eval", (text,), ev.here())
    ev.spend(len(text))
    tree = parse_expression(text.strip())
    if tree is None:
        return fault(ev, "SyntaxError", "the text that is evaluated is not an expression")
    if is_literal and any(isinstance(part, ast.Name | ast.BinOp) for part in ast.walk(tree)):
        return fault(ev, "ValueError", "the text that is evaluated is not a literal")
    return ev.value(ast.increment_lineno(tree, ev.line - 1))


def _elements(ev: Evaluator, nodes: Sequence[ast.expr]) -> list[Any]:
    items: list[Any] = []
    for node in nodes:
        items += spliced(ev, ev.value(node.value)) if isinstance(node, ast.Starred) else [ev.value(node)]
        check_length(items, len(items))
    return items


def _dict(ev: Evaluator, node: ast.Dict) -> Table:
    table = ev.table(node)
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            update(ev, table, ev.value(value))
        else:
            set_item(ev, table, ev.value(key), ev.value(value), ev.here(key))
    return table


def _comparison(ev: Evaluator, node: ast.Compare) -> Any:
    values = [ev.value(node.left)]

    def link(op: ast.cmpop, right: ast.expr) -> Any:
        values.append(ev.value(right))
        return compare(ev, OPERATORS[type(op)], values[-2], values[-1])

    pairs = zip(node.ops, node.comparators, strict=True)
    return _connected(ev, "and", [lambda pair=pair: link(*pair) for pair in pairs])


def _connected(ev: Evaluator, op: str, parts: Sequence[Callable[..., Any]]) -> Any:
    undecided: list[Any] = []
    moments: list[tuple[Guard, Moment]] = []
    depth = len(ev.guards)
    try:
        for part in parts[:-1]:
            result = part()
            decided = truth(ev, result)
            if decided is None:
                undecided.append(result)
                ev.guards.append(guard(result, op == "and"))
                moments.append((ev.guards[-1], ev.heap.mark()))
            elif decided == (op == "or"):
                break
        else:
            result = parts[-1]()
    finally:
        del ev.guards[depth:]
        for _, moment in moments:
            ev.heap.release(moment)
    for (test, taken), moment in reversed(moments):  # what a later part changes, it changes only if it runs
        ev.heap.merge(negate(test) if taken else test, moment, ev.here())
    return Operation(op, (*undecided, result), ev.here()) if undecided else result


def _formatted(ev: Evaluator, node: ast.JoinedStr) -> Any:
    parts = []
    for part in node.values:
        if not isinstance(part, ast.FormattedValue):
            parts.append(ev.value(part))
            continue
        value = ev.value(part.value)
        specification = ev.value(part.format_spec) if part.format_spec else ""
        if isinstance(specification, str) and ev.heap.is_plain(value):
            check_widths(specification)
            if part.conversion != -1:
                value = {"r": repr, "s": str, "a": ascii}[chr(part.conversion)](value)
            value = natively(ev, "format", format, (value, specification), Table())
        elif not isinstance(specification, str):
            value = specification
        parts.append(value)
    if all(isinstance(part, str) for part in parts):
        check_length("", sum(map(len, parts)))
        return "".join(parts)
    return residue("format", parts, ev.here(node))
