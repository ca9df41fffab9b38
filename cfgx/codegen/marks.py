"""The language of templates. A template is valid Python that is parsed and never run.

Its docstring and its top-level definitions are written as they stand, comments and layout included, each with
the imports and the other definitions that it uses. A relative import names another template. Besides that:

- `class When` declares the template's options, each a `bool` or a `Literal` of strings. An `if` statement or
  a conditional expression that tests them is decided as the file is written. Imports may stand under one too.
  A comment above such an `if` is not written, and nor is one for ruff or mypy at the end of a line.
- `class Hole` declares code that the writer supplies: `Hole.name` is an expression, and `*Hole.name` or
  `**Hole.name` is the last items of a call or a tuple. Only constants may go there; see `matching.is_data`.
  The names of the arguments in a `**Hole` are listed in `hole_keywords`.
- A name that is only annotated is a constant, which the writer assigns.
- `__all__` lists what a written file may hold although none of its definitions uses it.
- No line of a string in a function starts in the first column.
- The three marks below.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

OMIT: Any = None
"""Leaves an argument out: `seed=SEED if When.seeded else OMIT`."""


def inline(function: Function) -> Function:
    """Each call is replaced by the expression that the function returns, in brackets where it needs them.

    Names in that expression are looked up in the template that holds the call.
    """
    return function


def comments(lines: Sequence[str]) -> None:
    """`comments(Hole.name)` stands for comment lines that the writer supplies."""
