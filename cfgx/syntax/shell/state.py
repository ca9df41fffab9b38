"""What a script has set so far, and how the two sides of an unknown test are merged."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.changed_files import ChangedFiles
from cfgx.syntax.shell.nodes import NOTHING, If, Node, Opaque, Test
from cfgx.syntax.shell.results import Hole, Several, Unseen
from cfgx.syntax.shell.text import HOLE, Indexed, Text, TextPiece, both, flat, gap, under

_FLAG = lazy_pattern(r"""(?:^|\s)["']?--?[A-Za-z]""")
_TOKEN = lazy_pattern(r"""\s*+(?:"[^"]*"|'[^']*'|\S)++""")


class Array:
    """An indexed or associative array. It is never changed once it is stored, so that states can share it."""

    __slots__ = ("associative", "items")

    def __init__(self, items: dict[int | str, Text], associative: bool = False) -> None:
        self.items = items
        self.associative = associative

    def keys(self) -> list[int | str]:
        newest_first = list(self.items)[::-1]
        return sorted(newest_first, key=_bucket) if self.associative else sorted(self.items)

    def values(self) -> list[Text]:
        return [self.items[key] for key in self.keys()]

    def doubt(self) -> Unknown | None:
        """Why the number of elements is not known."""
        for text in self.items.values():
            for piece in text:
                is_whole = piece.hole is not None and len(text) == 1 and not self.associative
                if piece.condition is not None or is_whole or isinstance(piece.hole, Several):
                    return piece.hole if piece.condition is None else piece.condition
        return None


def _bucket(key: int | str) -> int:
    """Bash 5.1 and later list an associative array by this hash of the key."""
    number = 2166136261
    for byte in str(key).encode(errors="replace"):
        number = (number * 16777619 ^ byte) % 1024
    return number


Value = Text | Array


def as_array(value: Value | None) -> Array:
    """Bash treats a plain variable as an array of one element."""
    if isinstance(value, Array):
        return value
    return Array({0: value} if value else {})


