"""How argparse makes values of declared options, the launch line and `--set`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown
from cfgx.syntax.python.attributes import inherited, literal
from cfgx.syntax.python.branches import narrow, otherwise
from cfgx.syntax.python.comparisons import compare
from cfgx.syntax.python.effects import apply_effects_of
from cfgx.syntax.python.forgetting import ANY_KEY, forget_key
from cfgx.syntax.python.heap import is_run, shallow_copy
from cfgx.syntax.python.opening import read_file
from cfgx.syntax.python.sequences import elements, spliced
from cfgx.syntax.python.stores import recalled
from cfgx.syntax.python.values import (
    MISSING,
    Attribute,
    Choice,
    Function,
    Item,
    Namespace,
    Operation,
    Symbol,
    alternatives,
    render,
)

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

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
_NEGATIVE_NUMBER = lazy_pattern(r"-\d+$|-\d*\.\d+$")
MAX_NESTED_FILES = 4
ArgvWord = str | Unknown


class DeclaredOption:
    """One `add_argument`."""

    def __init__(self, names: Sequence[str], settings: Table, position: Position) -> None:
        self.flags = [name for name in names if name.startswith("-")]
        self.settings, self.position = settings, position
        action = settings.get("action", "store")
        self.action = "boolean" if action == Symbol("argparse.BooleanOptionalAction") else action
        spelt = next((flag for flag in self.flags if flag.startswith("--")), names[0])
        if self.flags:
            spelt = spelt.lstrip("-").replace("-", "_")
        dest = settings.get("dest")
        self.dest = dest if isinstance(dest, str) else spelt
        self.negations = [f"--no-{flag[2:]}" for flag in self.flags if self.action == "boolean"]
        nargs = settings.get("nargs")
        self.rest = nargs == Symbol("argparse.REMAINDER")
        if self.rest:
            nargs = "*"
        self.nargs = nargs if isinstance(nargs, int | str) else None
        self.implied = (
            {"store_true": False, "store_false": True}.get(action) if isinstance(action, str) else None
        )
        self.required = settings.get("required") is True or (not self.flags and self.nargs not in ("?", "*"))

    def default(self, ev: Evaluator) -> Any:
        return otherwise(ev, narrow(ev, self.settings.get("default", MISSING)), self.implied)

    def most_words(self, available: int) -> int:
        if self.action in _SWITCHES:
            return 0
        if isinstance(self.nargs, int):
            return self.nargs
        return available if self.nargs in ("*", "+") else 1


class ScriptParser(Namespace):
    """An `ArgumentParser` of the script. It is `open` where a library may have added options."""

    __slots__ = ("abbreviates", "defaults", "file_prefixes", "has_unseen_flags", "implied", "options")

    def __init__(self, position: Position) -> None:
        super().__init__("ArgumentParser", position)
        self.options: list[DeclaredOption] = []
        self.defaults = Table(position)
        self.abbreviates = True
        self.has_unseen_flags = False  # whether code other than a framework's may have added options
        self.file_prefixes = ""
        self.implied: Any = MISSING  # its `argument_default`


class ParsedCommandLine:
    """What the script's parsers have made of the launch line."""

    def __init__(self, script: str, argv: Sequence[ArgvWord] | None) -> None:
        self.rest = Operation("*", (Unknown("the command line is not known"),))
        self.argv: list[Any] = [script, *([self.rest] if argv is None else argv)]  # `sys.argv`
        self.declared: set[str] = set()
        self.namespaces: list[Namespace] = []
        self.unrecognised: list[ArgvWord] = []
        self.argv_index: dict[str, int] = {}
        self.library_parsers: dict[int, ScriptParser] = {}  # by the id of the value that stands for each


def words_of(ev: Evaluator, value: Any) -> list[ArgvWord] | None:
    """The words of a command line, or None where it cannot be told which flags it has."""
    if isinstance(value, Item) and value.owner is ev.command_line.argv and value.key == slice(1, None):
        value = value.owner[1:]
    if not isinstance(value, list | tuple):
        return None
    # Without a launch line, a script is read with its defaults.
    listed = elements(ev, [word for word in value if word is not ev.command_line.rest])
    if listed is None or any(
        is_flag(side) for w in listed if isinstance(w, Choice) for side in alternatives(w)
    ):
        return None
    return [w if isinstance(w, str | Unknown) else Unknown("the word is computed", ev.here()) for w in listed]


