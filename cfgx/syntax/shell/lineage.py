"""A reading that notes what each unknown value is computed from, so that an edit can be shown to keep it."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Iterator, Mapping
from contextlib import suppress

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.control import Step
from cfgx.syntax.shell.expansion import Segment
from cfgx.syntax.shell.interpreter import Shell
from cfgx.syntax.shell.nodes import (
    Arithmetic,
    Assignment,
    For,
    Node,
    Opaque,
    ParameterExpansion,
    Parts,
    Simple,
    Substitution,
    Test,
)
from cfgx.syntax.shell.results import Command, Word, find_written
from cfgx.syntax.shell.state import Value, as_array
from cfgx.syntax.shell.text import Text, TextPiece, flat
from cfgx.syntax.shell.traps import set_by_traps

_NAME = lazy_pattern(r"\b[A-Za-z_]\w*")
_SCRIPT = lazy_pattern(r"^\./|\.(?:py|sh|pl|awk)$")
_TEXT_FILE = lazy_pattern(r"\.(?:json|ya?ml|txt|env|conf|cfg|py|sh)$")


class Lineage(Shell):
    """Gives each unknown a stamp. In two readings, unknowns with one stamp have the same value."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        self.nodes: dict[int, Node] = {}
        """Those that ran, by their `id`."""
        self.values: dict[str, dict[str, None]] = {}
        """The values that each variable had where it was read."""
        self.positionals: dict[int, set[str]] = {}
        """Which of the script's own arguments a `$1` stood for, by the `id` of the expansion."""
        self.elements: set[tuple[str, str]] = set()
        """The elements of arrays that were read."""
        self._seeds: list[str] = []
        self._stamps: dict[int, tuple[Unknown, int]] = {}
        self._inputs: list[str] = []
        """All the text that has been expanded, in order."""
        self._doubts: list[Hashable] = []
        """The inputs of each undecided test."""
        self._stored: list[tuple[str, str]] = []
        self._turning: list[Hashable] = []
        """The inputs of each running loop whose number of turns is not known."""
        self._start = (0, 0)
        """How many inputs and doubts there were when the running command began."""
        self._calculating = self._substituting = False
        super().__init__(path, files, given)

    def stamp(self, unknown: Unknown) -> str:
        return f"<{self._stamps[id(unknown)][1] if id(unknown) in self._stamps else hash(unknown.reason)}>"

    def identity(self, word: Word) -> str:
        """The word's text, with stamps in place of what is unknown."""
        text = "".join(part if isinstance(part, str) else self.stamp(part) for part in word.parts)
        return text if word.condition is None else f"{text}?{self.stamp(word.condition)}"

    def run(self, node: Node) -> Number:
        self.nodes[id(node)] = node
        inputs, doubts, stored = len(self._inputs), len(self._doubts), len(self._stored)
        before, is_command = dict(self.state.variables), isinstance(node, Simple | Test)
        outer, self._start = self._start, (inputs, doubts)
        try:
            status = super().run(node)
        finally:
            self._start = outer
            for name, value in self.state.variables.items():
                if value is before.get(name):
                    continue
                if fresh := self._fresh(piece for text in as_array(value).values() for piece in text):
                    # After a branch, a variable depends on the tests and on what each side gave to it.
                    sides = [text for each, text in self._stored[stored:] if each == name]
                    own = self._inputs[inputs:] if is_command else [self._whole(before.get(name)), *sides]
                    self._mark(fresh, own, self._doubts[doubts:])
                self._stored.append((name, self._whole(value)))
        if isinstance(node, Simple) and any(each.name in ("RANDOM", "SECONDS") for each in node.assignments):
            self._seeds += self._inputs[inputs:]
        if is_command and isinstance(status, Unknown):
            self._doubts.append(tuple(self._inputs[inputs:]))
        return status

    def matches(self, subject: Text, words: list[Parts]) -> Number:
        start = len(self._inputs)
        status = super().matches(subject, words)
        if isinstance(status, Unknown):
            self._doubts.append((self._spelled(subject), *self._inputs[start:]))
        return status

    def loop_items(self, node: For) -> Iterator[tuple[Text, Unknown | None]]:
        """Where the items are not known, they decide the loop's variable and all that its turns set."""
        start = len(self._inputs)
        for item, doubt in super().loop_items(node):
            if doubt is not None:
                self._doubts.append(tuple(self._inputs[start:]))
            yield item, doubt

    def any_turns(self, doubt: Unknown, turn: Step, counter: str = "") -> Number:
        self._turning.append(self._doubts[-1] if self._doubts else None)
        try:
            return super().any_turns(doubt, turn, counter)
        finally:
            self._turning.pop()

    def assign(self, node: Assignment, value: Value) -> None:
        """Stamped at once, since the same command may read it, as in `A=$(...) B=$A`."""
        super().assign(node, value)
        texts = as_array(self.state.variables.get(node.name)).values()
        fresh = self._fresh(piece for text in texts for piece in text)
        self._mark(fresh, self._inputs[self._start[0] :], self._doubts[self._start[1] :])

    def lookup(self, name: str) -> Value:
        value = super().lookup(name)
        if name in self.state.variables or name.isdecimal():
            self.values.setdefault(name, {})[self._whole(value)] = None
        return value

    def element(self, name: str, subscript: Text) -> Text:
        variable = self.state.variables.get(flat(subscript))
        self.elements.add((name, self._whole(variable) or flat(subscript)))
        return super().element(name, subscript)

    def segments(self, parts: Parts) -> list[Segment]:
        segments = super().segments(parts)
        self._inputs.append(self._spelled(piece for text, _ in segments for piece in text))
        return segments

    def parameter(self, part: ParameterExpansion) -> list[Segment]:
        start, state = len(self._inputs), self.state
        if part.name.isdecimal() and int(part.name) and state.next_argument is not None:
            number = int(part.name) + state.next_argument - len(state.arguments) - 1
            self.positionals.setdefault(id(part), set()).add(str(number))
        segments = super().parameter(part)
        if fresh := self._fresh(piece for text, _ in segments for piece in text):
            seeds = self._seeds if part.name in ("RANDOM", "SECONDS") else ()
            value = self._whole(self.lookup(part.name))
            self._mark(fresh, [value, part.operator, *seeds, *self._inputs[start:]])
        return segments

    def computed(self, part: Arithmetic | Substitution | Opaque, name: str) -> Text:
        start, outer = len(self._inputs), self._substituting
        self._substituting |= isinstance(part, Substitution)
        try:
            text = super().computed(part, name)
        finally:
            self._substituting = outer
        self._mark(self._fresh(text), self._inputs[start:])
        return text

    def calculate(self, text: Text) -> Number:
        """`N * 2` has the same inputs as `8 * 2`, where N is 8."""
        if self._calculating:
            return super().calculate(text)
        spelled = self._spelled(text)
        if self._inputs[-1:] == [spelled]:
            self._inputs.pop()
        variables = self.state.variables
        self._inputs.append(_NAME.sub(lambda name: self._whole(variables.get(name[0])) or name[0], spelled))
        self._calculating = True
        try:
            return super().calculate(text)
        finally:
            self._calculating = False

    def dispatch(self, fields: list[Text]) -> Number:
        self._inputs.append(self._spelled(self.state.input or ()))
        return super().dispatch(fields)

    def record(self, command: Command, fields: list[Text]) -> None:
        """A program's output also depends on its environment and the files that it is given."""
        super().record(command, fields)
        words = list(map(flat, fields))
        named, is_script = set(_NAME.findall(" ".join(words))), any(map(_SCRIPT.search, words))
        self._inputs += (self.identity(w) for n, w in command.environment.items() if is_script or n in named)
        for field in fields if self._substituting else ():
            with suppress(CfgxError):
                if _TEXT_FILE.search(flat(field)) or find_written(
                    command.written, self.word(field), command.folder
                ):
                    self._inputs.append(self._spelled(self.read_file(field) or ()))

    def _fresh(self, pieces: Iterable[TextPiece]) -> list[TextPiece]:
        return [
            piece
            for piece in pieces
            if any(
                each is not None and id(each) not in self._stamps for each in (piece.hole, piece.condition)
            )
        ]

    def _mark(self, pieces: list[TextPiece], inputs: list[str], doubts: Iterable[Hashable] = ()) -> None:
        if not pieces:
            return
        tests = tuple(doubts)
        inputs = [*inputs, *map(str, self._turning)]
        names = {getattr(piece.hole, "name", "") for piece in pieces}
        # A variable that stays unknown hides what was assigned to it.
        inputs += [text for name, text in self._stored if name in names and name in self.state.unsure]
        if self.state.traps and names & set_by_traps(self):
            # A trap's code is not followed, so it may have read any variable.
            values = self.state.variables.items()
            inputs = [*inputs, *(self._whole(value) for name, value in values if name not in names)]
        for piece in pieces:
            for unknown, sources in ((piece.hole, (*inputs, *tests)), (piece.condition, tests or (*inputs,))):
                if unknown is not None:
                    self._stamps.setdefault(id(unknown), (unknown, hash((unknown.reason, sources))))

    def _spelled(self, pieces: Iterable[TextPiece]) -> str:
        return "".join(
            (piece.text if piece.hole is None else self.stamp(piece.hole))
            + ("" if piece.condition is None else self.stamp(piece.condition))
            for piece in pieces
        )

    def _whole(self, value: Value | None) -> str:
        return " ".join(map(self._spelled, as_array(value).values()))
