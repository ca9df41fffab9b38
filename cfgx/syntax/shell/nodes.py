"""A parsed script. A word is a tuple of parts; `at` carries a node's position."""

from __future__ import annotations

from typing import NamedTuple, TypeAlias

from cfgx.base.values import Position
from cfgx.syntax.shell.text import Piece, Text


class Literal(NamedTuple):
    text: Text
    quoted: bool


class Parameter(NamedTuple):
    name: str
    at: Piece
    quoted: bool
    prefix: str = ""
    subscript: Parts | None = None
    operator: str = ""
    operands: tuple[Parts, ...] = ()


class Arithmetic(NamedTuple):
    expression: Parts
    at: Piece
    quoted: bool


class Substitution(NamedTuple):
    body: Node
    at: Piece
    quoted: bool


class Opaque(NamedTuple):
    """A part whose value is never known, such as a `<fill this in>` placeholder."""

    reason: str
    at: Piece
    quoted: bool = True


Part: TypeAlias = Literal | Parameter | Arithmetic | Substitution | Opaque
Parts: TypeAlias = tuple[Part, ...]


class Assignment(NamedTuple):
    name: str
    subscript: Parts | None
    appends: bool
    value: Parts
    elements: list[tuple[Parts | None, Parts]] | None
    position: Position


class Redirect:
    """Not a tuple, because a here-document's text comes after its command has been read."""

    __slots__ = ("descriptor", "operator", "target")

    def __init__(self, descriptor: str, operator: str, target: Parts) -> None:
        self.descriptor = descriptor
        self.operator = operator
        self.target = target


class Simple(NamedTuple):
    assignments: list[Assignment]
    words: list[Parts | Assignment]
    redirects: list[Redirect]
    position: Position


class Test(NamedTuple):
    """`[[ ... ]]`, or with `arithmetic`, `(( ... ))` as one word."""

    words: list[Parts]
    arithmetic: bool
    position: Position


class Block(NamedTuple):
    """Commands in a row; `kind` is `;`, `(` for a subshell, `|` for a pipeline or `!` for a negation."""

    kind: str
    body: list[Node]


class Chain(NamedTuple):
    first: Node
    rest: list[tuple[str, Node]]


class If(NamedTuple):
    arms: list[tuple[Node, Node]]
    otherwise: Node | None


class Case(NamedTuple):
    subject: Parts
    arms: list[tuple[list[Parts], Node, bool]]
    """Patterns, body, and whether it falls through to the next body."""
    position: Position


class For(NamedTuple):
    name: str
    words: list[Parts]
    body: Node
    position: Position


class While(NamedTuple):
    test: Node
    body: Node
    step: Node | None
    position: Position


class Function(NamedTuple):
    name: str
    body: Node


class Redirected(NamedTuple):
    body: Node
    redirects: list[Redirect]


Node: TypeAlias = Simple | Test | Block | Chain | If | Case | For | While | Function | Redirected
NOTHING = Block(";", [])


def bare(parts: Parts) -> str | None:
    """The text of a word that has no quoting and no expansion."""
    if len(parts) == 1 and isinstance(parts[0], Literal) and not parts[0].quoted:
        return "".join(piece.text for piece in parts[0].text)
    return None
