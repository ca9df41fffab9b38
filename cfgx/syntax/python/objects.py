"""Operators, items and iteration."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.modules import Modules
from cfgx.syntax.python.operators import (
    COMPARISONS,
    SCALARS,
    calculate,
    check_length,
    conditions,
    equal,
    is_small_choice,
    residue,
    weight,
)
from cfgx.syntax.python.state import ITEMS_PER_STEP, is_spliced, may_be_missing, shallow_copy
from cfgx.syntax.python.values import (
    MISSING,
    SPREAD,
    Attribute,
    Choice,
    Class,
    Comprehension,
    Function,
    Item,
    Namespace,
    Operation,
    Store,
    Symbol,
    Symbolic,
    render,
)

MAX_UNROLLED = 2_000
ENVIRON = Symbol("os.environ")
PYTHON_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, NotImplementedError)

_CONSTANTS = {"math.pi": math.pi, "math.e": math.e, "math.tau": math.tau, "math.inf": math.inf}
_CONSTANTS_OF_OS = {"os.sep": "/", "os.path.sep": "/", "os.pardir": "..", "os.path.pardir": ".."}
_OPPOSITES = {"!=": "==", "not in": "in", "is not": "is"}


class Objects(Modules):
    def is_plain(self, value: Any) -> bool:
        if isinstance(value, Symbolic | Unknown):
            return False
        size = weight(value)
        if size is None:
            self.spend(len(value) // 8 if isinstance(value, dict | list | tuple | set) else 0)
            return False
        self.spend(size // 4)
        return not any(value is other for other in self.volatile)

    def python_fault(self, error: Exception) -> Unknown:
        return self.fault(type(error).__name__, f"Python raises {type(error).__name__} here: {error}"[:200])

    def imported(self, symbol: Symbol) -> Any:
        if symbol.name == "sys.argv" and self.inputs.argv is not None:
            return self.new([self.entry.path, *self.inputs.argv])
        if symbol.name == "typing.TYPE_CHECKING":
            return False
        return _CONSTANTS.get(symbol.name) or _CONSTANTS_OF_OS.get(symbol.name) or self.resolve(symbol)

    # Operators

    def arithmetic(self, op: str, *operands: Any) -> Any:
        left, right = operands[0], operands[-1]
        if any(map(is_small_choice, operands)) and not any(map(_is_opaque, operands)):
            return self.each_of(operands, lambda picked: self.arithmetic(op, *picked))
        if op == "|" and isinstance(left, dict) and isinstance(right, dict):
            merged = self.new(shallow_copy(left))
            self.update(merged, right)
            return merged
        if op == "+" and isinstance(left, list | Comprehension) and isinstance(right, list | Comprehension):
            return self.new([*self.spliced(left), *self.spliced(right)])
        sequences = op in "+*" and all(isinstance(x, list | tuple | int) for x in operands)
        if not sequences and not all(map(self.is_plain, operands)):
            return residue(op, operands, self.here())
        try:
            result = calculate(op, operands)
        except PYTHON_ERRORS as error:
            return self.python_fault(error)
        if isinstance(result, str | tuple):
            self.spend(len(result) // (ITEMS_PER_STEP * (16 if isinstance(result, str) else 1)))
        return self.new(result) if isinstance(result, list | set) else result

    def compare(self, op: str, left: Any, right: Any) -> Any:
        decided = self._decide(_OPPOSITES.get(op, op), left, right)
        if isinstance(decided, bool):
            return decided != (op in _OPPOSITES)
        if decided is not None:
            return decided
        if isinstance(left, Choice) and (is_small_choice(left) or right is None) and left.leaves <= 16:
            return self._as_test(self.each(left, lambda side: self.compare(op, side, right)))
        if is_small_choice(right):
            return self._as_test(self.each(right, lambda side: self.compare(op, left, side)))
        # The test must not change with a container that changes later.
        sides = [self.new(shallow_copy(x)) if isinstance(x, dict | list | set) else x for x in (left, right)]
        return Operation(op, sides, self.here())

    def _as_test(self, value: Any) -> Any:
        if isinstance(value, Choice) and all(isinstance(side, bool) for side in value.alternatives):
            test = Operation("not", (value.condition,), value.position)
            return Operation("not", (test,), value.position) if value.alternatives[0] else test
        return value

    def _decide(self, op: str, left: Any, right: Any) -> Any:
        if op == "in":
            return self._contains(right, left)
        if (
            op == "is"
            and not isinstance(left, Symbolic | Unknown)
            and not isinstance(right, Symbolic | Unknown)
        ):
            return left is right or (
                type(left) is type(right) and isinstance(left, SCALARS) and left == right
            )
        if op != "is" and self.is_plain(left) and self.is_plain(right):
            try:
                return bool(COMPARISONS[op](left, right))
            except PYTHON_ERRORS as error:
                return self.python_fault(error)
        if op not in ("==", "is"):
            return None
        return False if right is None and id(left) in self.never_none else equal(left, right)

    def _contains(self, container: Any, item: Any) -> Any:
        if container == ENVIRON and isinstance(item, str):
            found = self.environment(item, MISSING)
            return (
                Unknown(f"${item} may or may not be set", self.here(), (item,)) if found is MISSING else True
            )
        if isinstance(container, Namespace) and container.cls is None:
            declared = isinstance(item, str) and item in container.attributes
            container = container.attributes if declared or not container.open else None
        if isinstance(container, dict) and self.is_key(item):
            found = self.narrow(container.get(item, MISSING))
            if may_be_missing(found) or (found is MISSING and SPREAD in container):
                return None
            return found is not MISSING
        if isinstance(container, list | tuple | set):
            self.spend(len(container))
            answers = [self._decide("==", item, element) for element in container]
            if any(answer is True for answer in answers):
                return True
            return False if all(a is False for a in answers) and self.is_exact(container) else None
        if (isinstance(container, str) and isinstance(item, str)) or (
            isinstance(container, range) and isinstance(item, int)
        ):
            return self.is_plain(container) and item in container
        return None

    # Iteration

    def elements(self, value: Any) -> list[Any] | None:
        """The elements of a collection, where they are known."""
        if isinstance(value, range):
            return None if value[MAX_UNROLLED:] else self.new(list(value))
        if isinstance(value, Operation) and value.op == "enumerate":
            inner, start = self.elements(value.operands[0]), (*value.operands, 0)[1]
            return list(enumerate(inner, start)) if inner is not None and isinstance(start, int) else None
        if isinstance(value, str) or (isinstance(value, list | tuple | dict | set) and self.is_exact(value)):
            self.spend(len(value) // 8)
            return sorted(value, key=repr) if isinstance(value, set) else list(value)
        return None

    def spliced(self, value: Any) -> list[Any]:
        """What `*value` adds to a list."""
        if isinstance(value, list | tuple):
            return list(value)
        if isinstance(value, Comprehension):
            run = Comprehension(value.element, value.loops, value.conditions, value.position)
            run.spliced = True
            return [run]
        known = self.elements(value)
        return [Operation("*", (value,), self.here())] if known is None else known

    def extend(self, owner: list[Any], added: Sequence[Any]) -> None:
        loops = [loop for loop in self.loops if self.born(owner) < self.loop_starts[loop][0]]
        check_length(owner, len(owner) + len(added))
        self.spend(len(added) // 8)
        self.touch(owner)
        if not loops:
            owner.extend(added)
            return
        tests = conditions(self.guards[self.loop_starts[loops[0]][1] :])
        for element in added:
            if is_spliced(element):
                run = Comprehension(
                    element.element, [*loops, *element.loops], [*tests, *element.conditions], self.here()
                )
            else:
                run = Comprehension(element, loops, tests, self.here())
            run.spliced = True
            owner.append(run)

    # Items

    def is_key(self, key: Any) -> bool:
        if isinstance(key, Symbol | Class | Function | Namespace):
            return True
        return isinstance(key, (*SCALARS, tuple)) and self.is_plain(key) and _is_hashable(key)

    def update(self, table: Table, other: Any) -> None:
        """`table.update(other)`. What cannot be listed may replace any key that is there."""
        if isinstance(other, dict):
            self.spend(len(other) // 2)
            for key, value in sorted(other.items(), key=lambda pair: pair[0] is not SPREAD):
                where = other.where(key) if isinstance(other, Table) else None
                if key is SPREAD:
                    self.update(table, value)
                elif may_be_missing(value) and key in table:
                    self.put(table, key, self.otherwise(value, table[key]), where)
                else:
                    self.put(table, key, value, where)
        elif is_small_choice(other):
            self.each(other, lambda side: self.update(table, side))
        elif (pairs := self.elements(other)) is not None and all(
            isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs
        ):
            for key, value in pairs:
                self.set_item(table, key, value)
        else:
            self.spend(len(table))
            for key, value in list(table.items()):
                test = Operation("in", (key, other), self.here())
                replaced = Choice(test, (Item(other, key, self.here()), value), self.here())
                self.put(table, key, replaced, table.where(key))
            self.put(table, SPREAD, other)

    def lookup(self, table: dict[Any, Any], key: Any) -> Any:
        """A key's value, MISSING where it is absent."""
        if not self.is_key(key) or (isinstance(key, Symbol) and key not in table):
            return Item(table, key, self.here())
        if key not in table and SPREAD in table:
            return Item(table[SPREAD], key, self.here())
        return self.narrow(table.get(key, MISSING))

    def get_item(self, owner: Any, key: Any) -> Any:
        if is_small_choice(owner):
            return self.each(owner, lambda side: self.get_item(side, key))
        if is_small_choice(key) and not isinstance(owner, Symbolic):
            return self.each(key, lambda side: self.get_item(owner, side))
        if isinstance(owner, dict):
            found = self.lookup(owner, key)
            return (
                self.fault("KeyError", f"there is no key {render(key)}")
                if found is MISSING
                else self.present(found)
            )
        if (
            isinstance(owner, Namespace)
            and owner.cls is not None
            and owner.cls.fields
            and isinstance(key, int)
        ):
            owner = tuple(owner.attributes.values())
        if isinstance(key, int | slice) and (
            isinstance(owner, str | bytes | range)
            or (isinstance(owner, list | tuple) and self.is_exact(owner))
        ):
            try:
                found = owner[key]
            except PYTHON_ERRORS as error:
                return self.python_fault(error)
            return (
                self.new(found) if isinstance(key, slice) and isinstance(found, list) else self.narrow(found)
            )
        if owner == ENVIRON and isinstance(key, str):
            return self.environment(key, None)
        if isinstance(owner, Unknown):
            return owner
        item = Item(owner, key, self.here())
        return self.recalled(item, item) if isinstance(key, str) else item

    def set_item(self, owner: Any, key: Any, value: Any, position: Position | None = None) -> None:
        if is_small_choice(owner):
            self.each(owner, lambda side: self.set_item(side, key, value, position))
        elif isinstance(owner, Table):
            # An imported constant may spell any of the words that are keys already.
            if self.is_key(key) and not (isinstance(key, Symbol) and any(isinstance(k, str) for k in owner)):
                self.put(owner, key, value, position)
            elif is_small_choice(key):
                self.each(key, lambda side: self.set_item(owner, side, value, position))
            else:
                self.update(owner, Operation("dict", (key, value), self.here()))
        elif isinstance(owner, list):
            self.touch(owner)
            if isinstance(key, int) and self.is_exact(owner) and -len(owner) <= key < len(owner):
                owner[key] = value
            else:
                self.blur(owner)
        else:
            self.store(Item(owner, key, self.here()), value, remember=isinstance(key, str))

    def blur(self, owner: list[Any] | set[Any]) -> None:
        """A collection was changed in a way that cannot be followed."""
        self.touch(owner)
        owner.clear()
        run = Operation(
            "*", (Unknown("the collection is changed when the code runs", self.here()),), self.here()
        )
        owner.append(run) if isinstance(owner, list) else owner.add(run)

    def environment(self, name: str, default: Any) -> Any:
        found = default
        if name in self.inputs.given:
            self.claim(name)
            found = self.inputs.given[name]
        elif name in self.inputs.environment:
            found = self.inputs.environment[name]
        elif default is None:
            found = Unknown(f"the environment variable {name} is set outside the file", self.here(), (name,))
        return self.recalled(Item(ENVIRON, name), found)

    def store(self, target: Attribute | Item, value: Any, *, remember: bool) -> None:
        self.stores.append(
            Store(target, value, self.here(), tuple(self.guards), tuple(self.loops), len(self.calls))
        )
        if remember:
            self.spend(len(self.stored) // 4)
            self.put(self.stored, target, value)

    def recalled(self, target: Attribute | Item, default: Any) -> Any:
        found = self.narrow(self.stored.get(target, MISSING))
        return self.otherwise(found, default)


def _is_opaque(value: Any) -> bool:
    return isinstance(value, Symbolic) and not is_small_choice(value)


def _is_hashable(value: Any) -> bool:
    try:
        hash(value)
    except TypeError:
        return False
    return True
