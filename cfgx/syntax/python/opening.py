"""Which file a path of the script names, and whether the script has written to it."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.syntax.python.modules import as_given
from cfgx.syntax.python.values import Attribute, Call, Operation, alternatives, render, walk

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator

_WRITES_SECOND = lazy_pattern(r"shutil\.(?:copy|copy2|copyfile|move)|os\.(?:rename|replace|symlink|link)")
_STARTS_PROGRAM = lazy_pattern(r"os\.(?:system|popen)|subprocess\.\w+")
_SAVES = lazy_pattern(r"(?:\w+_)?(?:save|dump|write|update|patch|edit|rewrite|generate)(?:_\w+)?|to_\w+_file")


class OpenedFile(NamedTuple):
    """A file's text, with the unknown behind each `${NAME}` where a launch script wrote it."""

    source: Source
    holes: Mapping[str, Unknown] = {}


def read_file(ev: Evaluator, path: str, calls: Sequence[Call] | None = None) -> OpenedFile | Unknown:
    """The file as it is after `calls`, by default all so far."""
    missing = Unknown(f"the file {render(path)} was not found", ev.here())
    if "\0" in path:
        return missing
    calls = ev.calls if calls is None else calls
    ev.spend(10 + len(calls) // 16)
    changed = changed_by(calls, path)
    if changed is not None:
        return changed
    for call in (call for call in reversed(calls) if call.name == "os.chdir"):
        if not os.path.isabs(path):
            folder = call.argument(0, "path")
            if call.guards or call.loops or not isinstance(folder, str | PurePosixPath):
                return Unknown("cannot determine the folder that the script changes to", call.position)
            path = os.path.join(folder, path)
    try:
        found = _find(ev, path)
    except CfgxError:
        return missing
    if isinstance(found, OpenedFile):
        ev.spend(len(found.source.text) // 100)
        if found.source.path not in ev.paths:
            ev.paths.append(found.source.path)
    return missing if found is None else found


def _find(ev: Evaluator, path: str) -> OpenedFile | Unknown | None:
    """From the launch's working folder. Where that is not known, look upward from the script."""
    found = ev.inputs.find_file(path) if ev.inputs.find_file else None
    if found is not None and not (os.path.isabs(path) and ev.files.is_file(as_given(ev, path))):
        return found
    beside, *above = (os.path.join(folder, path) for folder in ev.project.folders)
    candidates = (as_given(ev, path), path) if os.path.isabs(path) else (beside, path, *above)
    source = next(filter(None, map(ev.files.read, candidates)), None)
    return OpenedFile(source) if source else None


def changed_by(calls: Sequence[Call], path: str) -> Unknown | None:
    """Why the text on disk may not be what the script finds after these calls, if it may not."""
    for call in calls:
        if _writes(call, path):
            return Unknown(f"the script may rewrite {os.path.basename(path)} when it runs", call.position)
    return None


def _writes(call: Call, path: str) -> bool:
    if call.name in ("open", "io.open", "codecs.open"):  # a file that is only read is not recorded
        return _may_name(call.argument(0, "file"), path)
    if isinstance(call.callee, Attribute) and call.method in ("open", "write_text", "write_bytes"):
        return call.argument(0, "mode", "r") not in ("r", "rb") and _may_name(call.owner, path)
    if _WRITES_SECOND.fullmatch(call.name):
        return _may_name(call.argument(1, "dst"), path)
    if _STARTS_PROGRAM.fullmatch(call.name):
        return any(isinstance(part, str) and os.path.basename(path) in part for part in walk(call.args))
    given = (*call.args, *call.kwargs.values())
    return bool(_SAVES.fullmatch(call.method)) and any(_may_name(each, path) for each in given)


def _may_name(value: Any, path: str) -> bool:
    for leaf in alternatives(value):
        if isinstance(leaf, str | PurePosixPath) and os.path.isabs(leaf) == os.path.isabs(path):
            if os.path.normpath(leaf) == os.path.normpath(path):
                return True
            continue
        while isinstance(leaf, Operation) and leaf.operands:  # the end of a path that is joined
            leaf = leaf.operands[-1]
        if isinstance(leaf, str | PurePosixPath) and os.path.basename(leaf) == os.path.basename(path):
            return True
    return False
