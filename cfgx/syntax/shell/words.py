"""Scans one word: its quotes and its expansions."""

from __future__ import annotations

import re
from abc import ABC, abstractmethod
from functools import cache

from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.limits import ShellBudget
from cfgx.syntax.shell.nodes import (
    Arithmetic,
    Literal,
    Node,
    Opaque,
    ParameterExpansion,
    Part,
    Parts,
    Substitution,
)
from cfgx.syntax.shell.text import Indexed, Span, Text

WORD_ENDS = " \t\n;&|()<>"
_NAME = lazy_pattern(r"[A-Za-z_][A-Za-z0-9_]*|[0-9@*#?$!-]")
_BRACED = lazy_pattern(r"([#!](?=[\w@*]))?([A-Za-z_][A-Za-z0-9_]*|[0-9]{1,9}|[@*#?$!-])")
_OPERATOR = lazy_pattern(r":?[-=+?]|##?|%%?|/[/#%]?|\^\^?|,,?|[:@*]")
_BACKQUOTED = lazy_pattern(r"(?:[^`\\]|\\.)*+`", re.S)
_ANSI_QUOTED = lazy_pattern(r"(?:[^'\\]|\\.)*+'", re.S)
_ESCAPE = lazy_pattern(r"\\(x[0-9a-fA-F]{1,2}|0?[0-7]{1,3}|.)", re.S)
_ESCAPES = dict(zip("abeEfnrtv\\", "\a\b\x1b\x1b\f\n\r\t\v\\", strict=True))
# `<fill this in>`, but not the two redirections of `</dev/null 2>log`.
_PLACEHOLDER = lazy_pattern(
    r"<(?!/dev/)[^\s<>(&$][^<>\n|;&$]{0,200}(?<! )(?<! [12])>|(?<==)<[^<>\n(][^<>\n]{0,200}>"
)
_CURLY_QUOTES = {"\u201c": "\u201d", "\u201d": "\u201d", "\u2018": "\u2019"}


def unescape(string: str, also: str = "") -> str:
    """Resolve backslash escapes as `printf` and `$'...'` do."""

    def resolve(match: re.Match[str]) -> str:
        code = match[1]
        if code[0] in "01234567":
            return chr(int(code, 8) % 256)
        if len(code) > 1:
            return chr(int(code[1:], 16))
        return code if code in also else _ESCAPES.get(code, match[0])

    return _ESCAPE.sub(resolve, string)


@cache
def _plain_run(ends: str, in_quotes: bool, is_ascii: bool) -> re.Pattern[str]:
    special = '\\$`"'
    if not in_quotes:
        special += "'" if is_ascii else "'" + "".join(_CURLY_QUOTES)
    return re.compile(f"[^{re.escape(ends + special)}]+")


