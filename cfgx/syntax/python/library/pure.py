"""Functions that only compute, and that Python itself can therefore apply: numbers, `math`, `os.path`."""

from __future__ import annotations

import builtins
import math
import os
import posixpath
from collections.abc import Callable
from dataclasses import replace
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.arithmetic import arithmetic
from cfgx.syntax.python.branches import truth
from cfgx.syntax.python.library.model import (
    NOT_HANDLED,
    FunctionModels,
    LibraryCall,
    MethodModels,
    natively,
    on_each_side,
    symbolic,
)
from cfgx.syntax.python.operators import residue
from cfgx.syntax.python.ranks import RankNumber, as_number

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_BUILTINS = ("abs", "bin", "chr", "divmod", "float", "hex", "int", "ord", "repr", "str", "slice")
_PATH_FUNCTIONS = ("basename", "dirname", "join", "normpath", "split", "splitext")
_UNBOUNDED = ("factorial", "comb", "perm", "prod", "lcm")  # small arguments can take any amount of time

_PURE: dict[str, Callable[..., Any]] = {
    **{name: getattr(builtins, name) for name in _BUILTINS},
    **{
        f"math.{name}": function
        for name, function in vars(math).items()
        if callable(function) and name[0] != "_" and name not in _UNBOUNDED
    },
    **{f"os.path.{name}": getattr(posixpath, name) for name in _PATH_FUNCTIONS},
    "os.path.abspath": posixpath.normpath,  # `__file__` is absolute, and other paths are searched for
    "os.path.realpath": posixpath.normpath,
    "os.fspath": os.fspath,
    "pathlib.Path": PurePosixPath,
    "round": lambda number, ndigits=None: round(number, ndigits and max(ndigits, -400)),
}


@on_each_side
def _apply(ev: Evaluator, call: LibraryCall) -> Any:
    if call.name == "int" and call.args and isinstance(call.args[0], RankNumber):
        return as_number(call.args[0])
    if call.name == "str" and call.args and isinstance(call.args[0], RankNumber):
        return replace(call.args[0], is_text=True)
    if call.name in ("int", "float", "str") and call.args and isinstance(call.args[0], Unknown):
        return call.args[0]
    if any(isinstance(arg, range) for arg in call.args):
        return symbolic(ev, call)
    return natively(ev, call.name, _PURE[call.name], call.args, call.kwargs)


def _bool(ev: Evaluator, call: LibraryCall) -> Any:
    if len(call.args) != 1:
        return NOT_HANDLED
    decided = truth(ev, call.args[0])
    return residue(call.name, call.args, ev.here()) if decided is None else decided


def _pow(ev: Evaluator, call: LibraryCall) -> Any:
    return arithmetic(ev, "**", *call.args) if len(call.args) == 2 else NOT_HANDLED


def _number_method(ev: Evaluator, call: LibraryCall) -> Any:
    return natively(ev, call.name, lambda: getattr(call.owner, call.name)(), (), Table())


FUNCTIONS: FunctionModels = {**dict.fromkeys(_PURE, _apply), "bool": _bool, "pow": _pow}
_NUMBER_METHODS: FunctionModels = {"bit_length": _number_method, "is_integer": _number_method}
METHODS: MethodModels = {int: _NUMBER_METHODS, float: _NUMBER_METHODS}
