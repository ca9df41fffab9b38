"""A parsed script. A word is a tuple of parts; `at` carries a node's position."""

from typing import NamedTuple, TypeAlias

from cfgx.base.values import Position
from cfgx.syntax.shell.text import Span, Text, TextPiece


class Literal(NamedTuple):
    """Text that stands for itself."""

    text: Text
    quoted: bool


class ParameterExpansion(NamedTuple):
    """`$name`, or `${name}` with a prefix, a subscript or an operator."""

    name: str
    at: TextPiece
    quoted: bool
    prefix: str = ""
    subscript: "Parts | None" = None
    operator: str = ""
    operands: "tuple[Parts, ...]" = ()
    span: Span | None = None


class Arithmetic(NamedTuple):
    """`$(( ... ))`."""

    expression: "Parts"
    at: TextPiece
    quoted: bool
    span: Span


class Substitution(NamedTuple):
    """`$( ... )`, or a command in backquotes."""

    body: "Node"
    at: TextPiece
    quoted: bool
    span: Span


class Opaque(NamedTuple):
    """A part whose value is never known, such as a `<fill this in>` placeholder."""

    reason: str
    at: TextPiece
    quoted: bool = True
    body: "Node | None" = None
    """The commands of a process substitution."""


Part: TypeAlias = Literal | ParameterExpansion | Arithmetic | Substitution | Opaque
Parts: TypeAlias = tuple[Part, ...]


class Assignment(NamedTuple):
    """`name=value`, `name[key]+=value` or `name=(elements)`."""

    name: str
    subscript: Parts | None
    appends: bool
    value: Parts
    elements: list[tuple[Parts | None, Parts]] | None
    position: Position
    span: Span | None = None


class Redirect:
    """`> file`, `<<EOF` and their like. Not a tuple, since a here-document's text is filled in later."""

    __slots__ = ("descriptor", "operator", "target")

    def __init__(self, descriptor: str, operator: str, target: Parts) -> None:
        self.descriptor = descriptor
        self.operator = operator
        self.target = target


class Simple(NamedTuple):
    """One command, with the assignments before it and its redirections."""

    assignments: list[Assignment]
    words: list[Parts | Assignment]
    redirects: list[Redirect]
    position: Position
    span: Span


class Test(NamedTuple):
    """`[[ ... ]]`, or with `arithmetic`, `(( ... ))` as one word."""

    words: list[Parts]
    arithmetic: bool
    position: Position
    span: Span | None = None


class CommandList(NamedTuple):
    """Commands in a row; `kind` is `;`, `(` (a subshell), `&` (one in the background), `|` or `!`."""

    kind: str
    body: "list[Node]"


class Chain(NamedTuple):
    """Commands joined by `&&` and `||`."""

    first: "Node"
    rest: "list[tuple[str, Node]]"


class If(NamedTuple):
    """`if`, with one arm for it and one for each `elif`."""

    arms: "list[tuple[Node, Node]]"
    otherwise: "Node | None"


class Case(NamedTuple):
    """`case subject in ... esac`."""

    subject: Parts
    arms: "list[tuple[list[Parts], Node, str]]"
    """Patterns, body, and what ends it: `;;`, `;&` or `;;&`."""
    position: Position
    spans: list[Span | None]
    """The subject, and the patterns of each arm."""


class For(NamedTuple):
    """`for name in words`."""

    name: str
    words: list[Parts]
    body: "Node"
    position: Position
    span: Span | None
    """`name in words`."""


class While(NamedTuple):
    """`while`, `until`, or the arithmetic `for`, which has a `step`."""

    test: "Node"
    body: "Node"
    step: "Node | None"
    position: Position


class FunctionDefinition(NamedTuple):
    """`name() { ... }`."""

    name: str
    body: "Node"


class Redirected(NamedTuple):
    """A compound command with redirections."""

    body: "Node"
    redirects: list[Redirect]


Node: TypeAlias = (
    Simple | Test | CommandList | Chain | If | Case | For | While | FunctionDefinition | Redirected
)
NOTHING = CommandList(";", [])


def bare(parts: Parts) -> str | None:
    """The text of a word that has no quoting and no expansion."""
    if len(parts) == 1 and isinstance(parts[0], Literal) and not parts[0].quoted:
        return "".join(piece.text for piece in parts[0].text)
    return None
