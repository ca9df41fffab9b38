"""What Python code evaluates to when it is read and not run.

A value is a plain scalar, list, tuple, set or range, a `Table` (every dict), an `Unknown`, or one of the
`Symbolic` classes below. Containers may hold any of these. Pass a value through `settle` before using it as
a number or a truth value.
"""

from cfgx.syntax.python.values.forms import (
    MISSING,
    SPREAD,
    Attribute,
    Call,
    Carried,
    Choice,
    Class,
    Comprehension,
    Function,
    Guard,
    Item,
    Loop,
    LoopItem,
    Namespace,
    Operation,
    Parameter,
    Store,
    Symbol,
    Symbolic,
    is_starred,
    same,
)
from cfgx.syntax.python.values.rendering import in_words, render
from cfgx.syntax.python.values.settling import alternatives, bounded, settle, walk

__all__ = [
    "MISSING",
    "SPREAD",
    "Attribute",
    "Call",
    "Carried",
    "Choice",
    "Class",
    "Comprehension",
    "Function",
    "Guard",
    "Item",
    "Loop",
    "LoopItem",
    "Namespace",
    "Operation",
    "Parameter",
    "Store",
    "Symbol",
    "Symbolic",
    "alternatives",
    "bounded",
    "in_words",
    "is_starred",
    "render",
    "same",
    "settle",
    "walk",
]
