"""`os.environ`, and the env files that python-dotenv loads into it."""

from __future__ import annotations

import os
import re
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Table, Unknown
from cfgx.syntax.python.branches import otherwise, truth
from cfgx.syntax.python.items import update
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall
from cfgx.syntax.python.opening import read_file
from cfgx.syntax.python.stores import (
    ENVIRON,
    environment_variable,
    forget_environment,
    forget_unset_variables,
    record_store,
)
from cfgx.syntax.python.values import MISSING, SPREAD, Call, Item

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_VALUE = 10_000
_ENTRY = lazy_pattern(
    r"""(?m)^[ \t]*(?:export[ \t]+)?([^=#\s]+)[ \t]*=[ \t]*"""
    r"""(?:'((?:\\'|[^'])*)'|"((?:\\"|[^"])*)"|(.*))"""
)
_REFERENCE = lazy_pattern(r"\$\{([^}:]*)(?::-([^}]*))?\}")


def _get(ev: Evaluator, call: LibraryCall) -> Any:
    name = call.argument(0, "key")
    return (
        environment_variable(ev, name, call.argument(1, "default")) if isinstance(name, str) else NOT_HANDLED
    )


def _set(ev: Evaluator, name: str, value: Any) -> None:
    record_store(ev, Item(ENVIRON, name, ev.here()), value, remember=True)


def _set_default(ev: Evaluator, call: LibraryCall) -> Any:
    value = _get(ev, call)
    if value is not NOT_HANDLED:
        _set(ev, call.argument(0, "key"), value)
    return value


def _pop(ev: Evaluator, call: LibraryCall) -> Any:
    value = _get(ev, call)
    if value is not NOT_HANDLED:
        _set(ev, call.argument(0, "key"), None)
    return value


def _update(ev: Evaluator, call: LibraryCall) -> None:
    table = ev.table()
    for other in (*call.args, call.kwargs):
        update(ev, table, other)
    if SPREAD in table:
        forget_environment(ev, Unknown("`os.environ.update` may change the variable", ev.here()), None)
    for name, value in table.items():
        if isinstance(name, str):
            _set(ev, name, otherwise(ev, value, environment_variable(ev, name, MISSING)))


def _env_file(ev: Evaluator, call: LibraryCall, *, overrides: bool) -> Table | Unknown:
    path = call.argument(0, "dotenv_path")
    if isinstance(path, Call) and path.name == "dotenv.find_dotenv" and not path.args and not path.kwargs:
        path = None
    if path is None and call.argument(1, "stream") is None:
        found = (os.path.join(folder, ".env") for folder in ev.project.folders)
        path = os.path.abspath(
            next(filter(ev.files.is_file, found), os.path.join(ev.project.folders[0], ".env"))
        )
    if not isinstance(path, str | PurePosixPath) or call.kwargs.get("interpolate", True) is not True:
        return Unknown("cannot determine what the script's env file sets", ev.here())
    file = read_file(ev, str(path))
    if isinstance(file, Unknown) or file.holes:
        return Unknown(f"the env file {os.path.basename(path)} is not found, or cannot be read", ev.here())
    values = ev.table()
    for name, single, double, bare in _ENTRY.findall(file.source.text):
        text = single or double or re.sub(r"\s+#.*", "", bare).rstrip()
        is_plain = "\\" not in text and not bare.startswith(("'", '"', "#"))
        unread = Unknown(f"cannot determine the value that the env file gives {name}", ev.here(), (name,))
        values[name] = _expanded(ev, text, values, overrides, unread) if is_plain else unread
    return values


def _expanded(ev: Evaluator, text: str, earlier: Table, overrides: bool, unread: Unknown) -> str | Unknown:
    pieces = _REFERENCE.split(text)
    parts = pieces[:1]
    for name, default, after in zip(pieces[1::3], pieces[2::3], pieces[3::3], strict=True):
        outer = environment_variable(ev, name, earlier.get(name, default))
        parts += [earlier.get(name, outer) if overrides else outer, after]
    is_known = all(isinstance(part, str) for part in parts) and sum(map(len, parts)) < MAX_VALUE
    return "".join(parts) if is_known else unread


def _load_dotenv(ev: Evaluator, call: LibraryCall) -> Any:
    overrides = truth(ev, call.argument(3, "override", False))
    values = _env_file(ev, call, overrides=overrides is True)
    if isinstance(values, Unknown) and overrides is False:
        forget_unset_variables(ev, values)
    elif isinstance(values, Unknown) or overrides is None:
        forget_environment(ev, Unknown("the script's env file may set the variable", ev.here()), None)
    else:
        for name, value in values.items():
            is_kept = not overrides or name in ev.inputs.given
            _set(ev, name, environment_variable(ev, name, value) if is_kept else value)
        return bool(values)
    return Unknown("the env file may be missing or empty", ev.here())


def _dotenv_values(ev: Evaluator, call: LibraryCall) -> Any:
    return _env_file(ev, call, overrides=True)


FUNCTIONS: FunctionModels = {
    "dotenv.dotenv_values": _dotenv_values,
    "dotenv.load_dotenv": _load_dotenv,
    "dotenv.main.load_dotenv": _load_dotenv,
    "os.environ.get": _get,
    "os.environ.pop": _pop,
    "os.environ.setdefault": _set_default,
    "os.environ.update": _update,
    "os.getenv": _get,
}
