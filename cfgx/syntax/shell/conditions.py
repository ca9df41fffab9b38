"""`test`, `[ ... ]` and `[[ ... ]]`: true, false or unknown."""

from __future__ import annotations

import re

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell import patterns
from cfgx.syntax.shell.arithmetic import OPERATIONS
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.nodes import Literal, Parts, bare
from cfgx.syntax.shell.results import is_rooted
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.text import HOLE, Text, flat, is_filled, known, unset_names

Truth = bool | Unknown
_NUMERIC = {"-eq": "==", "-ne": "!=", "-lt": "<", "-le": "<=", "-gt": ">", "-ge": ">="}
_BINARY = frozenset({"=", "==", "!=", "<", ">", "=~", "-nt", "-ot", "-ef", *_NUMERIC})
_UNARY = lazy_pattern(r"-[a-zA-Z]")
_INTEGER = lazy_pattern(r"\s*[-+]?[0-9]{1,19}\s*")


class Malformed(Exception):
    """Bash would print an error, and the test would fail."""


def from_fields(fields: list[Text]) -> list[Parts]:
    """The expanded arguments of `[`, in the form that `[[` has them."""
    return [(Literal(field, False),) for field in fields]


class TestCommand:
    """Evaluates the words of one `[ ... ]`, or with `extended`, `[[ ... ]]`."""

    def __init__(self, shell: Expander, words: list[Parts], extended: bool) -> None:
        self.shell = shell
        self.words = words
        self.marks = [bare(word) for word in words]
        self.extended = extended
        self.or_mark, self.and_mark = ("||", "&&") if extended else ("-o", "-a")
        self.index = 0
        self.live = True

    def truth(self) -> Truth:
        try:
            value = self.connected(self.or_mark) if self.words else False
            if self.index < len(self.words):
                raise Malformed
        except Malformed:
            unknown = first_unknown(known(self.shell.text(word)) for word in self.words)
            if unknown is None:
                raise
            return unknown
        return value

    def mark(self, ahead: int = 0) -> str | None:
        return self.marks[self.index + ahead] if self.index + ahead < len(self.marks) else None

    def connected(self, connective: str) -> Truth:
        decisive = connective in ("||", "-o")
        live = self.live
        values: list[Truth] = []
        while True:
            values.append(self.connected(self.and_mark) if decisive else self.primary())
            self.live = self.live and values[-1] is not decisive
            if self.mark() != connective:
                break
            self.index += 1
        self.live = live
        if any(value is decisive for value in values):
            return decisive
        unknown = first_unknown(values)
        return not decisive if unknown is None else unknown

    def primary(self) -> Truth:
        left = len(self.words) - self.index
        if not left:
            raise Malformed
        mark, words = self.mark(), self.words[self.index : self.index + 3]
        if left > 2 and (operator := self.mark(1)) in _BINARY and operator:
            self.index += 3
            return self.live and self.binary(words[0], operator, words[2])
        self.index += 1
        if left > 1 and mark in ("!", "("):
            with self.shell.budget:
                value = self.primary() if mark == "!" else self.connected(self.or_mark)
            if mark == "!":
                return value if isinstance(value, Unknown) else not value
            if self.mark() != ")":
                raise Malformed
            self.index += 1
            return value
        if left > 1 and mark and _UNARY.fullmatch(mark):
            self.index += 1
            return self.live and self.unary(mark, self.shell.text(words[1]))
        return self.live and self.filled(self.shell.text(words[0]))

    def filled(self, text: Text) -> Truth:
        if names := unset_names(text):
            self.shell.take_as_unset(names)
            return False
        if is_filled(text):
            return True
        string = known(text)
        return string if isinstance(string, Unknown) else False

    def unary(self, operator: str, text: Text) -> Truth:
        shell = self.shell
        if operator == "-v":
            name, _, subscript = flat(text).rstrip("]").partition("[")
            value = shell.element(name, shell.say(subscript)) if subscript else shell.scalar(name)
            return bool(value) if isinstance(known(value), str) else self.filled(value)
        if operator in ("-n", "-z"):
            filled = self.filled(text)
            return filled if isinstance(filled, Unknown) else filled == (operator == "-n")
        if not flat(text):
            return False
        if operator in ("-e", "-f", "-r", "-s") and shell.has_file(text):
            written = shell.written_file(text) if operator == "-s" else None
            return written is None or self.filled(shell.state.files.content_of(written))
        return Unknown(
            f"`{operator} {shell.word(text).shown}` depends on the training machine", shell.position
        )

    def binary(self, first: Parts, operator: str, second: Parts) -> Truth:
        shell = self.shell
        left = shell.text(first)
        if operator in _NUMERIC:
            numbers = [self.number(text) for text in (left, shell.text(second))]
            unknown = first_unknown(numbers)
            return bool(OPERATIONS[_NUMERIC[operator]](*numbers)) if unknown is None else unknown  # type: ignore[arg-type]
        if operator[0] == "-":
            return Unknown(f"`{operator}` compares files of the training machine", shell.position)
        right = shell.text(second)
        one, other = known(left), known(right)
        if isinstance(one, Unknown) or isinstance(other, Unknown):
            if operator == "=~":
                shell.forget("it is what an unknown text matches", "BASH_REMATCH")
            return self.compare_unknown(left, operator, right)
        if one != other and any(is_rooted(piece.position) for piece in (*left, *right)):
            return Unknown("it depends on the folder that the script is started in", shell.position)
        if operator in ("<", ">"):
            return one < other if operator == "<" else one > other
        if operator == "=~":
            return self.search(one, str(shell.pattern(second, re.escape)))
        same = shell.fits(one, shell.pattern(second)) if self.extended else one == other
        return same if isinstance(same, Unknown) else same != (operator == "!=")

    def compare_unknown(self, left: Text, operator: str, right: Text) -> Truth:
        """`"$X" = ""` and `"x$X" = x` ask whether X is set."""
        holes = tuple(p for p in (*left, *right) if p.hole is not None or p.condition is not None)
        one, other = flat(left), flat(right)
        equal_if_empty = len(holes) == 1 and one.replace(HOLE, "") == other.replace(HOLE, "")
        if operator in ("=", "==", "!=") and equal_if_empty and unset_names(holes):
            self.shell.take_as_unset(unset_names(holes))
            return operator != "!="
        if operator in ("=", "==", "!=") and equal_if_empty and is_filled(holes):
            return operator == "!="
        unknown = known(holes)
        assert isinstance(unknown, Unknown)
        return unknown

    def number(self, text: Text) -> int | Unknown:
        if self.extended:
            return self.shell.calculate(text)
        string = known(text)
        if isinstance(string, str) and not _INTEGER.fullmatch(string):
            raise Malformed
        return int(string) if isinstance(string, str) else string

    def search(self, string: str, pattern: str) -> Truth:
        shell = self.shell
        ignores_case = shell.option("nocasematch")
        compiled = patterns.regex(pattern, True, len(string), shell.budget, re.I * (ignores_case is True))
        if compiled is None or isinstance(ignores_case, Unknown):
            shell.state.variables["BASH_REMATCH"] = shell.unknowable("it is not evaluated", "BASH_REMATCH")
            return Unknown("the regular expression is not evaluated", shell.position)
        match = compiled.search(string)
        groups = (match[0], *match.groups("")) if match else ()
        shell.state.variables["BASH_REMATCH"] = Array(dict(enumerate(map(shell.say, groups))))
        return match is not None
