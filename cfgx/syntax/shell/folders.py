"""`cd`, `pushd`, `popd` and `pwd`."""

from __future__ import annotations

import posixpath

from cfgx.base.values import Unknown
from cfgx.syntax.shell.arithmetic import Number
from cfgx.syntax.shell.expansion import Expander
from cfgx.syntax.shell.results import LOST_FOLDER
from cfgx.syntax.shell.text import Text, flat, known, size
from cfgx.syntax.shell.variables import presuming


def cd(shell: Expander, fields: list[Text]) -> Number:
    state = shell.state
    target = next((f for f in fields[1:] if flat(f) not in ("-P", "-L", "--")), shell.say("~"))
    if flat(target) == "-":
        shell.emit(shell.unknowable("it is the output of `cd -`", "cd"))
        return _enter(shell, shell.scalar("OLDPWD") if "OLDPWD" in state.variables else state.folder)
    return change_folder(shell, target)


def change_folder(shell: Expander, target: Text) -> Number:
    state = shell.state
    was_printed = any(
        flat(target) == folder or (flat(target).startswith(folder + "/") and folder != ".")
        for folder in shell.printed_folders
    )
    if was_printed or shell.is_anchored(target):
        return _enter(shell, target)
    if shell.folder.startswith(LOST_FOLDER) or "CDPATH" in state.variables:
        return _lose(shell, "cannot determine the folder that `cd` enters")
    path = (*state.folder, *shell.say("/"), *target)
    is_missing = isinstance(known(path), str) and not shell.is_folder(path)
    # `cd "$(dirname "$0")"` names a folder from where cfgx runs.
    is_elsewhere = shell.is_folder(target) or flat(target) == posixpath.dirname(shell.script_name)
    if is_missing and not is_elsewhere and shell.folder != "." and shell.is_folder(state.folder):
        return _lose(shell, f"the folder {flat(target)} is not found, so `cd` may fail")
    return _enter(shell, path)


def _enter(shell: Expander, path: Text) -> Number:
    state = shell.state
    state.variables["OLDPWD"] = state.folder
    shell.budget.spend(size(path) // 100)
    state.folder = shell.rooted(posixpath.normpath(flat(path))) if isinstance(known(path), str) else path
    if shell.folder.startswith(LOST_FOLDER):
        state.files = state.files.without_lost_folder()
    return 0


def _lose(shell: Expander, reason: str) -> Number:
    doubt = Unknown(reason, shell.position)
    shell.state.variables["OLDPWD"] = shell.state.folder
    shell.state.lose_folder(doubt, shell.position)
    return presuming(0, doubt)


def pushd(shell: Expander, fields: list[Text]) -> Number:
    state = shell.state
    shell.emit(shell.unknowable("it is the output of `pushd`", "pushd"))
    if len(fields) != 2 or flat(fields[1]).startswith(("+", "-")):
        state.pushed = None
        return _lose(shell, "this use of `pushd` is not evaluated")
    state.pushed = None if state.pushed is None else (*state.pushed, state.folder)
    return cd(shell, fields)


def popd(shell: Expander, fields: list[Text]) -> Number:
    state = shell.state
    shell.emit(shell.unknowable("it is the output of `popd`", "popd"))
    if state.pushed is None or len(fields) > 1:
        state.pushed = None
        return _lose(shell, "cannot determine the folder that `popd` goes back to")
    if not state.pushed:
        return 1
    state.pushed, folder = state.pushed[:-1], state.pushed[-1]
    return _enter(shell, folder)


def pwd(shell: Expander, fields: list[Text]) -> Number:
    shell.printed_folders.add(flat(shell.state.folder))
    shell.emit(shell.state.folder + shell.say("\n"))
    return 0
