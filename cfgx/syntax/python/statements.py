"""Statements."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.arithmetic import arithmetic
from cfgx.syntax.python.attributes import call_special, has_method, set_attribute
from cfgx.syntax.python.branches import (
    Exit,
    PathEndedError,
    branch,
    each,
    evaluate_test,
    exception_kinds,
    fault,
    join_paths,
    leave,
    run_until,
    stop,
    truth,
)
from cfgx.syntax.python.classes import define_class
from cfgx.syntax.python.comparisons import compare
from cfgx.syntax.python.decorators import decorated
from cfgx.syntax.python.effects import apply_effects
from cfgx.syntax.python.expressions import OPERATORS, given_value
from cfgx.syntax.python.forgetting import ANY_KEY, forget_aliases
from cfgx.syntax.python.functions import define_function, last_name
from cfgx.syntax.python.handlers import forget_what_handlers_set, forget_what_may_be_skipped
from cfgx.syntax.python.items import set_item, update
from cfgx.syntax.python.library.containers import delete_item
from cfgx.syntax.python.library.tables import call_function
from cfgx.syntax.python.loops import run_loop
from cfgx.syntax.python.modules import absolute_name, import_all, import_for_effects
from cfgx.syntax.python.operators import is_small_choice
from cfgx.syntax.python.sequences import blur, elements, extend, spliced
from cfgx.syntax.python.stores import ENVIRON
from cfgx.syntax.python.values import Call, Function, Item, Namespace, Operation, Symbol, alternatives

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_JUMPS = ("return", "break", "continue")


def run_block(ev: Evaluator, body: Sequence[ast.stmt]) -> None:
    for node in body:
        ev.line = node.lineno
        ev.spend()
        _statement(ev, node)


def _statement(ev: Evaluator, node: ast.stmt) -> None:
    match node:
        case ast.Expr():
            ev.value(node.value)
        case ast.Assign():
            _assignment(ev, node.targets, node.value)
        case ast.AnnAssign() if node.value is not None:
            _assignment(ev, [node.target], node.value)
        case ast.AugAssign():
            _augmented(ev, node)
        case ast.If():
            branch(
                ev, evaluate_test(ev, node.test), lambda: ev.block(node.body), lambda: ev.block(node.orelse)
            )
        case ast.For() | ast.While():
            run_loop(ev, node)
        case ast.Return():
            leave(ev, ("return",), None if node.value is None else ev.value(node.value))
        case ast.Break() | ast.Continue():
            leave(ev, ("break" if isinstance(node, ast.Break) else "continue",))
        case ast.FunctionDef() | ast.AsyncFunctionDef():
            roles = [
                role for each in node.decorator_list if (role := last_name(each)) in ("setter", "deleter")
            ]
            function = decorated(ev, define_function(ev, node), node.decorator_list)
            _set_name(ev, ".".join([node.name, *roles]), function)
        case ast.ClassDef():
            cls = define_class(ev, node)
            ev.line = node.lineno
            _set_name(ev, node.name, cls)
        case ast.Import() | ast.ImportFrom():
            _import(ev, node)
        case ast.With():
            _with(ev, node)
        case ast.Try() | ast.TryStar():
            _try(ev, node)
        case ast.Raise():
            raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
            kind = getattr(raised, "id", None) or getattr(raised, "attr", "Exception")
            if kind == "SystemExit" and isinstance(node.exc, ast.Call):
                call_function(ev, "sys.exit", [ev.value(arg) for arg in node.exc.args], Table())
            else:
                stop(ev, kind, f"it raises {kind}")
        case ast.Assert():
            if truth(ev, evaluate_test(ev, node.test)) is False:
                stop(ev, "AssertionError", f"`{ast.unparse(node.test)[:100]}` does not hold")
        case ast.Global() | ast.Nonlocal():
            for name in node.names:
                owner = ev.scope.parent if isinstance(node, ast.Nonlocal) else None
                while owner is not None and name not in owner.names:
                    owner = owner.parent
                ev.scope.outer[name] = owner or ev.scope.module
        case ast.Delete():
            for target in node.targets:
                _delete(ev, target)
        case ast.Match():
            _cases(ev, ev.value(node.subject), node.cases)


def _assignment(ev: Evaluator, targets: Sequence[ast.expr], source: ast.expr) -> None:
    value = ev.value(source)
    for target in targets:
        name = target.id if isinstance(target, ast.Name) else ""
        # In `N = int(os.environ["N"]) * 2`, the given N is the variable's, not the result's.
        if ev.scope is ev.entry and name in ev.inputs.given and name not in ev.claimed:
            _set_name(ev, name, given_value(ev, name))
        else:
            ev.assign(target, value)


def _set_name(ev: Evaluator, name: str, value: Any) -> None:
    ev.put(ev.scope.outer.get(name, ev.scope).names, name, value)


def assign_target(ev: Evaluator, target: ast.expr, value: Any) -> None:
    ev.spend()
    match target:
        case ast.Name():
            _set_name(ev, target.id, value)
        case ast.Attribute():
            set_attribute(ev, ev.value(target.value), target.attr, value)
        case ast.Subscript():
            owner, key = ev.value(target.value), ev.value(target.slice)
            if has_method(ev, owner, "__setitem__"):
                call_special(ev, owner, "__setitem__", key, value)
            else:
                set_item(ev, owner, key, value)
        case ast.Tuple() | ast.List():
            _unpack(ev, target, value)
        case ast.Starred():
            ev.assign(target.value, value)


def _unpack(ev: Evaluator, target: ast.Tuple | ast.List, value: Any) -> None:
    if is_small_choice(value):
        each(ev, value, lambda side: _unpack(ev, target, side))
        return
    count = len(target.elts)
    star = next((at for at, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
    if isinstance(value, Namespace) and value.cls is not None and value.cls.fields:
        value = tuple(value.attributes.values())
    items = elements(ev, value)
    if items is not None and star is not None and len(items) >= count - 1:
        end = len(items) - (count - 1 - star)
        items[star:end] = [ev.heap.new(items[star:end])]
    if items is None:
        keys = [_unpacked_key(at, star, count) for at in range(count)]
        items = [value if isinstance(value, Unknown) else Item(value, key, ev.here()) for key in keys]
    elif len(items) != count:
        items = [fault(ev, "ValueError", f"{len(items)} values are unpacked into {count} names")] * count
    for part, item in zip(target.elts, items, strict=True):
        ev.assign(part, item)


def _unpacked_key(at: int, star: int | None, count: int) -> int | slice:
    """The index that stands for the name at `at`, in `a, *b, c = value`."""
    if star is None or at < star:
        return at
    return slice(at, None) if at == star else at - count


def _augmented(ev: Evaluator, node: ast.AugAssign) -> None:
    op, before, operand = OPERATORS[type(node.op)], ev.value(node.target), ev.value(node.value)
    if op == "+" and isinstance(before, list):
        extend(ev, before, spliced(ev, operand))
    elif op == "|" and isinstance(before, Table):
        update(ev, before, operand)
    elif op == "|" and before == ENVIRON:
        call_function(ev, "os.environ.update", [operand], Table())
    elif isinstance(before, list | set):
        result = arithmetic(ev, op, before, operand)
        if isinstance(result, type(before)):
            ev.heap.touch(before)
            before.clear()
            (before.extend if isinstance(before, list) else before.update)(result)
        else:
            blur(ev, before)
    elif (
        op in "+|"
        and is_small_choice(before)
        and all(isinstance(s, list | Table) for s in alternatives(before))
    ):
        each(
            ev,
            before,
            lambda side: (
                extend(ev, side, spliced(ev, operand))
                if isinstance(side, list)
                else update(ev, side, operand)
            ),
        )
    else:
        if op in "+|":
            forget_aliases(ev, before, ANY_KEY)
        ev.assign(node.target, arithmetic(ev, op, before, operand))


def _delete(ev: Evaluator, target: ast.expr) -> None:
    if isinstance(target, ast.Name):
        delete_item(ev, ev.scope.outer.get(target.id, ev.scope).names, target.id)
    elif isinstance(target, ast.Tuple | ast.List):
        for part in target.elts:
            _delete(ev, part)
    elif isinstance(target, ast.Subscript):
        owner, key = ev.value(target.value), ev.value(target.slice)
        if is_small_choice(owner):
            each(ev, owner, lambda side: delete_item(ev, side, key))
        else:
            delete_item(ev, owner, key)
    elif isinstance(target, ast.Attribute):
        call_function(ev, "delattr", [ev.value(target.value), target.attr], Table())


def _import(ev: Evaluator, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.Import):
            name = alias.name if alias.asname else alias.name.partition(".")[0]
            _set_name(ev, alias.asname or name, Symbol(name, ev.here()))
            import_for_effects(ev, alias.name)
            continue
        module = absolute_name(ev, node.module or "", node.level)
        import_for_effects(ev, module)
        if alias.name == "*":
            import_all(ev, module)
        else:
            _set_name(ev, alias.asname or alias.name, Symbol(f"{module}.{alias.name}", ev.here()))


def _with(ev: Evaluator, node: ast.With) -> None:
    depth = len(ev.contexts)
    try:
        for item in node.items:
            ev.contexts.append(ev.value(item.context_expr))
            entered = manager = ev.contexts[-1]
            if has_method(ev, manager, "__enter__"):
                entered = call_special(ev, manager, "__enter__")
            if item.optional_vars is not None:
                ev.assign(item.optional_vars, entered)
        managers = ev.contexts[depth:]
        suppressed = [
            kind.name
            for manager in managers
            if isinstance(manager, Call) and manager.name == "contextlib.suppress"
            for kind in manager.args
            if isinstance(kind, Symbol)
        ]
        if suppressed:
            join_paths(ev, *run_until(ev, suppressed, lambda: ev.block(node.body)))
            forget_what_may_be_skipped(ev, node.body)
        else:
            ev.block(node.body)
        for manager in reversed(managers):
            if has_method(ev, manager, "__exit__"):
                call_special(ev, manager, "__exit__", None, None, None)
            elif isinstance(manager, Call) and isinstance(manager.callee, Function):
                apply_effects(ev, manager, (), {})  # a generator goes on after its `yield`
    finally:
        del ev.contexts[depth:]


def _try(ev: Evaluator, node: ast.Try | ast.TryStar) -> None:
    earlier = [(target, len(target.exits)) for target in ev.targets if node.finalbody]
    reached_end = run_until(ev, (), partial(_handled, ev, node))[0]
    passing = [(target, leaving) for target, count in earlier for leaving in target.exits[count:]]
    for target, count in earlier:
        del target.exits[count:]
    end, guards = ev.heap.mark(), ev.guards[:]
    for target, leaving in passing:
        ev.heap.release(leaving.moment)
        ev.heap.restore(leaving.moment)
        ev.guards[target.depth :] = leaving.guards
        if run_until(ev, (), partial(ev.block, node.finalbody))[0]:
            target.exits.append(leaving._replace(moment=ev.heap.mark()))
        ev.guards[:] = guards
    ev.heap.release(end)
    ev.heap.restore(end)
    if not reached_end:
        raise PathEndedError
    ev.block(node.finalbody)


def _handled(ev: Evaluator, node: ast.Try | ast.TryStar) -> None:
    """Follow the exceptions that reading can see; imports and library calls are taken to succeed."""
    caught = [_caught(handler) for handler in node.handlers]
    if all(kind in _JUMPS for target in ev.targets for kind in target.kinds):
        # A handler that only reports and raises again ends the program, as no handler would.
        ends = [isinstance(handler.body[-1], ast.Raise) for handler in node.handlers]
        caught = [[] if end else kinds for end, kinds in zip(ends, caught, strict=True)]
    calls = len(ev.calls)
    reached_end, _, raised = run_until(
        ev, [k for kinds in caught for k in kinds], lambda: ev.block(node.body)
    )
    arrivals: list[Exit] = []
    has_calls = len(ev.calls) > calls
    if reached_end:
        reached_end = run_until(ev, (), lambda: ev.block(node.orelse))[0]
    if reached_end:
        forget_what_handlers_set(ev, node, has_calls=has_calls)
    end = ev.heap.mark()
    for guards, kind, moment in raised:
        ev.heap.release(moment)
        ev.heap.restore(moment)
        handler = next(
            h
            for h, kinds in zip(node.handlers, caught, strict=True)
            if set(kinds) & set(exception_kinds(kind))
        )
        if handler.name:
            _set_name(ev, handler.name, Symbol(kind, ev.here()))
        depth = len(ev.guards)
        ev.guards += guards
        if run_until(ev, (), partial(ev.block, handler.body))[0]:
            arrivals.append(Exit(guards, None, ev.heap.mark()))
        del ev.guards[depth:]
    ev.heap.release(end)
    ev.heap.restore(end)
    join_paths(ev, reached_end, None, arrivals)


def _cases(ev: Evaluator, subject: Any, cases: Sequence[ast.match_case]) -> None:
    if not cases:
        return
    test = _matches(ev, subject, cases[0].pattern)
    if cases[0].guard is not None and truth(ev, test) is not False:
        extra = evaluate_test(ev, cases[0].guard)
        test = extra if test is True or truth(ev, extra) is False else Operation("and", (test, extra))
    branch(ev, test, lambda: ev.block(cases[0].body), lambda: _cases(ev, subject, cases[1:]))


def _matches(ev: Evaluator, subject: Any, pattern: ast.pattern) -> Any:
    match pattern:
        case ast.MatchValue():
            return compare(ev, "==", subject, ev.value(pattern.value))
        case ast.MatchSingleton():
            return compare(ev, "is", subject, pattern.value)
        case ast.MatchOr():
            return call_function(ev, "any", [[_matches(ev, subject, p) for p in pattern.patterns]], Table())
        case ast.MatchAs():
            if pattern.name:
                _set_name(ev, pattern.name, subject)
            return True if pattern.pattern is None else _matches(ev, subject, pattern.pattern)
    unknown = Unknown("this kind of pattern is not evaluated", ev.here(pattern))
    for part in ast.walk(pattern):
        if name := getattr(part, "name", None) or getattr(part, "rest", None):
            _set_name(ev, name, unknown)
    return unknown


def _caught(handler: ast.ExceptHandler) -> list[str]:
    if handler.type is None:
        return ["BaseException"]
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [getattr(kind, "id", None) or getattr(kind, "attr", "") for kind in kinds]
