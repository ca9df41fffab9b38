"""Hjson, the relaxed JSON that DeepSpeed reads, with positions, holes and template placeholders."""

import re
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position, Table, Unknown, first_unknown

MAX_DEPTH = 64
MAX_NUMBER_LENGTH = 400

_HOLE = "\0"  # stands for an Unknown; text never holds it
_BLANK = lazy_pattern(r"(?:[ \t\n\r]+|(?:#|//)[^\r\n]*|/\*.*?\*/)*+", re.DOTALL)
_END = r"(?=[,}\]#\r\n]|//|/\*|\Z)"
_NUMBER = lazy_pattern(r"(-?(?:0|[1-9]\d*))(\.\d+)?([eE][-+]?\d+)?[\t ]*" + _END)
_WORD = lazy_pattern(r"(true|false|null)[^\S\r\n]*" + _END)
_LINE = lazy_pattern(r"[^\r\n]*")
_KEY = lazy_pattern(r"([^ \t\r\n:{}\[\],]+)[ \t\r\n]*:")
_STRINGS = {q: lazy_pattern(rf"(?:[^{q}\\\x01-\x1f]|\\[^\r\n])*+") for q in "\"'"}
_ESCAPE = lazy_pattern(
    r"\\u([dD][89abAB][0-9a-fA-F]{2})\\u([dD][c-fC-F][0-9a-fA-F]{2})|\\u([0-9a-fA-F]{4})|\\(.)"
)
_ESCAPED = {'"': '"', "'": "'", "\\": "\\", "/": "/", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t"}
_VARIABLE = r"\$([A-Za-z_]\w*)|\$\{([A-Za-z_]\w*)\}|\{\{\s*([A-Za-z_][\w.]*)[^{}\n]{0,200}\}\}"
_CAPITALS = r"[A-Z][A-Z0-9_]+|[A-Z]{2,}_\w+|[A-Z]\w{0,40}_[A-Z]{2,}"
_IN_STRING = lazy_pattern(_VARIABLE)
_PLACEHOLDER = lazy_pattern(rf"(?:{_VARIABLE}|(?!(?:TRUE|FALSE|NONE|NULL)\b)({_CAPITALS}))[\t ]*{_END}")
_WITH_HOLE = lazy_pattern(r"[^,}\]#\r\n\0]*\0[^,}\]#\r\n]*")
_PYTHON_WORD = lazy_pattern(r"(true|false|none|null)\b", re.IGNORECASE)


class HjsonDocument(NamedTuple):
    """A config that was read, and what reading it showed."""

    table: Table
    findings: list[Finding]  # duplicate keys, and words such as False that Hjson reads as text
    used: set[str]  # the names in `given` that filled a placeholder


def read(
    parts: str | Sequence[str | Unknown], path: str, *, first_line: int = 1, given: Mapping[str, str] = {}
) -> HjsonDocument:
    """Read an object. A value that holds an Unknown of `parts`, or an unfilled placeholder, is Unknown."""
    reader = _HjsonReader(parts, path, first_line, given)
    root = reader.root()
    if not isinstance(root, Table):
        raise reader.error("the file holds a list, not an object", 0, "A config starts with `{`.")
    return HjsonDocument(root, reader.findings, reader.used)


def loads(
    parts: str | Sequence[str | Unknown], path: str, *, first_line: int = 1, given: Mapping[str, str] = {}
) -> Table:
    """The table of `read` alone."""
    return read(parts, path, first_line=first_line, given=given).table


def load_value(text: str, path: str, *, first_line: int = 1) -> Any:
    """An object or a list."""
    return _HjsonReader(text, path, first_line, {}).root()


class _HjsonReader:
    """Parses one text, in which unknown parts are holes."""

    def __init__(
        self, parts: str | Sequence[str | Unknown], path: str, first_line: int, given: Mapping[str, str]
    ) -> None:
        self.path, self.first_line, self.given = path, first_line, given
        self.findings: list[Finding] = []
        self.used: set[str] = set()
        parts = [parts] if isinstance(parts, str) else parts
        self.unknowns = [part for part in parts if isinstance(part, Unknown)]
        text = "".join(part.replace(_HOLE, "") if isinstance(part, str) else _HOLE for part in parts)
        self.text = text.removeprefix("\ufeff")
        self.holes = [match.start() for match in re.finditer(_HOLE, self.text)]
        self.newlines = [match.start() for match in re.finditer("\n", self.text)]
        self.at = 0

    def position(self, at: int) -> Position:
        return Position(self.path, self.first_line + bisect_left(self.newlines, at))

    def error(self, message: str, at: int, hint: str) -> CfgxError:
        return CfgxError("json-syntax", message, self.position(at), hint)

    def peek(self) -> str:
        """The next character that is not blank or in a comment."""
        blank = _BLANK.match(self.text, self.at)
        self.at = blank.end() if blank else self.at
        if self.text.startswith("/*", self.at):
            raise self.error("this comment is never closed", self.at, "End it with `*/`.")
        if self.text.startswith("{%", self.at):
            raise CfgxError(
                "json-template",
                "this is a template whose `{% ... %}` blocks decide which keys exist",
                self.position(self.at),
                "Render the template, and give the resulting JSON.",
            )
        return self.text[self.at : self.at + 1]

    def skip_comma(self) -> None:
        if self.peek() == ",":
            self.at += 1

    def root(self) -> Any:
        root = self.value(0) if self.peek() in ("{", "[") else self.members(0, "")
        if self.peek():
            raise self.error("there is more text after the closing bracket", self.at, "Remove it.")
        return root

    def value(self, depth: int) -> Any:
        first, start = self.peek(), self.at
        if depth > MAX_DEPTH:
            raise CfgxError(
                "json-limit",
                f"values are nested more than {MAX_DEPTH} deep",
                self.position(start),
                "Flatten them.",
            )
        may_be_placeholder = first.isupper() or self.text.startswith(("$", "{{"), start)
        if may_be_placeholder and (placeholder := _PLACEHOLDER.match(self.text, start)):
            self.at = placeholder.end()
            return self.filled(placeholder, depth)
        if first in ("{", "["):
            self.at += 1
            return self.members(depth, "}") if first == "{" else self.elements(depth)
        if first in ("'", '"'):
            text = self.multiline() if self.text.startswith("'''", start) else self.quoted()
            return self.hole(start) if _HOLE in self.text[start : self.at] else self.substituted(text, start)
        if first in "}],:":
            found = f"`{first}`" if first else "the end of the text"
            raise self.error(
                f"a value is missing before {found}", start, "Is a variable empty, or a comma doubled?"
            )
        return self.quoteless()

    def hole(self, start: int) -> Unknown | None:
        return first_unknown(self.unknowns[bisect_left(self.holes, start) : bisect_left(self.holes, self.at)])

    def filled(self, placeholder: re.Match[str], depth: int) -> Any:
        name, position = next(filter(None, placeholder.groups())), self.position(placeholder.start())
        if name not in self.given:
            return Unknown(f"{name} is a placeholder of a template", position, (name,))
        self.used.add(name)
        text = self.given[name].strip()
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        if not text or _PLACEHOLDER.match(text):
            return text
        return _HjsonReader(text, self.path, position.line, {}).value(depth + 1)

    def substituted(self, text: str, start: int) -> Any:
        if "$" not in text and "{{" not in text:
            return text
        names = [next(filter(None, match.groups())) for match in _IN_STRING.finditer(text)]
        missing = tuple(dict.fromkeys(name for name in names if name not in self.given))
        self.used.update(name for name in names if name in self.given)
        if missing:
            return Unknown(f"{missing[0]} is a placeholder of a template", self.position(start), missing)
        return _IN_STRING.sub(lambda match: self.given[next(filter(None, match.groups()))], text)

    def quoteless(self) -> Any:
        start = self.at
        if word := _WORD.match(self.text, start):
            self.at = word.end()
            return {"true": True, "false": False, "null": None}[word[1]]
        if number := _NUMBER.match(self.text, start):
            self.at = number.end()
            if len(number[0].strip()) > MAX_NUMBER_LENGTH or abs(float(number[0])) == float("inf"):
                raise self.error("this number is too large", start, "Check its exponent.")
            if not number[2] and not number[3]:
                return int(number[1])
            real = float(number[0])
            return int(real) if real.is_integer() and abs(real) < 1e10 else real
        rest = _WITH_HOLE.match(self.text, start) or _LINE.match(self.text, start)
        self.at = rest.end() if rest else start
        text = self.text[start : self.at].strip()
        if _HOLE in text:
            return self.hole(start)
        if word := _PYTHON_WORD.match(text):
            meant = word[1].lower().replace("none", "null")
            message = f"`{text[:40]}` is read as a string, which counts as true"
            self.findings.append(
                Finding("json-word-as-string", "warning", message, self.position(start), f"Write `{meant}`.")
            )
        elif text.endswith(","):
            message = f"`{text[:40]}` is read as a string, with its comma"
            hint = "Quote a string; write a number as JSON does, such as 0.5 or 1000."
            self.findings.append(
                Finding("json-word-as-string", "warning", message, self.position(start), hint)
            )
        return text

    def quoted(self) -> str:
        start, quote = self.at, self.text[self.at]
        body = _STRINGS[quote].match(self.text, start + 1)
        end = body.end() if body else start + 1
        if self.text[end : end + 1] != quote:
            cause = "holds a tab" if self.text[end : end + 1] == "\t" else "is not closed on its line"
            raise self.error(f"this string {cause}", start, f"End it with {quote}, and write a tab as \\t.")
        self.at = end + 1

        def unescaped(match: re.Match[str]) -> str:
            if match[1]:
                return chr(0x10000 + ((int(match[1], 16) - 0xD800) << 10) + int(match[2], 16) - 0xDC00)
            if match[3]:
                return chr(int(match[3], 16))
            if match[4] not in _ESCAPED:
                raise self.error(f"`{match[0]}` is not an escape", start, "Write a backslash as `\\\\`.")
            return _ESCAPED[match[4]]

        text = self.text[start + 1 : end]
        return _ESCAPE.sub(unescaped, text) if "\\" in text else text

    def multiline(self) -> str:
        start = self.at
        end = self.text.find("'''", start + 3)
        if end < 0:
            raise self.error("this string is never closed", start, "End it with '''.")
        self.at = end + 3
        indent = start - self.text.rfind("\n", 0, start) - 1
        first, *others = self.text[start + 3 : end].lstrip(" \t\r").split("\n")
        lines = [line[min(indent, len(line) - len(line.lstrip(" \t\r"))) :] for line in others]
        return "\n".join([first, *lines] if first else lines).replace("\r", "").removesuffix("\n")

    def key(self) -> str:
        start = self.at
        if self.text[start] in "\"'":
            key = self.quoted()
            if self.peek() != ":":
                raise self.error(
                    f"a colon is missing after the key `{key[:40]}`", start, 'Write "key": value.'
                )
            self.at += 1
            return key
        bare = _KEY.match(self.text, start)
        if bare is None:
            found = self.text[start : start + 30].partition("\n")[0]
            raise self.error(
                f"a key was expected at `{found}`",
                start,
                "Check the commas and brackets here and on the line above.",
            )
        self.at = bare.end()
        return bare[1]

    def members(self, depth: int, closer: str) -> Table:
        opened = self.at
        table = Table(self.position(opened))
        while (first := self.peek()) != closer:
            start = self.at
            if not first:
                raise self.error(
                    "this `{` is never closed",
                    opened - 1,
                    "Add a `}`. An unquoted word takes the rest of its line.",
                )
            key = _HOLE if first == _HOLE and not _KEY.match(self.text, start) else self.key()
            if _HOLE in key:
                self.at = max(self.at, start + 1)
                raise self.unknown_keys(self.hole(start), start)
            value, position = self.value(depth + 1), self.position(start)
            if key in table:
                message = f"`{key}` is given twice, on lines {table.positions[key].line} and {position.line}"
                self.findings.append(
                    Finding(
                        "json-duplicate-key", "warning", message, position, "Keep one of them.", about=(key,)
                    )
                )
            table.put(key, value, position)
            self.skip_comma()
        self.at += len(closer)
        return table

    def unknown_keys(self, unknown: Unknown | None, at: int) -> CfgxError:
        inputs = unknown.inputs if unknown is not None else ()
        hint = (
            f"Give it with --set {inputs[0]}=VALUE." if inputs else "Write the keys directly in the config."
        )
        reason = f": {unknown.reason}" if unknown is not None else ""
        return CfgxError(
            "json-unknown-keys", f"some keys of the config are not known{reason}", self.position(at), hint
        )

    def elements(self, depth: int) -> list[Any]:
        opened, items = self.at, []
        while (first := self.peek()) != "]":
            if not first:
                raise self.error("this `[` is never closed", opened - 1, "Add a `]`.")
            items.append(self.value(depth + 1))
            self.skip_comma()
        self.at += 1
        return items
