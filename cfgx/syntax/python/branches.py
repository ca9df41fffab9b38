"""Tests that cannot be decided, and paths that leave early."""

from __future__ import annotations

import builtins
from collections.abc import Callable, Sequence
from typing import Any

from cfgx.base.values import Unknown
from cfgx.syntax.python.operators import (
    both,
    choose,
    guard,
    is_small_choice,
    negate,
    plain_truth,
)
from cfgx.syntax.python.state import Exit, PathEndedError, State, Target, may_be_missing
from cfgx.syntax.python.values import (
    MISSING,
    Choice,
    Guard,
    Operation,
    alternatives,
    same,
)


class Branches(State):
    def truth(self, value: Any) -> bool | None:
        """Whether a value is true, given the branches that lead here; None where that cannot be told."""
        if isinstance(value, list | dict | set) and value and not self.is_exact(value):
            return None
        if isinstance(value, list) and any(value is other for other in self.volatile):
            return None
        decided = plain_truth(value)
        if decided is not None:
            return decided
        test, wanted = guard(value, True)
        self.spend(len(self.guards) // 2)
        for known in self.guards:
            if same(known.test, test):
                return known.taken == wanted
        if isinstance(value, Choice):
            truths = {plain_truth(leaf) for leaf in alternatives(value)}
            return truths.pop() if len(truths) == 1 else None
        return None

    def narrow(self, value: Any) -> Any:
        """Drop the sides of a Choice that the branches leading here rule out."""
        while isinstance(value, Choice) and self.guards:
            decided = self.truth(value.condition)
            if decided is None:
                break
            value = value.alternatives[not decided]
        return value

    def present(self, value: Any) -> Any:
        """The value of a name that is read: where it was never set, the program would have stopped."""
        value = self.narrow(value)
        return self.otherwise(value, None, drop=True) if may_be_missing(value) else value

    def otherwise(self, value: Any, default: Any, *, drop: bool = False) -> Any:
        """The value, with `default` wherever it is missing."""
        if value is MISSING:
            return default
        if not may_be_missing(value):
            return value
        self.spend(4)
        sides = [
            self.otherwise(x, default, drop=drop) for x in value.alternatives if not drop or x is not MISSING
        ]
        return choose(value.condition, sides[0], sides[-1], value.position)

    def branch(self, test: Any, yes: Callable[[], Any], no: Callable[[], Any]) -> Any:
        """Take the side that `test` picks, or both sides and merge what they do."""
        decided = self.truth(test)
        if decided is not None:
            return yes() if decided else no()
        self.spend(8)
        line, escapes = self.line, len(self.escapes)
        start = self.mark()
        first, first_guards = self._side(guard(test, True), yes)
        after_first = self.mark()
        self.restore(start)
        self.release(start)
        second, second_guards = self._side(guard(test, False), no)
        self.release(after_first)
        self.line = line
        if first_guards is None and second_guards is None:
            raise PathEndedError
        if first_guards is None or second_guards is None:
            survivor = first_guards is not None
            if survivor:
                self.restore(after_first)
            if len(self.escapes) != escapes:  # a side that only raises leaves no condition behind
                self.guards += [guard(test, survivor), *(first_guards or second_guards or ())]
            return first if survivor else second
        self.merge(test, after_first)
        for side, left in ((test, first_guards), (negate(test), second_guards)):
            if left:
                self.guards.append(Guard(Operation("and", (side, negate(both(left))), self.here()), False))
        return choose(test, first, second, self.here())

    def _side(self, entered: Guard, run: Callable[[], Any]) -> tuple[Any, list[Guard] | None]:
        depth = len(self.guards)
        self.guards.append(entered)
        try:
            return run(), self.guards[depth + 1 :]
        except PathEndedError:
            return None, None
        finally:
            del self.guards[depth:]

    def each(self, choice: Choice, action: Callable[[Any], Any]) -> Any:
        yes, no = choice.alternatives
        return self.branch(choice.condition, lambda: action(yes), lambda: action(no))

    def each_of(self, values: Sequence[Any], action: Callable[[Sequence[Any]], Any]) -> Any:
        """Act on each side of the first Choice among `values`."""
        at = next(at for at, value in enumerate(values) if is_small_choice(value))
        return self.each(values[at], lambda side: action((*values[:at], side, *values[at + 1 :])))

    # Exits

    def leave(self, kinds: Sequence[str], value: Any = None) -> None:
        """End this path at the nearest target of one of `kinds`. Returns only where there is none."""
        for target in reversed(self.targets):
            if any(kind in target.kinds for kind in kinds):
                target.exits.append(Exit(tuple(self.guards[target.depth :]), value, self.mark()))
                self.escapes.append((target, tuple(self.guards)))
                raise PathEndedError

    def until(self, kinds: Sequence[str], run: Callable[[], Any]) -> tuple[bool, Any, list[Exit]]:
        """Run, catching exits of `kinds`: whether the end was reached, the result, and the exits."""
        target = Target(kinds, len(self.guards))
        self.targets.append(target)
        start = len(self.escapes)
        try:
            return True, run(), target.exits
        except PathEndedError:
            return False, None, target.exits
        finally:
            self.targets.pop()
            passing = [escape for escape in self.escapes[start:] if escape[0] is not target]
            self.escapes[start:] = passing
            conditions = [guards[target.depth :] for _, guards in passing]
            self.guards[target.depth :] = [guard(both(guards), False) for guards in conditions if guards]

    def join(self, reached_end: bool, result: Any, exits: list[Exit]) -> Any:
        """Continue from all the paths that arrive at one place."""
        if not reached_end:
            if not exits:
                raise PathEndedError
            last = exits.pop()
            self.release(last.moment)
            self.restore(last.moment)
            result = last.value
        for earlier in reversed(exits):
            condition = both(earlier.guards) if earlier.guards else Unknown("a loop ends early", self.here())
            self.release(earlier.moment)
            self.merge(condition, earlier.moment)
            result = choose(condition, earlier.value, result, self.here())
        return result

    def fault(self, kind: str, reason: str, inputs: tuple[str, ...] = ()) -> Unknown:
        """Python would raise here. A handler takes over if there is one; else only this value is lost."""
        self.leave(exception_kinds(kind), kind)
        return Unknown(reason, self.here(), inputs)

    def stop(self, kind: str, message: str) -> None:
        """The code raises. Where it always does, say so and read on: a flag may be missing only here."""
        self.leave(exception_kinds(kind), kind)
        if self.guards:
            raise PathEndedError
        self.report(
            "python-stops",
            "info",
            f"with the arguments that are known, the script stops here: {message}",
            "Give its launch script, or its arguments as --set NAME=VALUE.",
        )


def exception_kinds(kind: str) -> tuple[str, ...]:
    """The names under which a handler catches an exception."""
    builtin = getattr(builtins, kind, Exception)
    return (kind, *(base.__name__ for base in getattr(builtin, "__mro__", ())))