class ShellState:
    """All that a branch or a subshell can change, so that it can be copied and merged."""

    def __init__(self, folder: Text, files: ChangedFiles) -> None:
        self.variables: dict[str, Value] = {}
        self.exported: Mapping[str, Unknown | None] = {}
        """For each exported variable, why it may not be."""
        self.attributes: Mapping[str, str] = {}
        """The letters of `declare -i`, `-u`, `-l`, `-n` and `-r`."""
        self.unsure: Mapping[str, Unknown] = {}
        """Variables that stay unknown whatever is assigned to them."""
        self.unseen: Unseen = ()
        self.options: Mapping[str, bool | Unknown] = {}
        self.doubt: Unknown | None = None
        """Why nothing that is started from here on is known."""
        self.functions: dict[str, Node] = {}
        self.aliases: Mapping[str, Text] = {}
        self.traps: Mapping[str, tuple[Node, ...]] = {}
        self.arguments: tuple[Text, ...] = ()
        self.next_argument: int | None = None
        """The number of the script's positional that would follow `arguments`, if the user may pass more."""
        self.folder = folder
        self.pushed: tuple[Text, ...] | None = ()
        """The folders that `popd` goes back to, or None if they are not known."""
        self.output: Text | None = None
        """What has been printed, or None where nobody reads it."""
        self.input: Text | None = None
        self.files = files

    def copy(self) -> ShellState:
        """Only `variables` is changed in place; the other tables are replaced."""
        twin = copy.copy(self)
        twin.variables = dict(self.variables)
        return twin

    def absorb(self, other: ShellState, test: Unknown, position: Position) -> int:
        """Become what holds whichever way `test` goes. Gives the number of pieces compared."""
        work = 0
        for name in {**self.variables, **other.variables}:
            mine, theirs = self.variables.get(name), other.variables.get(name)
            if mine is not theirs:
                work += sum(
                    len(v.items) if isinstance(v, Array) else len(flat(v or ())) // 8 for v in (mine, theirs)
                )
                self.variables[name] = _merge(name, mine, theirs, test, position)
        self._absorb_declarations(other, test, position)
        if list(map(_identity, self.arguments)) != list(map(_identity, other.arguments)):
            longer = max(len(self.arguments), len(other.arguments))
            is_counted = len(self.arguments) == len(other.arguments)
            self.arguments = (under(gap(test, position), None if is_counted else test),) * longer
        if _identity(self.folder) != _identity(other.folder):
            self.lose_folder(test, position)
        if self.pushed != other.pushed:
            self.pushed = None
        if self.input != other.input:
            self.input = gap(test, position)
        return work + self.absorb_output(other, test, position)

    def absorb_output(self, other: ShellState, test: Unknown, position: Position) -> int:
        """The part of `absorb` that outlives a subshell."""
        work = 0
        if self.output is not None and other.output is not None and self.output is not other.output:
            work += len(self.output)
            self.output = _merge_texts("", self.output, other.output, test, position)
        if self.files is not other.files:
            self.files = self.files.merged(other.files, test, position)
        return work

    def lose_folder(self, reason: Unknown, position: Position) -> None:
        self.folder = gap(Hole(reason.reason, reason.position, reason.inputs, "PWD"), position)
        self.files = self.files.without_lost_folder()

    def _absorb_declarations(self, other: ShellState, test: Unknown, position: Position) -> None:
        if self.exported is not other.exported:
            self.exported = {
                name: both(self.exported.get(name, test), other.exported.get(name, test))
                for name in {**self.exported, **other.exported}
            }
        attributes, unsure = {**self.attributes, **other.attributes}, {**self.unsure, **other.unsure}
        for name in attributes:
            mine, theirs = set(self.attributes.get(name, "")), set(other.attributes.get(name, ""))
            attributes[name] = "".join(mine | theirs)
            if (mine ^ theirs) - {"r"}:
                unsure[name] = test
        self.attributes, self.unsure = attributes, unsure
        self.options = {
            name: value if self.options.get(name, False) == other.options.get(name, False) else test
            for name, value in {**self.options, **other.options}.items()
        }
        self.unseen = tuple(dict.fromkeys((*self.unseen, *other.unseen)))
        self.doubt = both(self.doubt, other.doubt)
        self.aliases = {**other.aliases, **self.aliases}
        if self.traps is not other.traps:
            self.traps = {
                signal: (*self.traps.get(signal, (NOTHING,)), *other.traps.get(signal, (NOTHING,)))[:8]
                for signal in {**self.traps, **other.traps}
            }
        if self.functions is not other.functions:
            undecided = Test([(Opaque(test.reason, TextPiece("", position)),)], False, position)
            functions = {**other.functions, **self.functions}
            for name in functions:
                first, second = self.functions.get(name, NOTHING), other.functions.get(name, NOTHING)
                if first is not second:
                    functions[name] = If([(undecided, first)], second)
            self.functions = functions


def looks_like_options(text: Text) -> bool:
    return _FLAG.search(flat(text)) is not None


def _identity(text: Text) -> Hashable:
    doubts = tuple(piece.hole for piece in text if piece.hole is not None)
    return flat(text), doubts, any(piece.condition is not None for piece in text)


class _BlamesTest(str):
    """A reason that names the undecided test already. Later tests on that value pass it on as it is."""


def undecided(text: Text) -> Unknown | None:
    """The test on which the whole of this text depends, so that it may even be empty."""
    hole = text[0].hole if flat(text) == HOLE else None
    return hole if hole is not None and isinstance(hole.reason, _BlamesTest) else None


