"""Bash's integer arithmetic, with unknown operands."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell.limits import MAX_ARITHMETIC, ShellBudget
from cfgx.syntax.shell.text import Masks, Text

Number = int | Unknown
Place = tuple[str, str | None]
"""A variable's name and subscript."""

_TOKEN = lazy_pattern(
    r"[A-Za-z_]\w*(?:\[[^\]]*\])?|\d[\w#]*|\*\*|\+\+|--|&&|\|\||(?:<<|>>|[-+*/%&|^<>=!])=?|\S", re.A
)
_LEVELS = ("||", "&&", "|", "^", "&", "== !=", "< > <= >=", "<< >>", "+ -", "* / %", "**")
_PRECEDENCE = {symbol: level for level, symbols in enumerate(_LEVELS) for symbol in symbols.split()}
_ASSIGNMENTS = frozenset({"=", "+=", "-=", "*=", "/=", "%=", "<<=", ">>=", "&=", "|=", "^="})


class BadArithmetic(Exception):
    """Bash would print an error here."""


def quotient(left: int, right: int) -> int:
    if not right:
        raise BadArithmetic("division by zero")
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _power(left: int, right: int) -> int:
    if right < 0:
        raise BadArithmetic("a negative exponent")
    return pow(left, right, 2**64)


OPERATIONS: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": quotient,
    "%": lambda left, right: left - right * quotient(left, right),
    "**": _power,
    "<<": lambda left, right: left << right % 64,
    ">>": lambda left, right: left >> right % 64,
    "&": operator.and_,
    "|": operator.or_,
    "^": operator.xor,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}


def _wrap(number: int) -> int:
    return (number + 2**63) % 2**64 - 2**63


def _apply(symbol: str, left: Number, right: Number) -> Number:
    if isinstance(left, int) and isinstance(right, int):
        return _wrap(OPERATIONS[symbol](left, right))
    if symbol in ("&&", "||") and isinstance(right, int) and bool(right) == (symbol == "||"):
        return int(bool(right))
    unknown = first_unknown((left, right))
    assert unknown is not None
    return unknown


def _constant(token: str) -> int:
    base, mark, digits = token.partition("#")
    try:
        if "_" in token:
            raise ValueError
        if mark:
            return _wrap(int(digits, int(base)))
        if token[:2] in ("0x", "0X"):
            return _wrap(int(token, 16))
        return _wrap(int(token, 8 if token[0] == "0" else 10))
    except ValueError:
        raise BadArithmetic(f"{token} is not an integer") from None


class Calculation:
    """Evaluates one `$(( ... ))` as it parses it.

    `live` is false on the side of `&&`, `||` or `?:` that is not taken.
    """

    def __init__(
        self,
        text: Text,
        budget: ShellBudget,
        load: Callable[[Place, bool], Number],
        store: Callable[[Place, Number], None],
    ) -> None:
        self.masks = Masks()
        string = self.masks.hide(text)
        if len(string) > MAX_ARITHMETIC:
            raise budget.exceeded("this arithmetic has", MAX_ARITHMETIC, "characters")
        self.tokens = ["", *reversed(_TOKEN.findall(string))]
        self.budget = budget
        self.load = load
        self.store = store
        self.live = True
        self.doubt: Unknown | None = None
        budget.spend(1 + len(self.tokens) // 3)

    def result(self) -> Number:
        try:
            value = self.sequence() if self.tokens[-1] else 0
            if self.tokens[-1]:
                raise BadArithmetic(f"unexpected {self.tokens[-1]!r}")
        except BadArithmetic:
            unknown = first_unknown(self.masks.holes.values())
            if unknown is None:
                raise
            return unknown
        return value

    def take(self, *tokens: str) -> str:
        return self.tokens.pop() if self.tokens[-1] in tokens else ""

    def expect(self, token: str) -> None:
        if not self.take(token):
            raise BadArithmetic(f"{token!r} is missing")

    def sequence(self) -> Number:
        value = self.assignment()
        while self.take(","):
            value = self.assignment()
        return value

    def assignment(self) -> Number:
        with self.budget:
            if len(self.tokens) > 2 and self.tokens[-2] in _ASSIGNMENTS:
                place, symbol = self.place(), self.tokens.pop()
                return self.update(place, symbol[:-1], self.assignment())
            test = self.binary(0)
            if not self.take("?"):
                return test
            chosen = self.side(test, True, self.sequence)
            self.expect(":")
            other = self.side(test, False, self.assignment)
            if isinstance(test, Unknown):
                return test
            return chosen if test else other

    def side(self, test: Number, wanted: bool, parse: Callable[[], Number]) -> Number:
        before = self.live, self.doubt
        if isinstance(test, Unknown):
            self.doubt = test
        else:
            self.live = self.live and bool(test) == wanted
        value = parse()
        self.live, self.doubt = before
        return value

    def binary(self, lowest: int) -> Number:
        left = self.unary()
        while (level := _PRECEDENCE.get(self.tokens[-1], -1)) >= lowest or self.split_signs(lowest):
            if level < lowest:
                continue
            symbol = self.tokens.pop()
            with self.budget:
                if symbol in ("&&", "||"):
                    right = self.side(left, symbol == "&&", lambda: self.binary(level + 1))
                else:
                    right = self.binary(level + (symbol != "**"))
            left = _apply(symbol, left, right) if self.live else 0
        return left

    def split_signs(self, lowest: int) -> bool:
        """`1--2` is a subtraction of a negative number."""
        if self.tokens[-1] not in ("++", "--"):
            return False
        self.tokens[-1:] = list(self.tokens[-1])
        return _PRECEDENCE["+"] >= lowest

    def unary(self) -> Number:
        if self.tokens[-1] in ("++", "--") and self.tokens[-2][:1].isidentifier():
            symbol = self.tokens.pop()[0]
            return self.update(self.place(), symbol, 1)
        if symbol := self.take("-", "+", "!", "~", "++", "--"):
            with self.budget:
                value = self.unary()
            symbol, left = {"-": ("-", 0), "!": ("==", 0), "~": ("^", -1)}.get(symbol, ("+", 0))
            return _apply(symbol, left, value)
        if self.take("("):
            value = self.sequence()
            self.expect(")")
            return value
        if self.tokens[-1] in self.masks.holes:
            return self.masks.holes[self.tokens.pop()]
        if self.tokens[-1][:1].isdigit():
            return _constant(self.tokens.pop())
        place = self.place()
        if symbol := self.take("++", "--"):
            return _apply("-" if symbol == "++" else "+", self.update(place, symbol[0], 1), 1)
        return self.load(place, False) if self.live else 0

    def place(self) -> Place:
        name, bracket, subscript = self.tokens[-1].partition("[")
        if not name.isidentifier() or any(mask in subscript for mask in self.masks.holes):
            raise BadArithmetic(f"unexpected {name!r}" if name else "an operand is missing")
        self.tokens.pop()
        return name, subscript[:-1] if bracket else None

    def update(self, place: Place, symbol: str, value: Number) -> Number:
        if not self.live:
            return 0
        if symbol:
            value = _apply(symbol, self.load(place, symbol in "+-"), value)
        self.store(place, value if self.doubt is None else self.doubt)
        return value
