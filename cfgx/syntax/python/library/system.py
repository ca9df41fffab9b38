"""The process: its module path, its output and its exit."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from cfgx.syntax.python.branches import PathEndedError, stop
from cfgx.syntax.python.library.model import NOT_HANDLED, FunctionModels, LibraryCall
from cfgx.syntax.python.modules import add_folder

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

MAX_FOLDERS = 20


def _add_to_path(ev: Evaluator, call: LibraryCall) -> Any:
    folders = ev.project.folders
    match call.args:
        case [*_, str(folder)] if len(folders) < MAX_FOLDERS:
            add_folder(ev, os.path.join(folders[0], folder), is_first=call.args[0] == 0)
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
    "pprint.pprint": _no_effect,
    "print": _no_effect,
    "quit": _exit,
    "sys.exit": _exit,
    "sys.path.append": _add_to_path,
    "sys.path.insert": _add_to_path,
    "warnings.warn": _no_effect,
}