def _unsettled(name: str, test: Unknown, position: Position, kind: type[Hole] = Hole) -> Text:
    # A test that only `--set test@LINE` settles is a poorer handle than the variable itself.
    inputs = tuple(dict.fromkeys(name if name and "@" in given else given for given in test.inputs))
    reason = test.reason
    if not isinstance(reason, _BlamesTest):
        reason = _BlamesTest(f"{name or 'the output'} depends on a test ({reason})")
    return gap(kind(reason, test.position, inputs, name), position)


def _merge(name: str, mine: Value | None, theirs: Value | None, test: Unknown, position: Position) -> Value:
    if isinstance(mine, Array) or isinstance(theirs, Array):
        first, second = as_array(mine), as_array(theirs)
        ours, others = first.values(), second.values()
        if not first.associative and any(map(looks_like_options, (*ours, *others))):
            return Array(dict(enumerate(_merge_options(ours, others, test))))
        items = {**second.items, **first.items}
        for key in items:
            if _identity(first.items.get(key, ())) != _identity(second.items.get(key, ())):
                is_in_both = key in first.items and key in second.items
                items[key] = _unsettled(name, test, position, Hole if is_in_both else Several)
        return Array(items, first.associative or second.associative)
    return _merge_texts(name, mine or (), theirs or (), test, position)


def _merge_texts(name: str, mine: Text, theirs: Text, test: Unknown, position: Position) -> Text:
    if _identity(mine) == _identity(theirs):
        # An empty variable on one side, and none on the other.
        return mine if bool(mine) == bool(theirs) else (TextPiece("", position, test),)
    if not looks_like_options(mine) and not looks_like_options(theirs):
        return _unsettled(name, test, position)
    pieces: list[TextPiece] = []
    for token in _merge_options(_tokens(mine), _tokens(theirs), test):
        if pieces and not token[0].text[:1].isspace():
            pieces.append(token[0].saying(" "))
        pieces.extend(token)
    if flat(mine)[-1:].isspace() or flat(theirs)[-1:].isspace():
        pieces.append(TextPiece(" ", position))
    return tuple(pieces)


def _tokens(text: Text) -> list[Text]:
    indexed = Indexed(text)
    return [indexed.cut(*match.span()) for match in _TOKEN.finditer(indexed.string.rstrip())]


def _key(token: Text) -> Hashable:
    solid = tuple(piece for piece in token if piece.text.strip())
    return flat(solid).strip(), _identity(solid)[1:]  # type: ignore[index]


def _merge_options(mine: list[Text], theirs: list[Text], test: Unknown) -> list[Text]:
    """Keep what both sides have; the rest, a flag together with its values, is there only under `test`."""
    shorter, longer = sorted((mine, theirs), key=len)
    if all(_key(a) == _key(b) for a, b in zip(shorter, longer, strict=False)):
        return [*shorter, *(under(token, test) for token in longer[len(shorter) :])]
    first, second = _groups(mine), _groups(theirs)
    in_first, in_second = {key for key, _ in first}, {key for key, _ in second}
    before: dict[Hashable, list[Text]] = {}
    waiting: list[Text] = []
    for key, group in second:
        if key in in_first:
            before.setdefault(key, []).extend(waiting)
            waiting = []
        else:
            waiting.extend(under(token, test) for token in group)
    merged: list[Text] = []
    for key, group in first:
        merged.extend(before.pop(key, ()))
        merged.extend(group if key in in_second else (under(token, test) for token in group))
    return merged + waiting


def _groups(tokens: list[Text]) -> list[tuple[Hashable, list[Text]]]:
    groups: list[list[Text]] = []
    in_flag = False
    for token in tokens:
        string = flat(token).strip()
        is_flag = _FLAG.match(string) is not None
        stands_alone = string.endswith(".py") or (string == HOLE and in_flag and len(groups[-1]) > 1)
        if is_flag or stands_alone or not in_flag:
            groups.append([])
            in_flag = is_flag
        groups[-1].append(token)
    return [(tuple(map(_key, group)), group) for group in groups]
