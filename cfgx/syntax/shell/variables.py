"""Variables, their attributes, and arithmetic on them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase

from cfgx.base.files import Files
from cfgx.base.findings import Finding, Severity
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.arithmetic import BadArithmetic, Calculation, Number, Place
from cfgx.syntax.shell.changed_files import ChangedFiles
from cfgx.syntax.shell.limits import ShellBudget
from cfgx.syntax.shell.results import Hole, Rooted, Several, Word, WrittenFiles, is_rooted, setter_of
from cfgx.syntax.shell.state import Array, ShellState, Value, as_array, looks_like_options
from cfgx.syntax.shell.text import HOLE, Text, flat, gap, known, literal, size, to_word, under, unset_names

_CHANGING = frozenset({"RANDOM", "SRANDOM", "SECONDS", "LINENO", "EPOCHSECONDS", "PIPESTATUS", "_"})
"""Bash gives these new values itself."""
_ALWAYS_SET = lazy_pattern(
    r"HOME|USER|HOSTNAME|HOSTTYPE|OSTYPE|MACHTYPE|E?UID|PPID|SHLVL|SHELL|SHELLOPTS|BASH(?:PID|OPTS|_VERS\w+)?|[$-]"
)
_MAY_BE_SET = frozenset({"!", "_", "FUNCNAME", "BASH_LINENO", "BASH_SUBSHELL", "BASH_COMMAND", "DIRSTACK"})
_OUTLASTS_A_FILE = lazy_pattern(r"IFS|OPTIND|OLDPWD|SLURM_\w+")
_UNKNOWN_TARGET = lazy_pattern(rf"(\w{{0,80}}{HOLE}\w{{0,80}}) ?(?:[-+*/]?=(?!=)|\+\+)")
_PLACE = lazy_pattern(r"([A-Za-z_]\w*)(?:\[(.+)\])?")
_DECIMAL = lazy_pattern(r"-?[1-9][0-9]{0,17}|0")


class Miscalculated(Unknown):
    """The result of arithmetic at which bash prints an error."""

    __slots__ = ()


class Presumed(int):
    """The exit status of a program that is taken to succeed, for as long as nothing depends on it."""

    doubt: Unknown


def presuming(status: int, doubt: Unknown) -> Presumed:
    presumed = Presumed(status)
    presumed.doubt = doubt
    return presumed


class ShellVariables:
    """The part of the shell that looks up and stores variables, and notes what it assumed."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        self.path = path
        self.files = files
        self.given = given
        self.budget = ShellBudget(Position(path))
        self.state = ShellState(literal(".", Rooted(path)), ChangedFiles(WrittenFiles(files, path)))
        self.used: set[str] = set()
        self.located: dict[tuple[Word, str], str] = {}
        """The file that each name was taken for, by the name and the working folder."""
        self.findings: dict[Finding, None] = {}
        self.defaulted: dict[str, Position] = {}
        """The variables that were taken to be unset."""
        self.script_name = self.current_file = path
        self.status: Number = 0
        self.printed_folders: set[str] = set()
        self.uncounted: set[Unknown] = set()
        """The holes that may stand for any number of words."""
        self._unset: dict[str, Hole] = {}

    @property
    def position(self) -> Position:
        return self.budget.position

    def note(self, code: str, severity: Severity, message: str, hint: str = "") -> None:
        self.findings[Finding(code, severity, message, self.position, hint)] = None

    def say(self, string: str) -> Text:
        return literal(string, self.position)

    def word(self, text: Text) -> Word:
        return to_word(text, self.position)

    def from_number(self, number: Number, name: str = "") -> Text:
        return self.derived(number, name) if isinstance(number, Unknown) else self.say(str(number))

    def derived(self, unknown: Unknown, name: str = "") -> Text:
        """A value computed from an unknown one."""
        inputs = unknown.inputs or ((name,) if name else ())
        return gap(Hole(unknown.reason, unknown.position, inputs, name), self.position)

    def unset(self, name: str, position: Position) -> Text:
        """The value of a variable that the script has not set."""
        setter = setter_of(name, self.state.unseen) if name.isidentifier() else None
        if setter is not None:
            hole = Hole(setter.reason, setter.position, (name,), name, filled=setter.filled)
            return gap(hole, position)
        if name not in self._unset:
            reason = (
                f"the script's argument {name} is not given" if name.isdigit() else f"nothing sets ${name}"
            )
            is_set = name in _CHANGING - _MAY_BE_SET or bool(_ALWAYS_SET.fullmatch(name))
            self._unset[name] = Hole(
                reason, position, (name,), name, not is_set and name not in _MAY_BE_SET, is_set
            )
        return gap(self._unset[name], position)

    def option(self, name: str) -> bool | Unknown:
        return self.state.options.get(name, False)

    def has_attribute(self, name: str, letter: str) -> bool:
        return letter in self.state.attributes.get(name, "")

    def resolve(self, name: str) -> str | Unknown:
        """The variable that a name refers to, after `declare -n`."""
        while self.has_attribute(name, "n"):
            self.budget.spend(20)
            value = self.state.variables.get(name, ())
            target = self.state.unsure.get(name, "" if isinstance(value, Array) else known(value))
            if target in ("", name):
                break
            if isinstance(target, Unknown) or not target.isidentifier():
                return Unknown(f"cannot determine which variable ${name} refers to", self.position)
            name = target
        return name

    def export(self, name: str, doubt: Unknown | None = None) -> None:
        if self.state.exported.get(name, self) is not None:
            self.budget.spend(len(self.state.exported) // 100)
            self.state.exported = {**self.state.exported, name: doubt}

    def unexport(self, name: str) -> None:
        self.state.exported = {key: doubt for key, doubt in self.state.exported.items() if key != name}

    def lose_track(self, reason: str) -> None:
        """Nothing that is started from here on is known."""
        if self.state.doubt is None:
            self.state.doubt = Unknown(reason, self.position)

    def forget(self, reason: str, names: str = HOLE) -> None:
        """Something that is not read may have set variables. In `names`, a hole stands for any text."""
        state, pattern = self.state, names.replace(HOLE, "*")
        self.budget.spend(len(state.variables) // 5 + len(state.unseen))
        for name, value in state.variables.items():
            if fnmatchcase(name, pattern) and not self._outlasts(name, value):
                state.variables[name] = self._doubted(
                    value,
                    (Several if isinstance(value, Array) else Hole)(reason, self.position, (name,), name),
                )
        if pattern not in dict(state.unseen):
            state.unseen += ((pattern, Hole(reason, self.position)),)

    def _outlasts(self, name: str, value: Value) -> bool:
        """What was given, and the folders that a script finds for itself, by which its files are found."""
        if name in self.given or not name.isidentifier() or _OUTLASTS_A_FILE.fullmatch(name):
            return True
        if isinstance(value, Array) or not isinstance(path := known(value), str) or not path:
            return False
        is_own = is_rooted(value[0].position) or self.path.startswith(path + "/") or path == "."
        return path == self.path or (is_own and self.state.files.written.has_folder(path))

    def _doubted(self, value: Value, reason: Hole) -> Value:
        """Commands and flags stay, as uncertain words, so that the launch is still found."""
        texts = value.values() if isinstance(value, Array) else [value]
        if not any(looks_like_options(text) or flat(text).endswith(".py") for text in texts):
            return gap(reason, self.position)
        if isinstance(value, Array):
            return Array({key: under(text, reason) for key, text in value.items.items()}, value.associative)
        return under(value, reason)

    def count_doubt(self, items: Iterable[Text]) -> Unknown | None:
        """Why it is not known how many words these are."""
        for text in items:
            for piece in text:
                if (
                    piece.condition is not None
                    or isinstance(piece.hole, Several)
                    or piece.hole in self.uncounted
                ):
                    return piece.hole if piece.condition is None else piece.condition
        return None

    def lookup(self, name: str) -> Value:
        state = self.state
        if isinstance(target := self.resolve(name), Unknown):
            return self.derived(target, name)
        name = target
        if name in self.given:
            self.used.add(name)
        elif name in state.unsure:
            return self.derived(state.unsure[name], name)
        elif name in _CHANGING:
            return self.unset(name, self.position)
        if name in state.variables:
            return state.variables[name]
        if name in ("@", "*"):
            return Array(dict(enumerate(state.arguments)))
        if name.isdecimal() and int(name):
            beyond = int(name) - len(state.arguments) - 1
            if (doubt := self.count_doubt(state.arguments[: int(name) - 1])) is not None:
                return self.derived(doubt)
            if beyond < 0:
                return state.arguments[int(name) - 1]
            if state.next_argument is None:
                return ()
            name = str(state.next_argument + beyond)
        elif name == "PWD":
            return state.folder
        elif name == "?":
            return self.from_number(self.status.doubt if isinstance(self.status, Presumed) else self.status)
        elif name == "#" and (doubt := self.count_doubt(state.arguments)) is not None:
            return self.derived(doubt)
        elif name in ("0", "BASH_SOURCE"):
            return self.say(self.script_name if name == "0" else self.current_file)
        elif name in ("#", "IFS", "OPTIND"):
            return self.say({"#": str(len(state.arguments)), "IFS": " \t\n", "OPTIND": "1"}[name])
        return self.unset(name, self.position)

    def scalar(self, name: str) -> Text:
        """An empty tuple is a variable known to be unset; an empty string has one empty piece."""
        value = self.lookup(name)
        return value.items.get(0, ()) if isinstance(value, Array) else value

    def key(self, array: Value, subscript: Text) -> int | str | Unknown:
        if isinstance(array, Array) and array.associative:
            return known(subscript)
        index = self.calculate(subscript)
        if isinstance(index, int) and index < 0 and isinstance(array, Array) and array.items:
            doubt = array.doubt()
            return index + int(max(array.items)) + 1 if doubt is None else doubt
        return index

    def element(self, name: str, subscript: Text) -> Text:
        array = self.lookup(name)
        key = self.key(array, subscript)
        if isinstance(key, Unknown):
            return self.derived(key)
        if not isinstance(array, Array):
            return array if key == 0 or isinstance(known(array), Unknown) else ()
        self.budget.spend(len(array.items) // 100)
        if array.associative:
            doubt = None
        elif key in array.items:
            doubt = self.count_doubt(text for at, text in array.items.items() if int(at) < int(key))
        else:
            doubt = array.doubt()
        return array.items.get(key, ()) if doubt is None else self.derived(doubt)

    def put(self, name: str, value: Value) -> None:
        """Replace a variable's whole value."""
        if isinstance(target := self.resolve(name), Unknown):
            self.forget(target.reason)
        elif self.has_attribute(target, "r"):
            self.lose_track(f"${target} is read-only, so bash abandons the command that assigns it")
        else:
            self.state.variables[target] = value
            if (exports := self.option("allexport")) is not False:
                self.export(target, None if exports is True else exports)

    def store(self, name: str, value: Text, subscript: Text | None = None) -> None:
        name = target if isinstance(target := self.resolve(name), str) else name
        old = self.state.variables.get(name)
        value = self._converted(name, value) or self.say("")
        if subscript is None and not isinstance(old, Array):
            self.put(name, value)
            return
        array = as_array(old)
        self.budget.spend(len(array.items) // 200)
        key = self.key(array, subscript or self.say("0"))
        if not array.associative and (doubt := self.count_doubt(array.items.values())) is not None:
            key = doubt  # It may replace an element, or stand before some.
        if isinstance(key, Unknown):
            self.put(name, gap(Several(key.reason, key.position, key.inputs or (name,), name), self.position))
        else:
            self.put(name, Array({**array.items, key: value}, array.associative))

    def store_named(self, place: Text, value: Text) -> None:
        """As `read` and `printf -v` do, which are given the name as a word."""
        if isinstance(unknown := known(place), Unknown):
            self.forget(f"cannot determine which variable is set ({unknown.reason})", flat(place))
        elif match := _PLACE.fullmatch(unknown):
            self.store(match[1], value, self.say(match[2]) if match[2] else None)

    def _converted(self, name: str, value: Text) -> Text:
        if self.has_attribute(name, "i"):
            return self.from_number(self.calculate(value), name)
        for letter, change in (("u", str.upper), ("l", str.lower)):
            if self.has_attribute(name, letter):
                return tuple(piece._replace(text=change(piece.text)) for piece in value)
        return value

    def calculate(self, text: Text) -> Number:
        string = known(text)
        if isinstance(string, str) and _DECIMAL.fullmatch(string):
            return int(string)
        if isinstance(string, Unknown) and any(piece.condition is not None for piece in text):
            return string
        if isinstance(string, Unknown) and (match := _UNKNOWN_TARGET.search(flat(text))):
            self.forget(f"cannot determine which variable is set ({string.reason})", match[1])
        try:
            return Calculation(text, self.budget, self._load, self._store).result()
        except BadArithmetic as error:
            message = f"bash cannot compute `{flat(text).strip()[:60]}`: {error}"
            self.note("shell-arithmetic", "warning", message, "Bash computes with whole numbers only.")
            return Miscalculated(message, self.position)

    def _load(self, place: Place, counts: bool) -> Number:
        name, subscript = place
        text = self.scalar(name) if subscript is None else self.element(name, self.say(subscript))
        if counts and unset_names(text) == (name,):
            return 0
        with self.budget:
            return self.calculate(text)

    def _store(self, place: Place, number: Number) -> None:
        name, subscript = place
        value = self.from_number(number, name)
        if name in self.given and subscript is None:
            self.used.add(name)
            value = self.say(self.given[name])
        self.store(name, value, None if subscript is None else self.say(subscript))

    def emit(self, text: Text) -> None:
        if self.state.output is not None:
            self.state.output += text
            self.budget.spend(len(self.state.output) // 200)
            self.budget.check_size(size(self.state.output))
