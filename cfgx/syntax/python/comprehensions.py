"""Comprehensions, over known elements or over something symbolic."""

from __future__ import annotations

import ast
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.branches import evaluate_test, truth
from cfgx.syntax.python.heap import is_run
from cfgx.syntax.python.items import update
from cfgx.syntax.python.scopes import Scope
from cfgx.syntax.python.sequences import elements, set_of
from cfgx.syntax.python.values import MISSING, Choice, Comprehension, Loop, LoopItem

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


def comprehension(ev: Evaluator, node: ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp) -> Any:
    def element() -> Any:
        if isinstance(node, ast.DictComp):
            return ev.value(node.key), ev.value(node.value)
        return ev.value(node.elt)

    outer = ev.scope
    ev.scope = Scope(outer.path, outer)
    ev.heap.new(ev.scope.names)
    items: list[Any] = []
    try:
        _generate(ev, node.generators, element, items, (), ())
    finally:
        ev.scope = outer
    if any(map(is_run, items)):
        return collected(ev, items)
    if isinstance(node, ast.DictComp):
        table = ev.table(node)
        update(ev, table, items)
        return table
    return set_of(ev, items) if isinstance(node, ast.SetComp) else ev.heap.new(items)


def _generate(
    ev: Evaluator,
    clauses: Sequence[ast.comprehension],
    element: Callable[[], Any],
    items: list[Any],
    loops: tuple[Loop, ...],
    tests: tuple[Any, ...],
) -> None:
    if not clauses:
        items.append(kept_element(ev, element(), loops, tests))
        return
    clause = clauses[0]
    iterable = ev.value(clause.iter)
    known = elements(ev, iterable)
    if known is None:
        loops = (*loops, Loop(iterable, clause, ev.here(clause.iter)))
        known = [LoopItem(loops[-1])]
    for item in known:
        ev.assign(clause.target, item)
        undecided = []
        for condition in clause.ifs:
            test = evaluate_test(ev, condition)
            decided = truth(ev, test)
            if decided is False:
                break
            undecided += [test] if decided is None else []
        else:
            _generate(ev, clauses[1:], element, items, loops, (*tests, *undecided))


def kept_element(ev: Evaluator, element: Any, loops: Sequence[Loop], tests: Sequence[Any]) -> Any:
    if loops:
        run = Comprehension(element, loops, tests, ev.here())
        run.spliced = True
        return run
    for test in tests:
        element = Choice(test, (element, MISSING), ev.here())
    return element


def collected(ev: Evaluator, items: list[Any]) -> Any:
    if len(items) == 1 and isinstance(items[0], Comprehension) and items[0].spliced:
        items[0].spliced = False
        return items[0]
    return ev.heap.new(items)
