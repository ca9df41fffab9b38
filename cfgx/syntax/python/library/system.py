"""The process: its environment, its module path, its output and its exit."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.branches import PathEndedError, stop
from cfgx.syntax.python.items import set_item
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall
from cfgx.syntax.python.modules import add_folder
from cfgx.syntax.python.stores import ENVIRON, environment_variable

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_FOLDERS = 20


def _getenv(ev: Evaluator, call: LibraryCall) -> Any:
    if not call.args or not isinstance(call.args[0], str):
        return NOT_HANDLED
    return environment_variable(ev, call.args[0], call.argument(1, "default"))


def _set_default_variable(ev: Evaluator, call: LibraryCall) -> Any:
    value = _getenv(ev, call)
    if value is not NOT_HANDLED:
        set_item(ev, ENVIRON, call.args[0], value)
    return value


def _add_to_path(ev: Evaluator, call: LibraryCall) -> Any:
    folders = ev.project.folders
    match call.args:
        case [*_, str(folder)] if len(folders) < MAX_FOLDERS:
            add_folder(ev, folder if os.path.isabs(folder) else os.path.join(folders[0], folder))
            return None
    return NOT_HANDLED


def _exit(ev: Evaluator, call: LibraryCall) -> None:
    status = call.args[0] if call.args else None
    if not (isinstance(status, int | str) and status):
        raise PathEndedError
    stop(ev, "SystemExit", f"{call.name}({status!r})")


def _no_effect(ev: Evaluator, call: LibraryCall) -> None:
    return None


FUNCTIONS: FunctionModels = {
    "exit": _exit,
    "os._exit": _exit,
    "os.environ.get": _getenv,
    "os.environ.setdefault": _set_default_variable,
    "os.getenv": _getenv,
    "pprint.pprint": _no_effect,
    "print": _no_effect,
    "quit": _exit,
    "sys.exit": _exit,
    "sys.path.append": _add_to_path,
    "sys.path.insert": _add_to_path,
    "warnings.warn": _no_effect,
}
