"""The arguments and variables with which a caller can send a script down its other branches."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from cfgx.syntax.shell.lineage import Lineage
from cfgx.syntax.shell.nodes import (
    Arithmetic,
    Assignment,
    Case,
    Chain,
    For,
    If,
    Literal,
    Node,
    ParameterExpansion,
    Parts,
    Simple,
    Test,
)
from cfgx.syntax.shell.state import Array
from cfgx.syntax.shell.usage import ARGUMENTS, literal_text, names_read, plain, walk

_ANY, _OTHER = "1", "other"
_COUNT = "#"
_SET_BY_BASH = ("PWD", "OLDPWD", "HOME", "USER", "IFS", "OPTIND", "PIPESTATUS", "BASH_REMATCH")
_EQUALITY = ("=", "==", "!=", "=~")
_ORDER = ("-eq", "-ne", "-lt", "-le", "-gt", "-ge")
_CHOSEN_FILE = (".sh", ".bash", ".env", ".conf", ".json", ".yaml", ".yml", ".py")


class Switch(NamedTuple):
    """Inputs, as `--set` gives them, that may lead to another branch."""

    values: dict[str, str]
    is_live: bool = True
    """False for a constant of the script, which only an edit would change."""


class Switches:
    """Looks at the commands that ran in one reading."""

    def __init__(self, shell: Lineage) -> None:
        self._shell = shell
        self._commands = [
            node for node in shell.nodes.values() if isinstance(node, Simple | Test | Case | For)
        ]
        self._assigned: dict[str, list[Assignment]] = {}
        self._flows: dict[str, set[str]] = {}
        self._copies: dict[str, set[str]] = {}
        self._functions = {
            id(part): name for name, body in shell.state.functions.items() for part in walk(body)
        }
        numbers = [name for name in shell.given if name.isdecimal()]
        self._next = max(map(int, numbers), default=0) + 1
        self._flows["OPTARG"] = self._copies["OPTARG"] = {n for n in numbers if shell.given[n][:1] != "-"}
        for node in self._commands:
            if isinstance(node, Simple):
                self._note_flows(node)
            elif isinstance(node, For):
                self._flows.setdefault(node.name, set()).update(self._names(node.words))

    def __iter__(self) -> Iterator[Switch]:
        given = self._shell.given
        for name in given:
            if name.startswith("test@"):
                yield from (Switch({name: truth}) for truth in ("true", "false"))
        for node in self._commands:
            if isinstance(node, Simple):
                yield from self._options(node)
            together: dict[str, str] = {}
            for names, values, is_by_name in self._tests(node):
                sources = sorted(_reachable(names, self._flows))
                for name in filter(self._is_input, sources):
                    yield from (Switch({name: value}) for value in values if given.get(name) != value)
                    together |= dict.fromkeys([name] if values and is_by_name else (), "".join(values[:1]))
                for name in filter(self._is_constant, sources) if is_by_name else ():
                    yield from (Switch({name: value}, False) for value in values if value != _OTHER)
                if _COUNT in sources:
                    yield Switch({str(self._next): _ANY})
            if len(together) > 1:  # `[[ $A = 1 && $B = 1 ]]`
                yield Switch(together)

    def copied_from(self, name: str) -> set[str]:
        """The variable itself, and those whose value it may have taken unchanged."""
        return _reachable({name}, self._copies)

    def guarded(self) -> Iterator[Node]:
        """The bodies of the branches that the script's inputs choose among."""
        for node in self._shell.nodes.values():
            arms: list[tuple[object, Node]] = []
            if isinstance(node, Case):
                arms = [(node.subject, arm[1]) for arm in node.arms]
            elif isinstance(node, If):
                arms = [*node.arms, *([(node.arms[-1][0], node.otherwise)] if node.otherwise else [])]
            elif isinstance(node, Chain):
                arms = [(node.first, body) for _, body in node.rest]
            for test, body in arms:
                if not self._compares_order(test) and any(
                    map(self._is_input, _reachable(self._names(test), self._flows))
                ):
                    yield body

    def _compares_order(self, test: object) -> bool:
        """A limit on a computed number may hold for every input."""
        return re.search(r"-[lg][te]\b|[<>]", literal_text(test)) is not None

    def _is_input(self, name: str) -> bool:
        shell = self._shell
        if name in _SET_BY_BASH:
            return False
        is_outside = name.isidentifier() and name not in self._flows and name not in shell.state.variables
        return name.isdecimal() or name in shell.given or name in shell.defaulted or is_outside

    def _is_constant(self, name: str) -> bool:
        return len(self._assigned.get(name, ())) == 1 and not self._flows[name] and not self._is_input(name)

    def _names(self, tree: object) -> set[str]:
        """`1` is the script's own first argument, `f$1` is a function's, and `$1` is another script's."""
        found = names_read(tree)
        if ARGUMENTS not in found and _COUNT not in found:
            return found
        found.discard(ARGUMENTS)
        for part in walk(tree):
            if isinstance(part, ParameterExpansion) and part.name.isdecimal():
                found |= self._shell.positionals.get(
                    id(part), {f"{self._functions.get(id(part), '')}${part.name}"}
                )
            elif isinstance(part, ParameterExpansion) and part.name in ("#", "@", "*"):
                found |= {_COUNT} if part.name == "#" else set(map(str, range(1, max(self._next, 2))))
        return found

    def _note_flows(self, node: Simple) -> None:
        words = [word for word in node.words if not isinstance(word, Assignment)]
        for each in (*node.assignments, *(word for word in node.words if isinstance(word, Assignment))):
            self._assigned.setdefault(each.name, []).append(each)
            self._note_flow(each.name, each.value, each.elements)
        names = list(map(plain, words))
        scripts = (
            at for at, name in enumerate(names) if name.endswith((".sh", ".bash", ".slurm", ".sbatch"))
        )
        callee = 0 if names and names[0] in self._shell.state.functions else next(scripts, len(words))
        for number, word in enumerate(words[callee + 1 :], 1):
            self._note_flow(f"{names[0] * (names[0] in self._shell.state.functions)}${number}", word)

    def _note_flow(self, name: str, value: Parts, elements: object = None) -> None:
        self._flows.setdefault(name, set()).update(self._names((value, elements)))
        parts = [part for part in walk(value) if isinstance(part, ParameterExpansion)]
        if plain(value) == "$" and parts and parts[0] in value and parts[0].subscript is None:
            self._copies.setdefault(name, set()).update(self._names(value))

    def _options(self, node: Simple) -> Iterator[Switch]:
        words = [plain(word) for word in node.words if not isinstance(word, Assignment)]
        for letter, takes_value in re.findall(r"(\w)(:?)", "".join(words[1:2])) if "getopts" in words else ():
            added = [f"-{letter}", _ANY] if takes_value else [f"-{letter}"]
            if added[0] not in self._shell.given.values():
                yield Switch({str(number): word for number, word in enumerate(added, self._next)})

    def _tests(self, node: Simple | Test | Case | For) -> Iterator[tuple[set[str], list[str], bool]]:
        """What each test reads, the values that it tells apart, and whether those are names."""
        if isinstance(node, Case):
            patterns = [plain(word) for arm in node.arms for word in arm[0]]
            yield self._names(node.subject), _matching(patterns, plain(node.subject)), True
        elif isinstance(node, For) and ARGUMENTS in names_read(node.words):
            yield {_COUNT}, [], False
        words = [node.subject] if isinstance(node, Case) else node.words
        plain_words = [word for word in words if not isinstance(word, Assignment)]
        texts = list(map(plain, plain_words))
        if isinstance(node, Test) and node.arithmetic:
            names = names_read(node) - {ARGUMENTS} | self._names(words)
            yield names, _around(re.findall(r"\b\d+\b", literal_text(words))), False
        elif isinstance(node, Test) or (isinstance(node, Simple) and texts[:1] in (["["], ["test"])):
            yield from self._comparisons(plain_words, texts)
        elif isinstance(node, Simple) and texts == ["$"] and len(self._names(words)) == 1:
            is_truth = any({"true", "false"} & {*self._shell.values.get(n, ())} for n in self._names(words))
            yield self._names(words), ["true", "false"] if is_truth else [], True
        assignments = [each for each in words if isinstance(each, Assignment)]
        assignments += node.assignments if isinstance(node, Simple) else []
        for word in (*plain_words, *(each.value for each in assignments)):
            yield from self._selections(word)

    def _comparisons(
        self, words: list[Parts], texts: list[str]
    ) -> Iterator[tuple[set[str], list[str], bool]]:
        for at, word in enumerate(words):
            if not (names := self._names(word) | ({texts[at]} if texts[at - 1] == "-v" else set())):
                continue
            sides = [
                (texts[at + step], texts[at + 2 * step])
                for step in (1, -1)
                if 0 <= at + 2 * step < len(texts)
            ]
            operator, other = next((side for side in sides if side[0] in _EQUALITY + _ORDER), ("", ""))
            if operator in _ORDER:
                yield names, _around([other]), False
            elif operator:
                patterns = re.sub(r"\.\*|[$^()\\]", "", other).split("|") if operator == "=~" else [other]
                yield names, _matching(patterns, texts[at]), True
            elif texts[at - 1] in ("-n", "-z", "-v") or not re.fullmatch(r"-[b-np-zA-Z]", texts[at - 1]):
                yield names, [_ANY], False

    def _selections(self, word: Parts) -> Iterator[tuple[set[str], list[str], bool]]:
        """A value may choose without a test: an element of an array, a variable, a function or a file."""
        shell = self._shell
        if all(isinstance(part, Literal) for part in word):
            return
        for part in walk(word, substitutions=False):
            if isinstance(part, ParameterExpansion):
                array = shell.state.variables.get(part.name)
                if part.operator[-1:] == "+":
                    yield self._names(part._replace(operands=())), [_ANY], False
                if part.subscript and isinstance(array, Array):
                    index = Arithmetic(part.subscript, part.at, False, part.span) if part.span else ()
                    names = self._names(part.subscript if array.associative else index)
                    yield names, list(map(str, array.items)), array.associative
        spelled = plain(word)
        head, mark, tail = posixpath.basename(spelled).partition("$")
        if not mark or "$" in tail:
            return
        names = self._names([part for part in word if not isinstance(part, Literal)][-1:])
        is_name = len(head + tail) > 2 and "/" not in spelled
        choices: Iterable[str] = (*shell.state.variables, *shell.state.functions) if is_name else ()
        if tail.endswith(_CHOSEN_FILE):
            choices = map(posixpath.basename, self._files_like(head, tail))
        pattern = f"{re.escape(head)}(.+){re.escape(tail)}"
        yield names, [match[1] for each in choices if (match := re.fullmatch(pattern, each))], True

    def _files_like(self, head: str, tail: str) -> Iterator[str]:
        """Those beside a file that a command was given under such a name."""
        shell = self._shell
        named = (each for command in shell.commands for each in command.words)
        values = (each.after(each.prefix.find("=") + 1).shown for each in named)
        paths = [*shell.files.opened, *(shell.find_file(shell.say(v)) for v in values if v.endswith(tail))]
        for path in filter(None, paths):
            if posixpath.basename(path).startswith(head) and path.endswith(tail) and path != shell.path:
                yield from (
                    each for each in shell.files.listing(posixpath.dirname(path)) if each != shell.path
                )


def _reachable(names: set[str], edges: dict[str, set[str]]) -> set[str]:
    found, pending = set(names), list(names)
    while pending:
        fresh = edges.get(pending.pop(), set()) - found
        found |= fresh
        pending += fresh
    return found


def _matching(patterns: list[str], subject: str) -> list[str]:
    """A value for each pattern, and one that matches none. `x$A` matches `xyes` where A is yes."""
    head, tail = subject.partition("$")[0], subject.rpartition("$")[2]
    samples = (
        re.sub(r"\[(\w)[^]]*\]|\*", r"\1", each).replace("?", "1") for each in patterns if "$" not in each
    )
    return [*filter(None, (each.removeprefix(head).removesuffix(tail) for each in samples)), _OTHER]


def _around(numbers: list[str]) -> list[str]:
    near = (int(each) + step for each in numbers if each.isdecimal() for step in (0, 1, -1))
    return [str(number) for number in near if number >= 0]
