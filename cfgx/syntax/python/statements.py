"""Statements."""

from __future__ import annotations

import ast
from collections.abc import Sequence
from functools import partial
from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.branches import exception_kinds
from cfgx.syntax.python.expressions import OPERATORS
from cfgx.syntax.python.loops import Loops
from cfgx.syntax.python.operators import is_small_choice
from cfgx.syntax.python.state import Exit, PathEndedError
from cfgx.syntax.python.values import Item, Namespace, Operation, Symbol

_JUMPS = ("return", "break", "continue")


class Interpreter(Loops):
    def block(self, body: Sequence[ast.stmt]) -> None:
        for node in body:
            self.line = node.lineno
            self.spend()
            self._statement(node)

    def _statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr():
                self.value(node.value)
            case ast.Assign():
                self._assignment(node.targets, node.value)
            case ast.AnnAssign() if node.value is not None:
                self._assignment([node.target], node.value)
            case ast.AugAssign():
                self._augmented(node)
            case ast.If():
                self.branch(
                    self.test(node.test), lambda: self.block(node.body), lambda: self.block(node.orelse)
                )
            case ast.For() | ast.While():
                self.loop(node)
            case ast.Return():
                self.leave(("return",), None if node.value is None else self.value(node.value))
            case ast.Break() | ast.Continue():
                self.leave(("break" if isinstance(node, ast.Break) else "continue",))
            case ast.FunctionDef():
                if not any(getattr(decorator, "attr", "") == "setter" for decorator in node.decorator_list):
                    self._set_name(node.name, self.define_function(node))
            case ast.ClassDef():
                cls = self.define_class(node)
                self.line = node.lineno
                self._set_name(node.name, cls)
            case ast.Import() | ast.ImportFrom():
                self._import(node)
            case ast.With():
                self._with(node)
            case ast.Try() | ast.TryStar():
                self._try(node)
            case ast.Raise():
                raised = node.exc.func if isinstance(node.exc, ast.Call) else node.exc
                kind = getattr(raised, "id", None) or getattr(raised, "attr", "Exception")
                if kind == "SystemExit" and isinstance(node.exc, ast.Call):
                    self.library("sys.exit", [self.value(arg) for arg in node.exc.args], Table())
                else:
                    self.stop(kind, f"it raises {kind}")
            case ast.Assert():
                if self.truth(self.test(node.test)) is False:
                    self.stop("AssertionError", f"`{ast.unparse(node.test)[:100]}` does not hold")
            case ast.Global() | ast.Nonlocal():
                for name in node.names:
                    owner = self.scope.parent if isinstance(node, ast.Nonlocal) else None
                    while owner is not None and name not in owner.names:
                        owner = owner.parent
                    self.scope.outer[name] = owner or self.scope.module
            case ast.Delete():
                for target in node.targets:
                    self._delete(target)
            case ast.Match():
                self._cases(self.value(node.subject), node.cases)

    def _assignment(self, targets: Sequence[ast.expr], source: ast.expr) -> None:
        value = self.value(source)
        for target in targets:
            name = target.id if isinstance(target, ast.Name) else ""
            # In `N = int(os.environ["N"]) * 2`, the given N is the variable's, not the result's.
            if self.scope is self.entry and name in self.inputs.given and name not in self.claimed:
                self._set_name(name, self.given_value(name))
            else:
                self.assign(target, value)

    def _set_name(self, name: str, value: Any) -> None:
        self.put(self.scope.outer.get(name, self.scope).names, name, value)

    def assign(self, target: ast.expr, value: Any) -> None:
        self.spend()
        match target:
            case ast.Name():
                self._set_name(target.id, value)
            case ast.Attribute():
                self.set_attribute(self.value(target.value), target.attr, value)
            case ast.Subscript():
                self.set_item(self.value(target.value), self.value(target.slice), value)
            case ast.Tuple() | ast.List():
                self._unpack(target, value)
            case ast.Starred():
                self.assign(target.value, value)

    def _unpack(self, target: ast.Tuple | ast.List, value: Any) -> None:
        if is_small_choice(value):
            self.each(value, lambda side: self._unpack(target, side))
            return
        count = len(target.elts)
        star = next((at for at, part in enumerate(target.elts) if isinstance(part, ast.Starred)), None)
        if isinstance(value, Namespace) and value.cls is not None and value.cls.fields:
            value = tuple(value.attributes.values())
        items = self.elements(value)
        if items is not None and star is not None and len(items) >= count - 1:
            end = len(items) - (count - 1 - star)
            items[star:end] = [self.new(items[star:end])]
        if items is None:
            keys = [
                at if star is None or at < star else slice(at, None) if at == star else at - count
                for at in range(count)
            ]
            items = [value if isinstance(value, Unknown) else Item(value, key, self.here()) for key in keys]
        elif len(items) != count:
            items = [self.fault("ValueError", f"{len(items)} values are unpacked into {count} names")] * count
        for part, item in zip(target.elts, items, strict=True):
            self.assign(part, item)

    def _augmented(self, node: ast.AugAssign) -> None:
        op, before, operand = OPERATORS[type(node.op)], self.value(node.target), self.value(node.value)
        if op == "+" and isinstance(before, list):
            self.extend(before, self.spliced(operand))
        elif op == "|" and isinstance(before, Table):
            self.update(before, operand)
        else:
            self.assign(node.target, self.arithmetic(op, before, operand))

    def _delete(self, target: ast.expr) -> None:
        if isinstance(target, ast.Name):
            self.delete_item(self.scope.names, target.id)
        elif isinstance(target, ast.Subscript):
            owner, key = self.value(target.value), self.value(target.slice)
            if is_small_choice(owner):
                self.each(owner, lambda side: self.delete_item(side, key))
            else:
                self.delete_item(owner, key)
        elif isinstance(target, ast.Attribute) and isinstance(owner := self.value(target.value), Namespace):
            self.delete_item(owner.attributes, target.attr)

    def _import(self, node: ast.Import | ast.ImportFrom) -> None:
        for alias in node.names:
            if isinstance(node, ast.Import):
                name = alias.name if alias.asname else alias.name.partition(".")[0]
                self._set_name(alias.asname or name, Symbol(name, self.here()))
                continue
            module = self.absolute_name(node.module or "", node.level)
            if alias.name == "*":
                self.import_all(module)
            else:
                self._set_name(alias.asname or alias.name, Symbol(f"{module}.{alias.name}", self.here()))

    def _with(self, node: ast.With) -> None:
        depth = len(self.contexts)
        try:
            for item in node.items:
                self.contexts.append(self.value(item.context_expr))
                if item.optional_vars is not None:
                    self.assign(item.optional_vars, self.contexts[-1])
            self.block(node.body)
        finally:
            del self.contexts[depth:]

    def _try(self, node: ast.Try | ast.TryStar) -> None:
        earlier = [(target, len(target.exits)) for target in self.targets if node.finalbody]
        reached_end = self.until((), partial(self._handled, node))[0]
        passing = [(target, leaving) for target, count in earlier for leaving in target.exits[count:]]
        for target, count in earlier:
            del target.exits[count:]
        end, guards = self.mark(), self.guards[:]
        for target, leaving in passing:
            self.release(leaving.moment)
            self.restore(leaving.moment)
            self.guards[target.depth :] = leaving.guards
            if self.until((), partial(self.block, node.finalbody))[0]:
                target.exits.append(leaving._replace(moment=self.mark()))
            self.guards[:] = guards
        self.release(end)
        self.restore(end)
        if not reached_end:
            raise PathEndedError
        self.block(node.finalbody)

    def _handled(self, node: ast.Try | ast.TryStar) -> None:
        """Follow the exceptions that reading can see; imports and library calls are taken to succeed."""
        caught = [_caught(handler) for handler in node.handlers]
        if all(kind in _JUMPS for target in self.targets for kind in target.kinds):
            # A handler that only reports and raises again ends the program, as no handler would.
            ends = [isinstance(handler.body[-1], ast.Raise) for handler in node.handlers]
            caught = [[] if end else kinds for end, kinds in zip(ends, caught, strict=True)]
        reached_end, _, raised = self.until(
            [k for kinds in caught for k in kinds], lambda: self.block(node.body)
        )
        arrivals: list[Exit] = []
        if reached_end:
            reached_end = self.until((), lambda: self.block(node.orelse))[0]
        end = self.mark()
        for guards, kind, moment in raised:
            self.release(moment)
            self.restore(moment)
            handler = next(
                h
                for h, kinds in zip(node.handlers, caught, strict=True)
                if set(kinds) & set(exception_kinds(kind))
            )
            if handler.name:
                self._set_name(handler.name, Symbol(kind, self.here()))
            depth = len(self.guards)
            self.guards += guards
            if self.until((), partial(self.block, handler.body))[0]:
                arrivals.append(Exit(guards, None, self.mark()))
            del self.guards[depth:]
        self.release(end)
        self.restore(end)
        self.join(reached_end, None, arrivals)

    def _cases(self, subject: Any, cases: Sequence[ast.match_case]) -> None:
        if not cases:
            return
        test = self._matches(subject, cases[0].pattern)
        if cases[0].guard is not None and self.truth(test) is not False:
            extra = self.test(cases[0].guard)
            test = extra if test is True or self.truth(extra) is False else Operation("and", (test, extra))
        self.branch(test, lambda: self.block(cases[0].body), lambda: self._cases(subject, cases[1:]))

    def _matches(self, subject: Any, pattern: ast.pattern) -> Any:
        match pattern:
            case ast.MatchValue():
                return self.compare("==", subject, self.value(pattern.value))
            case ast.MatchSingleton():
                return self.compare("is", subject, pattern.value)
            case ast.MatchOr():
                return self.library("any", [[self._matches(subject, p) for p in pattern.patterns]], Table())
            case ast.MatchAs():
                if pattern.name:
                    self._set_name(pattern.name, subject)
                return True if pattern.pattern is None else self._matches(subject, pattern.pattern)
        return Unknown("this kind of pattern is not evaluated", self.here(pattern))


def _caught(handler: ast.ExceptHandler) -> list[str]:
    if handler.type is None:
        return ["BaseException"]
    kinds = handler.type.elts if isinstance(handler.type, ast.Tuple) else [handler.type]
    return [getattr(kind, "id", None) or getattr(kind, "attr", "") for kind in kinds]
