"""argparse: declared options, the launch line and `--set` values give a Namespace."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from cfgx.base.files import Files, Source
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.attributes import Attributes, literal
from cfgx.syntax.python.state import Inputs, shallow_copy
from cfgx.syntax.python.values import MISSING, Call, Namespace, Symbol, alternatives, render

PARSER_METHODS = frozenset(
    {
        "add_argument",
        "add_argument_group",
        "add_mutually_exclusive_group",
        "parse_args",
        "parse_known_args",
        "set_defaults",
    }
)
_SUPPRESS = Symbol("argparse.SUPPRESS")
_SWITCHES = (
    "store_true",
    "store_false",
    "store_const",
    "append_const",
    "count",
    "boolean",
    "help",
    "version",
)
_NEGATIVE_NUMBER = re.compile(r"-\d+$|-\d*\.\d+$")

Word = str | Unknown


class Option:
    """One `add_argument`."""

    def __init__(self, names: Sequence[str], settings: Table, position: Position) -> None:
        self.flags = [name for name in names if name.startswith("-")]
        self.settings, self.position = settings, position
        action = settings.get("action", "store")
        self.action = "boolean" if action == Symbol("argparse.BooleanOptionalAction") else action
        spelt = next((flag for flag in self.flags if flag.startswith("--")), names[0])
        dest = settings.get("dest")
        self.dest = (
            dest if isinstance(dest, str) else spelt.lstrip("-").replace("-", "_") if self.flags else spelt
        )
        self.negations = [f"--no-{flag[2:]}" for flag in self.flags if self.action == "boolean"]
        nargs = settings.get("nargs")
        self.rest = nargs == Symbol("argparse.REMAINDER")
        self.nargs = "*" if self.rest else nargs if isinstance(nargs, int | str) else None
        implied = {"store_true": False, "store_false": True}.get(action) if isinstance(action, str) else None
        self.default = settings.get("default", implied)
        self.required = settings.get("required") is True or (not self.flags and self.nargs not in ("?", "*"))

    def most_words(self, available: int) -> int:
        if self.action in _SWITCHES:
            return 0
        return self.nargs if isinstance(self.nargs, int) else available if self.nargs in ("*", "+") else 1


class Parser(Namespace):
    __slots__ = ("abbreviates", "defaults", "options")

    def __init__(self, position: Position) -> None:
        super().__init__("ArgumentParser", position)
        self.options: list[Option] = []
        self.defaults = Table(position)
        self.abbreviates = True


class Arguments(Attributes):
    def __init__(self, source: Source, files: Files, inputs: Inputs) -> None:
        super().__init__(source, files, inputs)
        self.arguments: list[Namespace] = []
        self.unrecognised: list[Word] = []
        self.argv_index: dict[str, int] = {}
        self._library_parsers: dict[Any, Parser] = {}

    def new_parser(self, kwargs: Table) -> Parser:
        parser = Parser(self.here())
        parser.abbreviates = kwargs.get("allow_abbrev") is not False
        for parent in self.elements(kwargs.get("parents", ())) or ():
            inherited = self.parser_of(parent)
            self.spend(len(inherited.options))
            parser.options += inherited.options
            parser.defaults.update(inherited.defaults)
            parser.open |= inherited.open
        return parser

    def parser_of(self, owner: Any) -> Parser:
        """The parser that a value stands for; a library may have made it, or added to it."""
        owner = next(iter(alternatives(owner)), owner)
        if isinstance(owner, Parser):
            return owner
        if isinstance(owner, Call):
            for passed in (*owner.args, *owner.kwargs.values()):
                if isinstance(passed, Parser) or (
                    isinstance(passed, Call) and "parser" in render(passed).lower()
                ):
                    return self.parser_of(passed)
        parser = self._library_parsers.setdefault(id(owner), Parser(self.here()))
        parser.attributes["source"], parser.open = owner, True
        return parser

    def parser_method(self, parser: Parser, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        if name == "add_argument":
            if args and all(isinstance(arg, str) for arg in args):
                parser.options.append(Option(args, kwargs, kwargs.positions.get("default") or self.here()))
            else:
                parser.open = True
            return None
        if name == "set_defaults":
            self.update(parser.defaults, kwargs)
            for option in parser.options:
                if option.dest in kwargs:
                    option.default, option.position = kwargs[option.dest], self.here()
            return None
        if not name.startswith("parse"):
            return parser
        explicit = args[0] if args else kwargs.get("args")
        listed = self.elements(explicit)
        words = list(self.inputs.argv or ()) if listed is None else listed
        words = [
            w if isinstance(w, str | Unknown) else Unknown("the word is computed", self.here()) for w in words
        ]
        namespace = args[1] if len(args) > 1 else kwargs.get("namespace")
        if not isinstance(namespace, Namespace):
            namespace = Namespace("Namespace", self.here())
            self.new(namespace.attributes)
        extra = self._parse(parser, words, namespace)
        self.arguments.append(namespace)
        self.unrecognised = extra
        return namespace if name == "parse_args" else (namespace, self.new(list(extra)))

    def _parse(self, parser: Parser, words: list[Word], namespace: Namespace) -> list[Word]:
        namespace.open = parser.open
        values = namespace.attributes
        self.touch(values)
        self.spend(len(parser.options) + len(words))
        for option in parser.options:
            if option.dest not in values and option.default != _SUPPRESS and option.action != "help":
                values.put(option.dest, self._default(parser, option), option.position)
        for dest, value in parser.defaults.items():
            if dest not in values:
                values.put(dest, value, parser.defaults.where(dest))
        extra = self._read_words(parser, words, values)
        for option in parser.options:
            if option.dest in self.inputs.given:
                self.claim(option.dest)
                values.put(option.dest, self._given(option, self.inputs.given[option.dest]), option.position)
        for dest in list(values) if parser.open else ():
            if dest in self.inputs.given and all(option.dest != dest for option in parser.options):
                self.used.add(dest)
                values[dest] = literal(self.inputs.given[dest])
        return extra

    def _default(self, parser: Parser, option: Option) -> Any:
        if option.required:
            reason = f"the required argument {(option.flags or [option.dest])[-1]} is not given"
            unknown = Unknown(reason, option.position, (option.dest,))
            self.never_none[id(unknown)] = unknown
            return unknown
        default = option.default
        if "default" not in option.settings:
            default = parser.defaults.get(option.dest, default)
        if default is None and not option.flags and option.nargs == "*":
            return self.new([])
        return self._typed(option, default) if isinstance(default, str) else default

    def _read_words(self, parser: Parser, words: list[Word], values: Table) -> list[Word]:
        flags = {flag: option for option in parser.options for flag in (*option.flags, *option.negations)}
        positionals = [option for option in parser.options if not option.flags]
        extra: list[Word] = []
        at = 0
        while at < len(words):
            word, start = words[at], at
            option, flag, attached = None, "", []
            if isinstance(word, str) and _is_flag(word):
                flag, equals, text = word.partition("=")
                option, attached = flags.get(flag), [text] if equals else []
                if option is None and flag.startswith("--") and parser.abbreviates and not parser.open:
                    self.spend(len(flags) // 8)
                    matches = [name for name in flags if name.startswith(flag)]
                    if len(matches) == 1:
                        flag, option = matches[0], flags[matches[0]]
                elif option is None and word[:2] in flags and word[1] != "-":
                    flag, option, attached = word[:2], flags[word[:2]], [word[2:]]
                at += 1
            elif positionals:
                option = positionals.pop(0)
            else:
                extra.append(word)
                at += 1
                continue
            end = at
            while (
                not attached and end < len(words) and ((option and option.rest) or not _is_flag(words[end]))
            ):
                end += 1
            taken: list[Word] = [*attached, *words[at:end]]
            if option is None:
                extra += words[start:end]
                dest, at = flag.lstrip("-").replace("-", "_"), end
                if not parser.open or not dest:
                    continue
                typed = [literal(w) if isinstance(w, str) else w for w in taken]
                values.put(dest, typed[0] if len(typed) == 1 else typed or True, None)
            else:
                taken = taken[: option.most_words(len(taken))]
                dest, at = option.dest, at if attached else at + len(taken)
                values.put(dest, self._acted(option, flag, taken, values.get(dest)), option.position)
            self.argv_index[dest] = start
            if isinstance(where := getattr(word, "position", None), Position):
                values.positions[dest] = where
        return extra

    def _acted(self, option: Option, flag: str, words: list[Word], before: Any) -> Any:
        action, const = option.action, option.settings.get("const")
        if action in ("store_true", "store_false", "boolean"):
            return action != "store_false" and flag not in option.negations
        if action == "count":
            return before + 1 if isinstance(before, int) else 1
        if action in _SWITCHES or (not words and option.nargs == "?"):
            value = self._typed(option, const) if isinstance(const, str) else const
        elif not words and option.nargs != "*":
            return Unknown(f"{flag} is given no value", option.position, (option.dest,))
        else:
            typed = [self._checked(option, self._typed(option, word)) for word in words]
            value = typed[0] if option.nargs in (None, "?") else self.new(typed)
        if action in ("append", "append_const", "extend"):
            earlier = shallow_copy(before) if isinstance(before, list) else []
            return self.new(earlier + (self.spliced(value) if action == "extend" else [value]))
        if not isinstance(action, str):
            return Unknown(f"{flag} is handled by an action of its own", option.position, (option.dest,))
        return value

    def _given(self, option: Option, text: str) -> Any:
        if option.action in _SWITCHES or option.settings.get("type") == Symbol("bool"):
            value = literal(text)
            return {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), value)
        if option.nargs in (None, "?") and option.action != "append":
            return self._checked(option, self._typed(option, text))
        return self.new([self._typed(option, word) for word in text.replace(",", " ").split()])

    def _typed(self, option: Option, word: Word) -> Any:
        kind = option.settings.get("type")
        if kind is None or isinstance(word, Unknown):
            return word
        if kind == Symbol("eval"):
            return literal(word)
        value = self.invoke(kind, [str(word)], Table())
        if isinstance(value, Unknown):
            return Unknown(
                f"{word!r} is not a value that `{option.dest}` takes", option.position, (option.dest,)
            )
        return value

    def _checked(self, option: Option, value: Any) -> Any:
        choices = option.settings.get("choices", MISSING)
        if self.compare("in", value, choices) is False:
            self.report(
                "python-argument-choice",
                "warning",
                f"`{option.dest}` is {render(value)}, but the script accepts only {render(choices)}",
            )
        return value


def _is_flag(word: Word) -> bool:
    if not isinstance(word, str) or len(word) < 2 or word[0] != "-":
        return False
    return not _NEGATIVE_NUMBER.match(word) and " " not in word.partition("=")[0]