def launch_words(ev: Evaluator) -> list[ArgvWord] | None:
    """`sys.argv[1:]`, with the script's own changes."""
    argv = recalled(ev, Attribute(Symbol("sys"), "argv"), ev.command_line.argv)
    return words_of(ev, argv[1:]) if isinstance(argv, list) and argv and not is_run(argv[0]) else None


def _with_files(ev: Evaluator, prefixes: str, words: list[ArgvWord], depth: int = 0) -> list[ArgvWord] | None:
    """Each `@FILE` replaced by the file's lines."""
    found: list[ArgvWord] = []
    for word in words:
        if not (isinstance(word, str) and word and word[0] in prefixes):
            found.append(word)
            continue
        file = read_file(ev, word[1:])
        if isinstance(file, Unknown) or file.holes or depth > MAX_NESTED_FILES:
            return None
        inner = _with_files(ev, prefixes, list(file.source.text.lstrip("\n").splitlines()), depth + 1)
        if inner is None:
            return None
        found += inner
    return found


def parse_words(
    ev: Evaluator, parser: ScriptParser, words: list[ArgvWord] | None, namespace: Namespace
) -> list[ArgvWord]:
    """Fill the namespace, and give the words that the parser does not declare."""
    namespace.open = parser.open
    values = namespace.attributes
    ev.heap.touch(values)
    if words is not None and parser.file_prefixes:
        is_plain = "convert_arg_line_to_args" not in parser.attributes
        expanded = _with_files(ev, parser.file_prefixes, words)
        words = expanded if is_plain or expanded == words else None
    ev.spend(len(parser.options) + len(words or ()))
    ev.command_line.declared.update(option.dest for option in parser.options)
    for option in parser.options:
        if option.dest not in values and option.default(ev) != _SUPPRESS and option.action != "help":
            values.put(option.dest, _default(ev, parser, option), option.position)
    for dest, value in parser.defaults.items():
        if dest not in values:
            values.put(dest, value, parser.defaults.where(dest))
    for option in parser.options:
        if option.dest in ev.inputs.launcher_options and option.settings.get("type") == Symbol("int"):
            values.put(option.dest, ev.inputs.launcher_options[option.dest], option.position)
    extra = _read_words(ev, parser, words or [], namespace)
    if words is None:
        forget_key(ev, namespace, ANY_KEY, "cannot determine the command line that the script parses")
    for option in parser.options:
        if option.dest in ev.inputs.given:
            ev.claim(option.dest)
            values.put(option.dest, _given(ev, option, ev.inputs.given[option.dest]), option.position)
    for dest in list(values) if parser.open else ():
        if dest in ev.inputs.given and all(option.dest != dest for option in parser.options):
            ev.used.add(dest)
            values[dest] = literal(ev.inputs.given[dest])
    return extra


def _default(ev: Evaluator, parser: ScriptParser, option: DeclaredOption) -> Any:
    if option.required:
        reason = f"the required argument {(option.flags or [option.dest])[-1]} is not given"
        unknown = Unknown(reason, option.position, (option.dest,))
        ev.never_none[id(unknown)] = unknown
        return unknown
    default = option.default(ev)
    if any(isinstance(store.target, Attribute) and store.target.name == "default" for store in ev.stores):
        return Unknown("the script assigns the default of an option", option.position, (option.dest,))
    if default is None and not option.flags and option.nargs == "*":
        return ev.heap.new([])
    return _typed(ev, option, default) if isinstance(default, str) else default


