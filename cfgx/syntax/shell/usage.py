"""What a piece of a script reads and assigns, on any path through it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from cfgx.base.patterns import lazy_pattern
from cfgx.syntax.shell.nodes import (
    Arithmetic,
    Assignment,
    For,
    Literal,
    Opaque,
    ParameterExpansion,
    Parts,
    Redirect,
    Simple,
    Substitution,
    Test,
    bare,
)
from cfgx.syntax.shell.text import TextPiece, flat

ARGUMENTS = "@"
"""The name under which all positional parameters are read and changed."""

_NAME = lazy_pattern(r"\b[A-Za-z_]\w*")
_COMPUTED = lazy_pattern(r"([A-Za-z_]\w*)\s*(?:[-+*/%]?=(?!=)|\+\+|--)|(?:\+\+|--)([A-Za-z_]\w*)")
_NO_VARIABLES = frozenset({"0", "BASH_SOURCE", "?", "$", "!", "-"})
_SEQUENCES = (tuple, list)
_LEAVES = (Literal, Opaque, TextPiece)
_NAMING = (ParameterExpansion, Assignment, For, Arithmetic, Test, Simple)


def walk(tree: object, substitutions: bool = True) -> Iterator[object]:
    """The nodes, parts and redirections in `tree`, by default with those of its command substitutions."""
    pending = [tree]
    while pending:
        item = pending.pop()
        yield item
        if isinstance(item, Redirect):
            pending.append(item.target)
        elif isinstance(item, Substitution) and not substitutions:
            continue
        elif isinstance(item, _SEQUENCES) and not isinstance(item, _LEAVES):
            pending.extend(reversed(item))


def literal_text(tree: object) -> str:
    """The text that stands for itself, with a space between its stretches."""
    return " ".join(flat(item.text) for item in walk(tree, substitutions=False) if isinstance(item, Literal))


def plain_words(command: Simple) -> list[str]:
    """Each word without its quotes, and with `$` in place of each expansion."""
    return [word.name if isinstance(word, Assignment) else plain(word) for word in command.words]


def plain(word: Parts) -> str:
    return "".join(flat(part.text) if isinstance(part, Literal) else "$" for part in word)


def globs(words: Iterable[Parts | Assignment]) -> set[str]:
    """The unquoted stretches of these words that make bash list files."""
    parts = (part for word in words if not isinstance(word, Assignment) for part in word)
    return {text for part in parts if (text := bare((part,))) and ("*" in text or "?" in text)}


def names_read(tree: object) -> set[str]:
    found: set[str] = set()
    for item in walk(tree):
        if not isinstance(item, _NAMING):
            continue
        if isinstance(item, ParameterExpansion) and item.name not in _NO_VARIABLES:
            found.add(item.name if item.name.isidentifier() else ARGUMENTS)
        elif isinstance(item, Assignment) and (item.appends or item.subscript is not None):
            found.add(item.name)
        if (expression := _arithmetic(item)) is not None:
            found.update(_NAME.findall(literal_text(expression)))
    return found


def names_assigned(tree: object) -> set[str]:
    """By assignments, loops, arithmetic and `${name:=value}`; not by commands such as `read`."""
    found: set[str] = set()
    for item in walk(tree):
        if not isinstance(item, _NAMING):
            continue
        is_default = isinstance(item, ParameterExpansion) and item.operator.endswith("=")
        if isinstance(item, Assignment | For) or (isinstance(item, ParameterExpansion) and is_default):
            found.add(item.name)
        if (expression := _arithmetic(item)) is not None:
            found.update(first or second for first, second in _COMPUTED.findall(literal_text(expression)))
    return found


def _arithmetic(item: object) -> object:
    """The parts of `item` in which a bare name is a variable."""
    if isinstance(item, Arithmetic):
        return item.expression
    if isinstance(item, Test) and item.arithmetic:
        return item.words
    if isinstance(item, ParameterExpansion):
        return [item.subscript, item.operands if item.operator == ":" else ()]
    if isinstance(item, Simple) and item.words and not isinstance(item.words[0], Assignment):
        return item.words[1:] if bare(item.words[0]) == "let" else None
    return None
