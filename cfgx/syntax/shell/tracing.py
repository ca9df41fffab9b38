"""A reading that also notes how the script got to each command, and which expansion gave each text."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from cfgx.base.files import Files
from cfgx.base.values import Position
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.expansion import BREAK, QUOTED, Segment
from cfgx.syntax.shell.interpreter import Shell
from cfgx.syntax.shell.nodes import Arithmetic, Node, Opaque, ParameterExpansion, Substitution
from cfgx.syntax.shell.results import Command, Word
from cfgx.syntax.shell.state import Array, Value, looks_like_options
from cfgx.syntax.shell.text import Text, flat, known
from cfgx.syntax.shell.usage import ARGUMENTS, names_read


class Frame(NamedTuple):
    """A node that is running."""

    node: Node
    script_name: str
    """What `$0` is there."""
    has_script_arguments: bool
    """Whether `$1` is an argument of the outermost script."""


class Expansion(NamedTuple):
    """One evaluation of a `$...`."""

    part: ParameterExpansion | Arithmetic | Substitution
    value: str
    seen: dict[str, Hashable]
    """The `state_of` each variable that it read."""
    frame: Frame


@dataclass(frozen=True, slots=True, kw_only=True, eq=False)
class Expanded(Position):
    """The position of text that an expansion gave. It follows the text wherever the script copies it."""

    expansion: Expansion
    inner: Position
    """The position that the text had before, which may be another expansion's."""
    is_split: bool = False
    """Whether the text has been split into words since."""


class Start(NamedTuple):
    """A program that the script starts, and the state of the shell at that time."""

    command: Command
    fields: list[Text]
    frames: tuple[Frame, ...]
    variables: Mapping[str, Value]
    arguments: Hashable
    folder: str


def state_of(value: Value | None) -> Hashable:
    texts = value.values() if isinstance(value, Array) else [value or ()]
    return tuple((flat(text), *(piece.hole for piece in text if piece.hole is not None)) for text in texts)


def all_expansions(text: Text) -> Iterator[Expansion]:
    """Those that gave a piece of the text, the outermost first."""
    for piece in text:
        mark = piece.position
        while isinstance(mark, Expanded):
            yield mark.expansion
            mark = mark.inner


class Tracer(Shell):
    """Its tables are keyed by the `id` of a node."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        super().__init__(path, files, given)
        self._trees: list[Node] = []
        """All that was parsed, kept so that no `id` is used twice."""
        self.frames: list[Frame] = []
        self.starts: list[Start] = []
        self.fields_of: dict[int, list[Text]] = {}
        """The expanded words of each simple command that ran."""
        self.parsed: dict[int, Node] = {}
        """The code that a `source` or an `eval` ran."""
        self.numbers: dict[int, str] = {}
        """Which of the script's arguments a `$1` stood for, after any `shift`."""
        self.defaults: dict[str, str] = {}
        """The first value that the script gave to each variable that it found unset."""
        self.writes: list[tuple[str, tuple[Frame, ...]]] = []
        self.submitted: list[Text] = []
        """The script itself, and each that it hands to `sbatch`."""

    def run(self, node: Node) -> Number:
        state = self.state
        is_given = all(not piece.position.line for argument in state.arguments for piece in argument)
        self.frames.append(Frame(node, self.script_name, state.next_argument is not None and is_given))
        try:
            return super().run(node)
        finally:
            self.frames.pop()

    def parse(self, text: Text) -> Node:
        node = super().parse(text)
        self._trees.append(node)
        if self.frames:
            self.parsed.setdefault(id(self.frames[-1].node), node)
        return node

    def submit(self, script: Text, options: Sequence[Word] = ()) -> None:
        self.submitted.append(script)
        super().submit(script, options)

    def dispatch(self, fields: list[Text]) -> Number:
        self.fields_of.setdefault(id(self.frames[-1].node), fields)
        return super().dispatch(fields)

    def record(self, command: Command, fields: list[Text]) -> None:
        super().record(command, fields)
        variables, folder = dict(self.state.variables), flat(self.state.folder)
        self.starts.append(Start(command, fields, tuple(self.frames), variables, self._arguments(), folder))

    def write_file(self, name: Text, content: Text, append: bool = False) -> None:
        self.writes.append((self.key_of(name), tuple(self.frames)))
        super().write_file(name, content, append)

    def store(self, name: str, value: Text, subscript: Text | None = None) -> None:
        if name in self.defaulted:
            self._note_default(name, value)
        super().store(name, value, subscript)

    def parameter(self, part: ParameterExpansion) -> list[Segment]:
        name, following = part.name, self.state.next_argument
        if name.isdecimal() and int(name) and following and self.frames[-1].has_script_arguments:
            name = self.numbers[id(part)] = str(int(name) + following - len(self.state.arguments) - 1)
        segments = super().parameter(part)
        whole = tuple(piece for text, _ in segments for piece in text)
        if part.operator[-1:] in ("-", "=") and name in self.defaulted:
            self._note_default(name, whole)
        if name in ("@", "*") or (expansion := self._expansion(part, whole)) is None:
            return segments
        return [(text if kind == BREAK else _marked(text, expansion), kind) for text, kind in segments]

    def computed(self, part: Arithmetic | Substitution | Opaque, name: str) -> Text:
        text = super().computed(part, name)
        expansion = None if isinstance(part, Opaque) else self._expansion(part, text)
        return text if expansion is None else _marked(text, expansion)

    def split(self, segments: Iterable[Segment]) -> Iterator[Text]:
        return super().split((text if kind == QUOTED else _split(text), kind) for text, kind in segments)

    def _note_default(self, name: str, value: Text) -> None:
        if isinstance(string := known(value), str) and string:
            self.defaults.setdefault(name, string)

    def _arguments(self) -> Hashable:
        is_own = self.frames[-1].has_script_arguments
        return (len(self.state.arguments), self.state.next_argument) if is_own else None

    def _expansion(
        self, part: ParameterExpansion | Arithmetic | Substitution, text: Text
    ) -> Expansion | None:
        """None for a string of options or a command, whose values keep their own expansions."""
        value = flat(text)
        if part.span is None or looks_like_options(text) or ".py " in value:
            return None
        seen = {name: state_of(self.state.variables.get(name)) for name in names_read(part)}
        if ARGUMENTS in seen:
            seen[ARGUMENTS] = self._arguments()
        if "PWD" in seen or isinstance(part, Substitution):
            seen["PWD"] = flat(self.state.folder)
        return Expansion(part, value, seen, self.frames[-1])


def _marked(text: Text, expansion: Expansion) -> Text:
    places = (piece.position for piece in text)
    marks = (Expanded(at.path, at.line, expansion=expansion, inner=at) for at in places)
    return tuple(piece._replace(position=mark) for piece, mark in zip(text, marks, strict=True))


def _split(text: Text) -> Text:
    return tuple(
        piece._replace(
            position=Expanded(at.path, at.line, expansion=at.expansion, inner=at.inner, is_split=True)
        )
        if isinstance(at := piece.position, Expanded)
        else piece
        for piece in text
    )
