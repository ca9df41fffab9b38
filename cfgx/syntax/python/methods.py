"""Methods of strings, lists, dicts and paths, and reading files."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from pathlib import PurePosixPath
from typing import Any

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.syntax.python.arguments import Arguments
from cfgx.syntax.python.objects import PYTHON_ERRORS
from cfgx.syntax.python.operators import check_length, check_size, check_widths, residue
from cfgx.syntax.python.state import shallow_copy
from cfgx.syntax.python.values import MISSING, SPREAD, Item, Namespace, Operation, Symbolic, render

NOT_HANDLED = object()

_PADDING = ("center", "ljust", "rjust", "zfill")
_CHANGES = frozenset(
    {"add", "clear", "discard", "insert", "pop", "remove", "reverse", "sort", "update"}
    | {"difference_update", "intersection_update", "symmetric_difference_update"}
)


class FileText(str):
    """A file's text, which knows the file, so that what is parsed from it has positions."""

    source: Source


class Methods(Arguments):
    def natively(self, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Table) -> Any:
        """Apply a pure function of Python's own, where its arguments are plain."""
        operands = (*args, *kwargs.values())
        if not all(map(self.is_plain, operands)):
            return residue(name, operands, self.here())
        try:
            result = check_size(function(*args, **kwargs))
        except PYTHON_ERRORS as error:
            return self.python_fault(error)
        self.spend(len(result) // 512 if isinstance(result, str) else 0)
        return self.new(result) if isinstance(result, list | set) else result

    def method(self, owner: Any, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        if isinstance(owner, Table):
            return self._dict_method(owner, name, args, kwargs)
        if isinstance(owner, list | set | tuple) and hasattr(owner, name) and name[0] != "_":
            return self._collection_method(owner, name, args, kwargs)
        if isinstance(owner, str) and hasattr(str, name) and name[0] != "_":
            return self._text_method(owner, name, args, kwargs)
        if isinstance(owner, PurePosixPath):
            return self._path_method(owner, name, args, kwargs)
        if isinstance(owner, int | float) and name in ("bit_length", "is_integer"):
            return self.natively(name, lambda: getattr(owner, name)(), (), Table())
        if isinstance(owner, Unknown) and hasattr(str, name):
            return first_unknown((owner, *args))
        if isinstance(owner, Namespace) and owner.kind == "file" and name in ("read", "close"):
            return self.text_of(owner.attributes["name"]) if name == "read" else None
        return NOT_HANDLED

    def _dict_method(self, owner: Table, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        default = args[1] if len(args) > 1 else kwargs.get("default")
        if name in ("get", "pop", "setdefault") and args:
            found = self.lookup(owner, args[0])
            if name == "pop" and len(args) == 1:
                result = self.get_item(owner, args[0])
            else:
                result = self.otherwise(found, default)
            if name == "pop":
                self.delete_item(owner, args[0])
            elif name == "setdefault" and result is not found:
                self.set_item(owner, args[0], result)
            return result
        if name == "update":
            for other in (*args, kwargs):
                self.update(owner, other)
            return None
        if name == "copy":
            return self.new(shallow_copy(owner))
        if name == "clear":
            self.touch(owner)
            owner.clear()
            return None
        if name in ("keys", "values", "items"):
            if not self.is_exact(owner):
                return Operation(name, (owner,), self.here())
            return self.new(list(getattr(owner, name)()))
        return NOT_HANDLED

    def delete_item(self, owner: Any, key: Any) -> None:
        if isinstance(owner, Table) and self.is_key(key):
            self.touch(owner)
            owner.pop(key, None)
        elif isinstance(owner, Table):
            self.update(owner, Operation("del", (key,), self.here()))
        elif isinstance(owner, list):
            self._collection_method(owner, "pop", (key,), Table())

    def _collection_method(self, owner: Any, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        if name in ("append", "extend") and len(args) == 1:
            self.extend(owner, args if name == "append" else self.spliced(args[0]))
            return None
        if name == "copy":
            return self.new(owner.copy())
        by_place = name in ("pop", "insert", "reverse") and isinstance(owner, list)
        decided = (
            self.is_exact(owner) and all(isinstance(arg, int) for arg in args[:1])
            if by_place
            else all(self.is_plain(x) and not isinstance(x, range) for x in (owner, *args, *kwargs.values()))
        )
        if not decided:
            result = Operation(name, (type(owner)(owner), *args), self.here())
            if name in _CHANGES:
                self.blur(owner)
            return result
        if name in _CHANGES:
            self.touch(owner)
        try:
            return getattr(owner, name)(*args, **kwargs)
        except PYTHON_ERRORS as error:
            return self.python_fault(error)

    def _text_method(self, owner: str, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        self.spend(len(owner) // 256)
        first = args[0] if args else None
        if name in ("format_map", "expandtabs", "translate", "encode", "maketrans") or (
            name == "format" and re.search(r"\{[^{}:]*[.\[]|:[^{}]*\{", owner)
        ):
            return Operation(name, (owner, *args), self.here())
        if name == "format":
            check_widths("".join(re.findall(r":[^{}]*\}", owner)))
            longest = max((len(str(x)) for x in (*args, *kwargs.values()) if self.is_plain(x)), default=0)
            check_length("", owner.count("{") * longest)
        elif name in _PADDING and isinstance(first, int):
            check_length("", first)
        elif name == "replace" and len(args) > 1 and isinstance(first, str) and isinstance(args[1], str):
            check_length("", owner.count(first) * len(args[1]))
        elif name == "join" and (parts := self.elements(first)) is not None:
            check_length("", len(parts) * len(owner))
            args = [parts]
        return self.natively(name, getattr(str, name), (owner, *args), kwargs)

    def _path_method(self, owner: PurePosixPath, name: str, args: Sequence[Any], kwargs: Table) -> Any:
        if name in ("resolve", "absolute"):
            return owner if not owner.is_absolute() else PurePosixPath(os.path.normpath(owner))
        if name in ("joinpath", "with_name", "with_suffix", "as_posix"):
            return self.natively(name, getattr(owner, name), args, kwargs)
        if name == "read_text":
            return self.text_of(owner)
        if name == "open":
            return self.open(owner, args[0] if args else kwargs.get("mode", "r"))
        return NOT_HANDLED

    def open(self, path: Any, mode: Any) -> Any:
        if not isinstance(mode, str) or set(mode) - set("rtb"):
            return NOT_HANDLED
        file = Namespace("file", self.here())
        file.attributes["name"] = path
        return file

    def text_of(self, path: Any) -> Any:
        if not isinstance(path, str | PurePosixPath):
            return path if isinstance(path, Unknown) else Operation("read", (path,), self.here())
        source = None if "\0" in str(path) else self.read_file(str(path))
        if source is None:
            return Unknown(f"the file {render(str(path))} was not found", self.here())
        text = FileText(source.text)
        text.source = source
        return text

    def parsed(self, name: str, data: Any) -> Any:
        """`json.load` and its like."""
        from cfgx.syntax import hjson, yaml

        if isinstance(data, Namespace) and data.kind == "file":
            data = self.text_of(data.attributes["name"])
        if not isinstance(data, str):
            return residue(name, (data,), self.here())
        self.spend(len(data) // 20)
        source = data.source if isinstance(data, FileText) else Source(self.scope.path, data)
        first_line = 1 if isinstance(data, FileText) else self.line
        try:
            if "yaml" in name:
                return yaml.load_value(source)
            return hjson.load_value(source.text, source.path, first_line=first_line)
        except CfgxError as error:
            return self.fault("ValueError", str(error))

    def copied(self, value: Any, copies: dict[int, Any], *, for_call: bool = False) -> Any:
        """A deep copy. One for a Call's record keeps objects as they are."""
        if not isinstance(value, dict | list | tuple | set) and (
            for_call or type(value) is not Namespace or value.kind == "Enum"
        ):
            return value
        if id(value) in copies:
            return copies[id(value)]
        self.spend(1 if isinstance(value, Symbolic) else 1 + len(value) // 4)
        if isinstance(value, Namespace):
            copy = copies[id(value)] = Namespace(value.kind, value.position, value.cls)
            copy.attributes, copy.open = self.copied(value.attributes, copies), value.open
        elif isinstance(value, dict):
            table = copies[id(value)] = self.new(shallow_copy(value))
            for key, item in value.items():
                table[key] = self.copied(self.narrow(item), copies, for_call=for_call)
                if table[key] is MISSING:
                    del table[key]
        elif isinstance(value, list):
            if for_call and len(value) == 1 and getattr(value[0], "spliced", False):
                return value[0]
            items = copies[id(value)] = self.new([])
            items.extend(self.copied(item, copies, for_call=for_call) for item in value)
        else:
            copies[id(value)] = type(value)(self.copied(item, copies, for_call=for_call) for item in value)
        return copies[id(value)]

    def keyword(self, kwargs: Table, name: str) -> Any:
        """A keyword argument, which may hide in an unknown `**`."""
        if name not in kwargs and SPREAD in kwargs:
            return Item(kwargs[SPREAD], name, self.here())
        return kwargs.get(name, MISSING)