class WordScanner(ABC):
    """Parses single words, with their quotes and expansions."""

    def __init__(self, text: Text, budget: ShellBudget) -> None:
        self.code = Indexed(text)
        self.string = self.code.string
        self.offset = 0
        self.budget = budget

    @abstractmethod
    def script(self, opened: int | None = None) -> Node:
        """Commands to the end of the text, or to the `)` that matches the `(` at `opened`."""

    def error(self, message: str, offset: int, hint: str = "") -> CfgxError:
        hint = hint or "Fix the script; `bash -n` checks it without running it."
        return CfgxError("shell-syntax", message, self.code.at(offset).position, hint)

    def since(self, start: int) -> Span:
        return Span(self.code, start, self.offset)

    def peek(self) -> str:
        return self.string[self.offset : self.offset + 1]

    def take(self, token: str) -> bool:
        found = self.string.startswith(token, self.offset)
        if found:
            self.offset += len(token)
        return found

    def close(self, token: str, opened: int) -> None:
        if not self.take(token):
            hint = "Look for a missing or extra quote or bracket, here or above."
            raise self.error(f"the closing {token} for what opens here is missing", opened, hint)

    def word(self) -> Parts:
        parts = self.parts(WORD_ENDS)
        while self.peek() in ("<", ">", "("):
            start = self.offset
            if self.take("<(") or self.take(">("):
                at = self.code.at(start).saying(self.string[start])
                parts += (Opaque("it is a process substitution", at, body=self.script(start)),)
            elif match := self.placeholder():
                self.offset = match.end()
                parts += (Opaque(f"{match[0]} is a placeholder to fill in", self.code.at(start)),)
            elif parts and self.string[start - 1] in "@!+*?" and self.take("("):
                self.balanced("(", ")", start)
                parts += (Opaque("it is an extended glob pattern", self.code.at(start)),)
            else:
                break
            parts += self.parts(WORD_ENDS)
        return parts

    def placeholder(self) -> re.Match[str] | None:
        return _PLACEHOLDER.match(self.string, self.offset)

    def parts(self, ends: str, in_quotes: bool = False, escapable: str = '$`"\\') -> Parts:
        """Scan up to one of the characters of `ends`."""
        parts: list[Part] = []
        string, plain = self.string, _plain_run(ends, in_quotes, self.string.isascii())
        while (start := self.offset) < len(string) and (character := string[start]) not in ends:
            self.budget.spend()
            self.offset += 1
            if match := plain.match(string, start):
                self.offset = match.end()
                parts.append(Literal(self.code.cut(start, self.offset), in_quotes))
            elif character == "\\":
                following = self.peek()
                if following in ("\n", ""):
                    self.offset += len(following)
                elif in_quotes and following not in escapable:
                    parts.append(Literal(self.code.cut(start, start + 1), True))
                else:
                    self.offset += 1
                    parts.append(Literal(self.code.cut(start + 1, start + 2), True))
            elif character == "$":
                parts.extend(self.dollar(start, in_quotes))
            elif character == "`":
                parts.append(self.backquoted(start, in_quotes))
            elif character == '"' and '"' in escapable:
                parts.extend(self.double_quoted(start, '"'))
            elif character == "'":
                parts.append(self.single_quoted(start, "'"))
            elif self.opens_curly_quotes(start):
                closer = _CURLY_QUOTES[character]
                single = closer == "\u2019"
                parts.extend(
                    [self.single_quoted(start, closer)] if single else self.double_quoted(start, closer)
                )
            else:
                parts.append(Literal(self.code.cut(start, start + 1), in_quotes))
        return tuple(parts)

    def opens_curly_quotes(self, start: int) -> bool:
        closer = _CURLY_QUOTES.get(self.string[start])
        self.budget.spend(len(self.string) // 50_000 if closer else 0)
        return bool(closer and self.string[start - 1] in " \t=" and self.string.find(closer, start + 1) > 0)

    def single_quoted(self, start: int, closer: str) -> Literal:
        end = self.string.find(closer, self.offset)
        self.offset = len(self.string) if end < 0 else end
        self.close(closer, start)
        return Literal(self.code.cut(start + 1, end) or (self.code.at(start).saying(""),), True)

    def double_quoted(self, start: int, closer: str) -> Parts:
        with self.budget:
            parts = self.parts(closer, True)
        self.close(closer, start)
        return parts or (Literal((self.code.at(start).saying(""),), True),)

    def backquoted(self, start: int, quoted: bool) -> Substitution:
        match = _BACKQUOTED.match(self.string, self.offset)
        self.offset = match.end() - 1 if match else len(self.string)
        self.close("`", start)
        escapes = r'\\([$`\\"])' if quoted else r"\\([$`\\])"
        text = self.code.cut(start + 1, self.offset - 1)
        text = tuple(piece._replace(text=re.sub(escapes, r"\1", piece.text)) for piece in text)
        with self.budget:
            body = type(self)(text, self.budget).script()
        return Substitution(body, self.code.at(start), quoted, self.since(start))

    def dollar(self, start: int, quoted: bool) -> Parts:
        at = self.code.at(start)
        if match := _NAME.match(self.string, self.offset):
            self.offset = match.end()
            return (ParameterExpansion(match[0], at, quoted, span=self.since(start)),)
        self.budget.position = at.position
        with self.budget:
            if self.take("{"):
                return (self.braced(start, quoted),)
            if (expression := self.double_parentheses()) is not None:
                return (Arithmetic(expression, at, quoted, self.since(start)),)
            if self.take("("):
                return (Substitution(self.script(start), at, quoted, self.since(start)),)
            if self.take("["):
                return (Arithmetic(self.balanced("[", "]", start), at, quoted, self.since(start)),)
        if not quoted and self.peek() == "'" and (match := _ANSI_QUOTED.match(self.string, start + 2)):
            self.offset = match.end()
            return (Literal((at.saying(unescape(match[0][:-1], "'\"")),), True),)
        return () if not quoted and self.peek() == '"' else (Literal((at.saying("$"),), quoted),)

    def double_parentheses(self) -> Parts | None:
        """`(( ... ))`, unless it turns out to be a subshell within parentheses."""
        start = self.offset
        if self.take("(("):
            expression = self.balanced("(", ")", start)
            if self.take(")"):
                return expression
        self.offset = start
        return None

    def balanced(self, opener: str, closer: str, start: int, in_quotes: bool = True) -> Parts:
        parts: list[Part] = []
        depth = 0
        while True:
            self.budget.spend()
            parts.extend(self.parts(opener + closer, in_quotes))
            if not self.peek() or (self.peek() == closer and not depth):
                self.close(closer, start)
                return tuple(parts)
            depth += 1 if self.peek() == opener else -1
            parts.append(Literal(self.code.cut(self.offset, self.offset + 1), in_quotes))
            self.offset += 1

    def braced(self, start: int, quoted: bool) -> Part:
        at = self.code.at(start)
        if head := _BRACED.match(self.string, self.offset):
            self.offset = head.end()
            subscript = self.balanced("[", "]", start, False) if self.take("[") else None
            operator, operands = "", []
            if match := _OPERATOR.match(self.string, self.offset):
                operator, self.offset = match[0], match.end()
                if operator[-1] in "-=+?":
                    operands.append(self.parts("}", quoted, '$`"\\}'))
                else:
                    separator = operator[0] if operator[0] in "/:" else ""
                    operands.append(self.parts("}" + separator))
                    if separator and self.take(separator):
                        operands.append(self.parts("}"))
            if self.take("}"):
                return ParameterExpansion(
                    head[2],
                    at,
                    quoted,
                    head[1] or "",
                    subscript,
                    operator,
                    tuple(operands),
                    self.since(start),
                )
        self.parts("}", True)
        self.close("}", start)
        return Opaque(f"bash cannot expand {self.string[start : self.offset][:60]}", at)
