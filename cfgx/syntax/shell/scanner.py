"""Scans commands, and leaves how they nest to tree-sitter.

tree-sitter-bash misreads some valid commands without an error (two assignments on a line swallow the next
line), and rejects others. So it is shown an outline, in which each simple command is one plain word.
"""

from __future__ import annotations

import re

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.nodes import (
    Assignment,
    Literal,
    Node,
    Opaque,
    ParameterExpansion,
    Parts,
    Redirect,
    Simple,
    Test,
    bare,
)
from cfgx.syntax.shell.outline import Header, Outline
from cfgx.syntax.shell.text import Span, split_lines
from cfgx.syntax.shell.words import WordScanner

DECLARATIONS = frozenset({"export", "local", "declare", "typeset", "readonly"})
_END = r"(?=[\s;&|()<>]|\Z)"
_BLANKS = lazy_pattern(r"(?:[ \t]+|\\\n|\\\Z)*+(?:#[^\n]*)?")
_KEYWORD = lazy_pattern(
    r"(?:if|then|elif|else|fi|for|select|while|until|do|done|case|esac|function|time(?: +-p)?|\[\[|[{}!]"
    r"|coproc(?: +\w+(?= +[{(]))?)" + _END
)
_OPERATOR = lazy_pattern(r";;&|;;|;&|&&|\|\||\|&|&(?!>)|[;|()]")
_REDIRECT = lazy_pattern(r"(\d{0,4}|\{\w{1,40}\})(<<<|<<-|<<|&>>|&>|>>|>&|<&|>\||<>|<(?!\()|>(?!\())")
_ASSIGNMENT = lazy_pattern(r"([A-Za-z_][A-Za-z0-9_]*)(?=\+?=|\[[^\n=]{1,200}\]\+?=)")
_KEY = lazy_pattern(r"\[(?=[^\n=\]]{1,200}\]=)")
_FUNCTION = lazy_pattern(r"([\w:.-]+)[ \t]*\([ \t]*\)")
_FUNCTION_NAME = lazy_pattern(r"([\w:.-]+)(?:[ \t]*\([ \t]*\))?")
_REMARK = lazy_pattern(r".*")
_IN = lazy_pattern("in" + _END)
_ESAC = lazy_pattern("esac" + _END)
_TEST_END = lazy_pattern(r"\]\]" + _END)
_TEST_OPERATOR = lazy_pattern(r"&&|\|\||[()<>]")


