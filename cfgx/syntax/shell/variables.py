"""Variables, arithmetic on them, and the files that a script reads and writes."""

from __future__ import annotations

from collections.abc import Mapping

from cfgx.base.files import Files
from cfgx.base.findings import Finding, Severity
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Unknown
from cfgx.syntax.shell.arithmetic import BadArithmetic, Calculation, Number, Place
from cfgx.syntax.shell.limits import ShellBudget
from cfgx.syntax.shell.results import Hole, Word, file_key, find_written, locate
from cfgx.syntax.shell.state import Array, ShellState, Value, as_array
from cfgx.syntax.shell.text import (
    Text,
    flat,
    from_source,
    gap,
    known,
    literal,
    size,
    to_file,
    to_word,
    unset_names,
)

_DECIMAL = lazy_pattern(r"-?[1-9][0-9]{0,17}|0")


class ShellVariables:
    """The part of the shell that looks up and stores variables, and notes what it assumed."""

    def __init__(self, path: str, files: Files, given: Mapping[str, str]) -> None:
        self.path = path
        self.files = files
        self.given = given
        self.budget = ShellBudget(Position(path))
        self.state = ShellState(literal(".", Position(path)))
        self.used: set[str] = set()
        self.findings: dict[Finding, None] = {}
        self.defaulted: dict[str, Position] = {}
        """The variables that were taken to be unset."""
        self.script_name = self.current_file = path
        self.status: Number = 0
        self.printed_folders: set[str] = set()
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
        if name not in self._unset:
            reason = (
                f"the script's argument {name} is not given" if name.isdigit() else f"nothing sets ${name}"
            )
            self._unset[name] = Hole(
                reason, position, (name,), name, name not in ("RANDOM", "HOME", "USER", "$", "!")
            )
        return gap(self._unset[name], position)

    def lookup(self, name: str) -> Value:
        state = self.state
        if name in self.given:
            self.used.add(name)
        if name in state.variables:
            return state.variables[name]
        if name in ("@", "*"):
            return Array(dict(enumerate(state.arguments)))
        if name.isdecimal() and int(name):
            beyond = int(name) - len(state.arguments) - 1
            if beyond < 0:
                return state.arguments[int(name) - 1]
            if state.next_argument is None:
                return ()
            name = str(state.next_argument + beyond)
        elif name == "PWD":
            return state.folder
        elif name == "?":
            return self.from_number(self.status)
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
        doubt = None if key in array.items or array.associative else array.doubt()
        return array.items.get(key, ()) if doubt is None else self.derived(doubt)

    def store(self, name: str, value: Text, subscript: Text | None = None) -> None:
        old = self.state.variables.get(name)
        value = value or self.say("")
        if subscript is None and not isinstance(old, Array):
            self.state.variables[name] = value
            return
        array = as_array(old)
        self.budget.spend(len(array.items) // 200)
        key = self.key(array, subscript or self.say("0"))
        if isinstance(key, Unknown):
            self.state.variables[name] = self.derived(key, name)
        else:
            self.state.variables[name] = Array({**array.items, key: value}, array.associative)

    def calculate(self, text: Text) -> Number:
        string = known(text)
        if isinstance(string, str) and _DECIMAL.fullmatch(string):
            return int(string)
        if isinstance(string, Unknown) and any(piece.condition is not None for piece in text):
            return string
        try:
            return Calculation(text, self.budget, self._load, self._store).result()
        except BadArithmetic as error:
            message = f"bash cannot compute `{flat(text).strip()[:60]}`: {error}"
            self.note("shell-arithmetic", "warning", message, "Bash computes with whole numbers only.")
            return Unknown(message, self.position)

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

    def read_file(self, name: Text) -> Text | None:
        word, folder = self.word(name), self.word(self.state.folder).shown
        for key in (file_key(word.shown, folder), file_key(word.shown, ".")):
            if key in self.state.contents:
                self.budget.spend(len(self.state.contents[key]) // 20 + size(self.state.contents[key]) // 500)
                return self.state.contents[key]
        path = self.find_file(name)
        source = self.files.read(path) if path else None
        if source is None:
            return None
        if isinstance(word.value, Unknown):
            self.note("assumed-path", "info", f"{word.shown} is taken to be {source.path}")
        self.budget.spend(source.text.count("\n") // 4 + len(source.text) // 500)
        return from_source(source)

    def has_file(self, name: Text) -> bool:
        word = self.word(name)
        written = find_written(self.state.written, word, self.word(self.state.folder).shown)
        if written is not None:
            return written.condition is None
        return isinstance(word.value, str) and self.find_file(name) is not None

    def find_file(self, name: Text) -> str | None:
        self.budget.spend(20)
        if size(name) > 4_096 or "\0" in flat(name):
            return None
        return locate(self.files, self.current_file, self.word(name), self.word(self.state.folder).shown)

    def write_file(self, name: Text, content: Text, append: bool = False) -> None:
        state, word = self.state, self.word(name)
        if word.prefix.startswith("/dev/"):
            return
        key = file_key(word.shown, self.word(state.folder).shown)
        content = state.contents.get(key, ()) + content if append else content
        self.budget.check_size(size(content))
        self.budget.spend(len(content) // 20 + len(state.written) // 100 + size(content) // 2_000)
        state.contents = {**state.contents, key: content}
        state.written = {**state.written, key: to_file(word, content, self.position)}

    def emit(self, text: Text) -> None:
        if self.state.output is not None:
            self.state.output += text
            self.budget.spend(len(self.state.output) // 200)
            self.budget.check_size(size(self.state.output))
