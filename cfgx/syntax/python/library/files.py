"""Paths, reading files, and parsing JSON and YAML."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Unknown
from cfgx.syntax.python.branches import fault
from cfgx.syntax.python.library.model import (
    NOT_HANDLED,
    FunctionModels,
    LibraryCall,
    MethodModels,
    natively,
    symbolic,
)
from cfgx.syntax.python.modules import as_given
from cfgx.syntax.python.opening import OpenedFile, read_file
from cfgx.syntax.python.operators import residue
from cfgx.syntax.python.values import Namespace, Operation

if TYPE_CHECKING:
    from cfgx.syntax.python.evaluator import Evaluator


class FileText(str):
    """A file's text, which knows the file, so that what is parsed from it has positions."""

    source: Source


def _opened(ev: Evaluator, path: Any, mode: Any) -> Any:
    if not isinstance(mode, str) or set(mode) - set("rtb"):
        return NOT_HANDLED
    file = Namespace("file", ev.here())
    file.attributes["name"] = path
    return file


def _text_of(ev: Evaluator, path: Any) -> Any:
    if not isinstance(path, str | PurePosixPath):
        return path if isinstance(path, Unknown) else Operation("read", (path,), ev.here())
    file = read_file(ev, str(path))
    if isinstance(file, Unknown):
        return file
    if file.holes:
        return Operation("read", (file,), ev.here())
    text = FileText(file.source.text)
    text.source = file.source
    return text


def _is_file(value: Any) -> bool:
    return isinstance(value, Namespace) and value.kind == "file"


def _open(ev: Evaluator, call: LibraryCall) -> Any:
    return _opened(ev, call.args[0], call.argument(1, "mode", "r")) if call.args else NOT_HANDLED


def _read(ev: Evaluator, call: LibraryCall) -> Any:
    return _text_of(ev, call.owner.attributes["name"]) if _is_file(call.owner) else NOT_HANDLED


def _close(ev: Evaluator, call: LibraryCall) -> Any:
    return None if _is_file(call.owner) else NOT_HANDLED


def _exists(ev: Evaluator, call: LibraryCall) -> Any:
    match call.args:
        case [str() | PurePosixPath() as path]:
            # A file that is absent here may well exist where the job runs.
            if "\0" in str(path):
                return symbolic(ev, call)
            find = ev.inputs.find_file
            with suppress(CfgxError):
                if find and not os.path.isabs(path):
                    return isinstance(find(str(path)), OpenedFile) or symbolic(ev, call)
            return ev.files.is_file(as_given(ev, str(path))) or symbolic(ev, call)
    return NOT_HANDLED


def _load(ev: Evaluator, call: LibraryCall) -> Any:
    """`json.load` and its like."""
    if not call.args:
        return NOT_HANDLED
    data = call.args[0]
    if _is_file(data):
        data = _text_of(ev, data.attributes["name"])
    if isinstance(data, Operation) and isinstance(file := data.operands[0], OpenedFile):
        return _load_with_holes(ev, file) if "json" in call.name else next(iter(file.holes.values()))
    if not isinstance(data, str):
        return residue(call.name, (data,), ev.here())
    ev.spend(len(data) // 20)
    source = data.source if isinstance(data, FileText) else Source(ev.scope.path, data)
    first_line = 1 if isinstance(data, FileText) else ev.line
    try:
        if call.name.startswith("yaml."):
            from cfgx.syntax import yaml

            return yaml.load_value(source)
        from cfgx.syntax import hjson

        return hjson.load_value(source.text, source.path, first_line=first_line)
    except CfgxError as error:
        return fault(ev, "ValueError", str(error))


def _load_with_holes(ev: Evaluator, file: OpenedFile) -> Any:
    from cfgx.syntax import hjson

    pieces = enumerate(re.split(r"\$\{(\w+)\}", file.source.text))
    parts = [file.holes.get(piece, f"${{{piece}}}") if at % 2 else piece for at, piece in pieces]
    try:
        return hjson.loads(parts, file.source.path)
    except CfgxError as error:
        return Unknown(error.finding.message, ev.here())


def _resolve_path(ev: Evaluator, call: LibraryCall) -> Any:
    return PurePosixPath(os.path.normpath(call.owner)) if call.owner.is_absolute() else call.owner


def _derive_path(ev: Evaluator, call: LibraryCall) -> Any:
    return natively(ev, call.name, getattr(call.owner, call.name), call.args, call.kwargs)


def _open_path(ev: Evaluator, call: LibraryCall) -> Any:
    return _opened(ev, call.owner, call.argument(0, "mode", "r"))


def _read_path(ev: Evaluator, call: LibraryCall) -> Any:
    return _text_of(ev, call.owner)


FUNCTIONS: FunctionModels = {
    "codecs.open": _open,
    "hjson.load": _load,
    "hjson.loads": _load,
    "io.open": _open,
    "json.load": _load,
    "json.loads": _load,
    "open": _open,
    "os.path.exists": _exists,
    "os.path.isfile": _exists,
    "yaml.full_load": _load,
    "yaml.load": _load,
    "yaml.safe_load": _load,
}
METHODS: MethodModels = {
    Namespace: {"close": _close, "read": _read},
    PurePosixPath: {
        "absolute": _resolve_path,
        "as_posix": _derive_path,
        "joinpath": _derive_path,
        "open": _open_path,
        "read_text": _read_path,
        "resolve": _resolve_path,
        "with_name": _derive_path,
        "with_suffix": _derive_path,
    },
}