class Scanner(WordScanner):
    """Parses a script's text into nodes."""

    complete = 0
    """The end of the last whole top-level command; bash runs that much before it meets a syntax error."""
    documents: tuple[tuple[Redirect, str, bool], ...] = ()
    word_end = 0
    """The end of the last word, before any blanks and comment."""

    def script(self, opened: int | None = None) -> Node:
        outline = Outline(self.budget)
        while self.blanks():
            start = self.offset
            self.budget.position = self.code.at(start).position
            self.budget.spend()
            if self.newline():
                outline.newline()
                if opened is None and outline.is_whole():
                    self.complete = self.offset
            elif opened is not None and outline.innermost != "(" and self.take(")"):
                return outline.build()
            elif (expression := self.double_parentheses()) is not None:
                outline.leaf(Test([expression], True, self.budget.position, self.since(start)))
                outline.redirect(self.redirects())
            elif match := _OPERATOR.match(self.string, start) or _KEYWORD.match(self.string, start):
                self.offset = match.end()
                self.reserved(match[0], start, outline)
            elif match := _FUNCTION.match(self.string, start):
                self.offset = match.end()
                outline.function(match[1])
            else:
                outline.leaf(self.simple())
        if opened is not None:
            self.close(")", opened)
        return outline.build()

    def blanks(self) -> str:
        """Skip blanks and a comment; give the next character."""
        if match := _BLANKS.match(self.string, self.offset):
            self.offset = match.end()
        return self.peek()

    def newline(self) -> bool:
        if not self.take("\n"):
            return False
        documents, self.documents = self.documents, ()
        for document in documents:
            self.document(*document)
        return True

    def blank_lines(self) -> str:
        while self.blanks() and self.newline():
            self.budget.spend()
        return self.peek()

    def accept(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if match := pattern.match(self.string, self.offset):
            self.offset = match.end()
        return match

    def required_word(self) -> Parts:
        start = self.offset
        word = self.word()
        if self.offset == start:
            found = repr(self.peek()) if self.peek().strip() else "end of the line"
            raise self.error(f"unexpected {found}", start)
        self.word_end = self.offset
        return word

    def reserved(self, token: str, start: int, outline: Outline) -> None:
        if token == "for":
            outline.header("for", self.loop_header())
        elif token == "select":
            choice = Opaque("it is chosen from a menu", self.code.at(start))
            outline.header("for", self.loop_header()._replace(words=[(choice,)]))
        elif token.startswith("coproc"):
            outline.coprocesses.add(outline.length)
        elif token == "case":
            self.blanks()
            first = self.offset
            subject = self.required_word()
            span = self.since(first)
            if not (self.blank_lines() and self.accept(_IN)):
                raise self.error("`case` needs `in` after its word", start)
            outline.header("case", Header("", [subject], self.budget.position, span))
            self.patterns(outline)
        elif token in (";;", ";&", ";;&"):
            outline.end_arm(token)
            self.patterns(outline)
        elif token == "function":
            self.blanks()
            if not (match := self.accept(_FUNCTION_NAME)):
                raise self.error("`function` needs a name", start)
            outline.function(match[1])
        elif token == "[[":
            outline.leaf(self.test(start))
            outline.redirect(self.redirects())
        elif not token.startswith("time"):
            outline.token(token)
            if token in ("fi", "done", "esac", "}", ")"):
                outline.redirect(self.redirects())

    def loop_header(self) -> Header:
        position = self.budget.position
        self.blanks()
        start = self.offset
        name, words = "", []
        if (expression := self.double_parentheses()) is not None:
            words = _split_at_semicolons(expression)
            if len(words) != 3:
                raise self.error("`for ((...))` needs three expressions", self.offset - 1)
        else:
            name = bare(self.required_word()) or "_"
            if self.blank_lines() and self.accept(_IN):
                while self.blanks() not in ("", "\n", ";"):
                    words.append(self.required_word())
            else:
                words.append((ParameterExpansion("@", self.code.at(self.offset), True),))
        self.blanks()
        self.take(";")
        self.blank_lines()
        return Header(name, words, position, Span(self.code, start, self.word_end) if name else None)

    def patterns(self, outline: Outline) -> None:
        if not self.blank_lines() or _ESAC.match(self.string, self.offset):
            return
        start = self.offset
        self.take("(")
        words = []
        while self.blanks():
            words.append(self.required_word())
            if self.blanks() and not self.take("|"):
                break
        self.close(")", start)
        outline.arm(Header("", words, self.code.at(start).position, self.since(start)))

    def test(self, start: int) -> Test:
        words: list[Parts] = []
        while not (self.blank_lines() and self.accept(_TEST_END)):
            if not self.peek():
                self.close("]]", start)
            if words and bare(words[-1]) == "=~":
                words.append(self.regular_expression())
            elif match := self.accept(_TEST_OPERATOR):
                self.budget.spend()
                words.append((Literal(self.code.cut(*match.span()), False),))
            else:
                words.append(self.required_word())
        return Test(words, False, self.code.at(start).position, self.since(start))

    def regular_expression(self) -> Parts:
        parts = self.parts(" \t\n()")
        while self.take("("):
            at = self.code.at(self.offset)
            inner = self.balanced("(", ")", self.offset - 1, False)
            parts += (Literal((at.saying("("),), False), *inner, Literal((at.saying(")"),), False))
            parts += self.parts(" \t\n()")
        return parts

    def simple(self) -> Simple:
        command = Simple([], [], [], self.budget.position, self.since(self.offset))
        declares = False
        while True:
            command.redirects.extend(self.redirects())
            command.span.end = self.word_end
            if self.peek() in ("", "\n", ";", "&", "|", ")"):
                return command
            before = self.string[max(self.offset - 40, 0) : self.offset]
            if self.peek() == "(" and before.rstrip(" \\\n").endswith(">"):
                self.accept(_REMARK)  # `PATH=<fill this in> (for example, /data)`
                return command
            if (declares or not command.words) and (match := self.accept(_ASSIGNMENT)):
                (command.words if declares else command.assignments).append(self.assignment(match))
                self.word_end = self.offset
            else:
                word = self.required_word()
                declares = declares or (not command.words and bare(word) in DECLARATIONS)
                command.words.append(word)

    def assignment(self, name: re.Match[str]) -> Assignment:
        start = name.start()
        position = self.code.at(start).position
        subscript = self.balanced("[", "]", start, False) if self.take("[") else None
        appends = self.take("+")
        self.take("=")
        if not self.take("("):
            return Assignment(name[1], subscript, appends, self.word(), None, position, self.since(start))
        elements: list[tuple[Parts | None, Parts]] = []
        while self.blank_lines() not in ("", ")"):
            if self.accept(_KEY):
                key = self.balanced("[", "]", start, False)
                self.take("=")
                elements.append((key, self.word()))
            else:
                elements.append((None, self.required_word()))
        self.close(")", start)
        return Assignment(name[1], subscript, appends, (), elements, position, self.since(start))

    def redirects(self) -> list[Redirect]:
        found = []
        while self.blanks() and not self.placeholder() and (match := self.accept(_REDIRECT)):
            self.blanks()
            start = self.offset
            found.append(Redirect(match[1], match[2], self.required_word()))
            if match[2] in ("<<", "<<-"):
                spelt = self.string[start : self.offset]
                marker = re.sub(r"""['"\\]""", "", spelt)
                self.documents += ((found[-1], marker, marker != spelt),)
        return found

    def document(self, redirect: Redirect, marker: str, verbatim: bool) -> None:
        indent = "\t*" if redirect.operator == "<<-" else ""
        end = re.compile(f"^{indent}{re.escape(marker)}(?:\n|(?=\\))|\\Z)", re.M).search(
            self.string, self.offset
        )
        text = self.code.cut(self.offset, end.start() if end else len(self.string))
        self.offset = end.end() if end else len(self.string)
        self.budget.spend(5 + len(text) // 4)
        if indent:
            lines = split_lines(text)
            text = tuple(p for a, *rest in lines for p in (a._replace(text=a.text.lstrip("\t")), *rest))
        redirect.target = (
            (Literal(text, True),) if verbatim else Scanner(text, self.budget).parts("", True, "$`\\")
        )


def _split_at_semicolons(parts: Parts) -> list[Parts]:
    words: list[Parts] = [()]
    for part in parts:
        if not isinstance(part, Literal):
            words[-1] += (part,)
            continue
        for piece in part.text:
            for number, chunk in enumerate(piece.text.split(";", 3)):
                if number:
                    words.append(())
                if chunk.strip():
                    words[-1] += (Literal((piece._replace(text=chunk),), True),)
    return words
