"""Expands words: parameters, arithmetic, command substitution and word splitting."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown, first_unknown
from cfgx.syntax.shell import patterns
from cfgx.syntax.shell.braces import expand_braces
from cfgx.syntax.shell.file_access import FileAccess
from cfgx.syntax.shell.nodes import (
    Arithmetic,
    Literal,
    Node,
    Opaque,
    ParameterExpansion,
    Parts,
    Substitution,
    bare,
)
from cfgx.syntax.shell.results import Hole, Listing, is_rooted
from cfgx.syntax.shell.state import Array, as_array, looks_like_options
from cfgx.syntax.shell.text import (
    HOLE,
    Text,
    TextPiece,
    flat,
    gap,
    is_filled,
    joined,
    known,
    size,
    under,
    unset_names,
)
from cfgx.syntax.shell.variables import Miscalculated

QUOTED, PLAIN, SPLIT, BREAK = range(4)
Segment = tuple[Text, int]
"""Expanded text, and how it takes part in word splitting. A BREAK lies between the elements of `"$@"`."""

_EXTENDED_GLOB = lazy_pattern(r"[@!+*?]\(")
_GLOB = lazy_pattern(r"[*?]|\[[^]]+\]")
_REFERENCE = lazy_pattern(r"([A-Za-z_]\w*|\d{1,9})(?:\[(.+)\])?", re.A)


@lru_cache(maxsize=16)
def separators(ifs: str) -> re.Pattern[str]:
    """Its group 1 is set for a separator that is not white space: that one also ends an empty field."""
    white = re.escape("".join(c for c in ifs if c in " \t\n"))
    other = re.escape("".join(c for c in ifs if c not in " \t\n"))
    blank, mark = (f"[{characters}]" if characters else "(?!)" for characters in (white, other))
    return re.compile(f"(?:{blank})*+({mark})(?:{blank})*+|(?:{blank})++")


class Expander(FileAccess, ABC):
    """The part of the shell that expands words into fields."""

    target = ""
    """The variable being assigned, which would settle an unknown command's output."""
    assumed: tuple[str, ...] = ()
    """What the current command took to be unset."""
    passes_arguments = False
    """Whether the current command's words hold `$@` of the script itself."""

    @abstractmethod
    def substitute(self, body: Node) -> Text:
        """What the commands print."""

    @abstractmethod
    def connect(self, part: Opaque, body: Node) -> Text:
        """The name of the pipe of a process substitution."""

    @abstractmethod
    def abandon(self, reason: Unknown) -> None:
        """An expansion has failed, so bash skips the rest of the command that holds it."""

    def text(self, parts: Parts) -> Text:
        """Expand without splitting, as in an assignment."""
        pieces: list[TextPiece] = []
        for text, _ in self.segments(parts):
            pieces.extend(text)
        return tuple(pieces)

    def pattern(self, parts: Parts, escape: Callable[[str], str] = patterns.escape_glob) -> str | Unknown:
        chunks = []
        for text, kind in self.segments(parts):
            string = known(text)
            if isinstance(string, Unknown):
                return string
            chunks.append(escape(string) if kind == QUOTED else string)
        pattern = "".join(chunks)
        if escape is patterns.escape_glob and _EXTENDED_GLOB.search(pattern):
            return Unknown("an extended glob pattern is not evaluated", self.position)
        return pattern

    def fits(self, string: str, pattern: str | Unknown) -> bool | Unknown:
        """Whether a pattern of `case` or `[[` matches."""
        if isinstance(pattern, Unknown):
            return pattern
        exactly, ignores_case = patterns.matcher(pattern, self.budget)(string), self.option("nocasematch")
        if ignores_case is False:
            return exactly
        loosely = patterns.matcher(pattern.lower(), self.budget)(string.lower())
        return loosely if ignores_case is True or loosely == exactly else ignores_case

    def fields(self, word: Parts) -> list[Text]:
        found: list[Text] = []
        for parts in expand_braces(word, self.budget):
            found.extend(self.split(self.segments(parts)))
            self.budget.check_count(len(found))
        return found

    def listed(self, word: Parts) -> list[Text]:
        """As `fields`, where the names that a glob gives are counted or read."""
        found = self.fields(word)
        if any(_GLOB.search(bare((part,)) or "") for part in word):
            for index, field in enumerate(found):
                if _GLOB.search(flat(field)) and not looks_like_options(field):
                    reason = f"{self.word(field).shown} lists files of the training machine"
                    listing = Listing(reason, self.position, pattern=flat(field))
                    found[index] = gap(listing, self.position)
        return found

    def ifs(self) -> str:
        """It holds a hole if it is not known."""
        value = self.state.variables.get("IFS")
        if not value or isinstance(value, Array):
            return " \t\n"
        return flat(value)[:32] if isinstance(known(value), str) else HOLE

    def split(self, segments: Iterable[Segment]) -> Iterator[Text]:
        field: list[TextPiece] = []
        for text, kind in segments:
            if kind == BREAK:
                if field:
                    yield tuple(field)
                field = []
            elif kind != SPLIT:
                field.extend(text or (self.say("") if kind == QUOTED else ()))
            else:
                if HOLE in self.ifs() and flat(text):
                    text = self.derived(Unknown("cannot determine $IFS", self.position, ("IFS",)))
                self.uncounted.update(
                    piece.hole
                    for piece in text
                    if piece.hole is not None
                    and not is_filled((piece,))
                    # An argument that the script passes on is taken to be given.
                    and not "".join(unset_names((piece,))).isdecimal()
                )
                separator = separators(self.ifs().replace(HOLE, ""))
                self.budget.spend(len(text) // 4 + size(text) // 200)
                for piece in text:
                    start = 0
                    for match in separator.finditer(piece.text):
                        if match.start() > start:
                            field.append(piece.saying(piece.text[start : match.start()]))
                        if field or match[1]:
                            self.budget.spend()
                            yield tuple(field) or (piece.saying(""),)
                        field, start = [], match.end()
                    if start < len(piece.text):
                        field.append(piece.saying(piece.text[start:]) if start else piece)
        if field:
            yield tuple(field)

    def segments(self, parts: Parts) -> list[Segment]:
        found: list[Segment] = []
        total = 0
        for part in parts:
            self.budget.spend()
            if isinstance(part, Literal):
                self.budget.spend(len(part.text) // 20)
                found.append((part.text, QUOTED if part.quoted else PLAIN))
                continue
            outer, self.budget.position = self.position, part.at.position
            name = self.target if len(parts) == 1 else ""
            with self.budget:
                if isinstance(part, ParameterExpansion):
                    expanded = self.parameter(part)
                else:
                    expanded = [(self.computed(part, name), QUOTED if part.quoted else SPLIT)]
            for text, kind in expanded:
                characters = size(text)
                total += characters + 20 * len(text)
                self.budget.check_size(total)
                self.budget.spend(len(text) // 200 + characters // 2_000 + (kind == BREAK))
                found.append((under(text, part.at.condition), kind))
            self.budget.position = outer
        return found

    def computed(self, part: Arithmetic | Substitution | Opaque, name: str) -> Text:
        if isinstance(part, Arithmetic):
            number = self.calculate(self.text(part.expression))
            if isinstance(number, Miscalculated):
                self.abandon(number)
            return self.from_number(number, name)
        if isinstance(part, Opaque):
            if part.body is not None:
                return self.connect(part, part.body)
            return self.unknowable(part.reason, name or "PLACEHOLDER")
        output = list(self.substitute(part.body))
        while output and not output[-1].text.rstrip("\n"):
            output.pop()
        if output:
            output[-1] = output[-1]._replace(text=output[-1].text.rstrip("\n"))
        if name and len(output) == 1 and (hole := output[0].hole) is not None and hole.inputs == (name,):
            return self.derived(hole, name)
        return tuple(output)

    def unknowable(self, reason: str, label: str) -> Text:
        """A value from outside the script: the variable that takes it settles it, or else `label@LINE`."""
        label = re.sub(r"\W+", "_", label)
        handle = self.target or f"{label}@{self.position.line}"
        if not self.target and handle in self.given:
            self.used.add(handle)
            return self.say(self.given[handle])
        return gap(Hole(reason, self.position, (handle,), label), self.position)

    def parameter(self, part: ParameterExpansion) -> list[Segment]:
        name, operator = part.name, part.operator
        kind = QUOTED if part.quoted else SPLIT
        spread = name if name in ("@", "*") else bare(part.subscript or ())
        subscript = None if part.subscript is None else self.text(part.subscript)
        if part.prefix == "!" and spread not in ("@", "*"):
            if operator in ("@", "*"):
                return self.spread(
                    [self.say(n) for n in sorted(self.state.variables) if n.startswith(name)], part, operator
                )
            reference = known(self.scalar(name) if subscript is None else self.element(name, subscript))
            if isinstance(reference, Unknown):
                return [(self.derived(reference), kind)]
            if not (match := _REFERENCE.fullmatch(reference)):
                return [((), kind)]
            name, spread, subscript = match[1], match[2], self.say(match[2]) if match[2] else None
        if name in ("#", "@", "*") and self.state.next_argument is not None:
            self.assumed += ("#",)
            self.passes_arguments |= name != "#"
        if spread in ("@", "*"):
            return self.whole_array(part, name, spread)
        value = self.scalar(name) if subscript is None else self.element(name, subscript)
        if operator[-1:] in ("-", "=", "+", "?"):
            chosen = self.default(part, name, value)
            return [(value, kind)] if chosen is None else chosen
        if part.prefix == "#":
            string = known(value)
            return [(self.from_number(string if isinstance(string, Unknown) else len(string)), kind)]
        return [(self.edit(part, value) if operator else value, kind)]

    def default(self, part: ParameterExpansion, name: str, value: Text) -> list[Segment] | None:
        """`${x:-d}` and its kin. None stands for the variable's own value."""
        action, kind = part.operator[-1], QUOTED if part.quoted else SPLIT
        if action == "?":
            return None
        colon = part.operator[0] == ":"
        unset = unset_names(value) if colon or self.resolve(name) not in self.state.variables else ()
        self.take_as_unset(unset)
        empty = bool(unset) or (not flat(value) if colon else not value)
        doubt = "" if empty or is_filled(value) else known(value)
        if empty == (action == "+"):
            if empty or isinstance(doubt, str) or HOLE in flat(value):
                return [((), kind)] if empty else None
            # The value is there on one side of a test, and the default on the other.
            if action == "=":
                self.store(name, self.derived(doubt, name))
            return [(self.derived(doubt, name), kind)] if self.text(part.operands[0]) else None
        chosen = [(text, SPLIT if how == PLAIN else how) for text, how in self.segments(part.operands[0])]
        if action == "=":
            self.store(name, tuple(piece for text, _ in chosen for piece in text))
        if isinstance(doubt, Unknown):
            chosen = [(under(text, doubt), how) for text, how in chosen]
        return chosen or [((), kind)]

    def take_as_unset(self, names: tuple[str, ...]) -> None:
        self.assumed += names
        for name in names:
            self.defaulted.setdefault(name, self.position)

    def whole_array(self, part: ParameterExpansion, name: str, spread: str) -> list[Segment]:
        value = self.lookup(name)
        array = as_array(value)
        self.budget.spend(len(array.items) // 20)
        items = array.values()
        if part.prefix or part.operator == ":":
            doubt = self.count_doubt(items) if name in ("@", "*") else array.doubt()
            if doubt is not None:
                return [(self.derived(doubt), SPLIT)]
        if part.prefix == "#":
            return [(self.say(str(len(items))), SPLIT)]
        if part.prefix == "!":
            items = [self.say(str(key)) for key in array.keys()]  # noqa: SIM118
        elif part.operator == ":":
            items = [self.scalar("0"), *items] if name in ("@", "*") else items
            bounds = self.bounds(part, len(items))
            items = [self.derived(bounds)] if isinstance(bounds, Unknown) else items[bounds]
        elif part.operator[-1:] in ("-", "=", "+", "?"):
            chosen = self.default(part, name, joined(items, self.say(" ")[0]))
            if chosen is not None:
                return chosen if items or part.operator[-1] != "+" else []
        elif part.operator:
            items = [self.edit(part, item) for item in items]
        return self.spread(items, part, spread)

    def spread(self, items: list[Text], part: ParameterExpansion, how: str) -> list[Segment]:
        if how == "*" and part.quoted:
            return [(joined(items, part.at.saying(self.ifs()[:1])), QUOTED)]
        between: Segment = ((part.at.saying(" "),), BREAK)
        return [s for item in items for s in ((item, QUOTED if part.quoted else SPLIT), between)][:-1]

    def bounds(self, part: ParameterExpansion, length: int) -> slice | Unknown:
        numbers = [self.calculate(self.text(operand)) for operand in part.operands]
        unknown = first_unknown(numbers)
        if unknown is not None:
            return unknown
        start, *count = (number for number in numbers if isinstance(number, int))
        if start < 0:
            start += length
        if start < 0:
            return slice(0)
        if not count:
            return slice(start, None)
        return slice(start, count[0] if count[0] < 0 else start + count[0])

    def edit(self, part: ParameterExpansion, value: Text) -> Text:
        """Substrings, trimming, replacement and changes of case."""
        operator, string = part.operator, known(value)
        if isinstance(string, Unknown):
            return self.derived(string)
        if string in (".", "..") and is_rooted(value[0].position):
            return self.unknowable("it depends on the folder that the script is started in", part.name)
        if operator == ":":
            bounds = self.bounds(part, len(string))
            return self.derived(bounds) if isinstance(bounds, Unknown) else self.say(string[bounds])
        pattern = self.pattern(part.operands[0])
        if isinstance(pattern, Unknown):
            return self.derived(pattern)
        if operator == "@":
            if pattern == "Q":
                return self.say("'" + string.replace("'", "'\\''") + "'" if value else "")
            operator, pattern = {"U": "^^", "u": "^", "L": ",,"}.get(pattern, "*"), ""
        if operator[0] in "^," and not pattern:
            count = len(string) if len(operator) == 2 else 1
            return self.say(
                (string[:count].upper() if operator[0] == "^" else string[:count].lower()) + string[count:]
            )
        if operator[0] in "#%":
            return self.say(patterns.trim(string, pattern, operator, self.budget))
        if operator[0] != "/":
            return self.unknowable(f"this expansion of ${part.name} is not evaluated", part.name)
        replacement = known(self.text(part.operands[1])) if len(part.operands) > 1 else ""
        if isinstance(replacement, Unknown):
            return self.derived(replacement)
        has_case = pattern.lower() != pattern.upper() and self.option("nocasematch") is not False
        if has_case or ("&" in replacement and not all(each.quoted for each in part.operands[1])):
            # Since bash 5.2, an `&` stands for what matched.
            return self.unknowable(f"this replacement in ${part.name} is not evaluated", part.name)
        return self.say(patterns.replace(string, pattern, replacement, operator, self.budget))
