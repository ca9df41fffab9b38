"""Tables of flags that need or exclude each other.

A term is `--switch`, `--flag` (has a value other than 0), `--flag VALUE`, `--flag >N`, or one of these after
`!`. Terms are joined by ` & `, and then by ` | `.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from cfgx.checks.rule import Problem
from cfgx.checks.rules.megatron._view import MegatronView, Undecided, as_list
from cfgx.frameworks import megatron
from cfgx.frameworks.megatron import MegatronBehaviour


class Pair(NamedTuple):
    """Two sets of terms, of which the first needs or excludes the second."""

    first: str
    second: str
    when: MegatronBehaviour = megatron.ALWAYS
    """The releases in which it is so."""


@cache
def _parsed(terms: str) -> list[list[tuple[bool, str, str]]]:
    return [
        [(term[0] != "!", *term.lstrip("!").partition(" ")[::2]) for term in either.split(" & ")]
        for either in terms.split(" | ")
    ]


def _flags_in(terms: str) -> list[str]:
    return re.findall(r"--[\w-]+", terms)


def _is_so(view: MegatronView, name: str, wanted: str) -> bool:
    value = view[name]
    if wanted.startswith(">"):
        return isinstance(value, int | float) and value > int(wanted[1:])
    return wanted in map(str, as_list(value)) if wanted else bool(value)


def holds(view: MegatronView, terms: str) -> list[str]:
    """The flags of the first alternative that holds; none if none does."""
    for either in _parsed(terms):
        if all(_is_so(view, name, wanted) == on for on, name, wanted in either):
            return [name for on, name, wanted in either if on or wanted] or [either[0][1]]
    return []


def _said(view: MegatronView, names: list[str]) -> str:
    first, *rest = map(view.said, names)
    return f"{first} with {' and '.join(rest)}" if rest else first


def _spelled(terms: str) -> str:
    return terms.replace(" >-1", "").replace(" | ", " or ").replace(" & ", " and ").replace(" >", " above ")


def _applying(view: MegatronView, pairs: Iterable[Pair]) -> Iterator[tuple[Pair, list[str], list[str]]]:
    for pair in pairs:
        with suppress(Undecided):
            if view.does(pair.when) and (first := holds(view, pair.first)):
                yield pair, first, holds(view, pair.second)


def needs(view: MegatronView, pairs: Iterable[Pair]) -> Iterator[Problem]:
    for pair, first, second in _applying(view, pairs):
        if not second:
            wanted = _spelled(pair.second)
            hint = f"Give {wanted}, or remove {view.spelled(first[0])}."
            # A flag that is needed may be stated, with a value that does not count.
            about = (*map(view.spelled, first), *_flags_in(pair.second))
            for problem in view.refuse(f"{_said(view, first)} needs {wanted}", hint, *first, when=pair.when):
                yield problem._replace(about=about)


def excludes(view: MegatronView, pairs: Iterable[Pair]) -> Iterator[Problem]:
    for pair, first, second in _applying(view, pairs):
        if second:
            message = f"{_said(view, first)} and {_said(view, second)} cannot be used together"
            yield from view.refuse(message, "Remove one of the two.", *second, *first, when=pair.when)


def idle(view: MegatronView, pairs: Iterable[Pair]) -> Iterator[Problem]:
    """`first` is one flag that is stated in vain unless `second` holds."""
    for name, terms, when in pairs:
        with suppress(Undecided):
            if view.stated(name) and view.does(when) and view.as_stated(name) and not holds(view, terms):
                message = f"{view.spelled(name)} has no effect without {_spelled(terms)}"
                yield view.warn(message, f"Give {_spelled(terms)}, or remove {view.spelled(name)}.", name)


def flags_of(*tables: Iterable[Pair]) -> tuple[str, ...]:
    text = " ".join(f"{pair.first} {pair.second}" for table in tables for pair in table)
    return tuple(dict.fromkeys(_flags_in(text)))