def _read_words(
    ev: Evaluator, parser: ScriptParser, words: list[ArgvWord], namespace: Namespace
) -> list[ArgvWord]:
    values = namespace.attributes
    flags = {flag: option for option in parser.options for flag in (*option.flags, *option.negations)}
    positionals = [option for option in parser.options if not option.flags]
    extra: list[ArgvWord] = []
    at = 0
    while at < len(words):
        word, start = words[at], at
        option, flag, attached = None, "", []
        if isinstance(word, str) and is_flag(word):
            flag, equals, text = word.partition("=")
            option, attached = flags.get(flag), [text] if equals else []
            is_theirs = parser.open and flag in ev.inputs.library_flags
            if option is None and flag.startswith("--") and parser.abbreviates and not is_theirs:
                ev.spend(len(flags) // 8)
                matches = [name for name in flags if name.startswith(flag)]
                if len(matches) == 1 and parser.has_unseen_flags:
                    reason = f"{flag} may be short for {matches[0]}, or an option that other code declares"
                    values[flags[matches[0]].dest] = Unknown(reason, ev.here(), (flags[matches[0]].dest,))
                elif len(matches) == 1:
                    flag, option = matches[0], flags[matches[0]]
            elif option is None and word[:2] in flags and word[1] != "-":
                flag, option, attached = word[:2], flags[word[:2]], [word[2:]]
                if option.action in _SWITCHES:  # `-ab` is `-a -b`
                    words, attached = [*words[:at], flag, f"-{word[2:]}", *words[at + 1 :]], []
            at += 1
        elif positionals:
            option = positionals.pop(0)
        else:
            extra.append(word)
            at += 1
            continue
        end = at
        while not attached and end < len(words) and ((option and option.rest) or not is_flag(words[end])):
            end += 1
        taken: list[ArgvWord] = [*attached, *words[at:end]]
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
            values.put(dest, _acted(ev, option, flag, taken, values.get(dest)), option.position)
            if isinstance(own := inherited(ev, (option.action,), "__call__"), Function):
                apply_effects_of(ev, own, (None, None, namespace))
        ev.command_line.argv_index[dest] = start
        if isinstance(where := getattr(word, "position", None), Position):
            values.positions[dest] = where
    return extra


def _acted(ev: Evaluator, option: DeclaredOption, flag: str, words: list[ArgvWord], before: Any) -> Any:
    action, const = option.action, option.settings.get("const")
    if action in ("store_true", "store_false", "boolean"):
        return action != "store_false" and flag not in option.negations
    if action == "count":
        return before + 1 if isinstance(before, int) else 1
    if action in _SWITCHES or (not words and option.nargs == "?"):
        value = _typed(ev, option, const) if isinstance(const, str) else const
    elif not words and option.nargs != "*":
        return Unknown(f"{flag} is given no value", option.position, (option.dest,))
    else:
        typed = [_checked(ev, option, _typed(ev, option, word)) for word in words]
        value = typed[0] if option.nargs in (None, "?") else ev.heap.new(typed)
    if action in ("append", "append_const", "extend"):
        earlier = shallow_copy(before) if isinstance(before, list) else []
        return ev.heap.new(earlier + (spliced(ev, value) if action == "extend" else [value]))
    if not isinstance(action, str):
        return Unknown(f"{flag} is handled by an action of its own", option.position, (option.dest,))
    return value


def _given(ev: Evaluator, option: DeclaredOption, text: str) -> Any:
    if option.action in _SWITCHES or option.settings.get("type") == Symbol("bool"):
        value = literal(text)
        return {"yes": True, "on": True, "no": False, "off": False}.get(text.lower(), value)
    if option.nargs in (None, "?") and option.action != "append":
        return _checked(ev, option, _typed(ev, option, text))
    return ev.heap.new([_typed(ev, option, word) for word in text.replace(",", " ").split()])


def _typed(ev: Evaluator, option: DeclaredOption, word: ArgvWord) -> Any:
    kind = option.settings.get("type")
    if kind is None or isinstance(word, Unknown):
        return word
    if kind == Symbol("eval"):
        return literal(word)
    value = ev.invoke(kind, [str(word)], Table())
    if isinstance(value, Unknown):
        return Unknown(f"{word!r} is not a value that `{option.dest}` takes", option.position, (option.dest,))
    return value


def _checked(ev: Evaluator, option: DeclaredOption, value: Any) -> Any:
    choices = option.settings.get("choices", MISSING)
    if compare(ev, "in", value, choices) is False:
        ev.report(
            "python-argument-choice",
            "warning",
            f"`{option.dest}` is {render(value)}, but the script accepts only {render(choices)}",
        )
    return value


def is_flag(word: ArgvWord) -> bool:
    if not isinstance(word, str) or len(word) < 2 or word[0] != "-":
        return False
    return not _NEGATIVE_NUMBER.match(word) and " " not in word.partition("=")[0]
