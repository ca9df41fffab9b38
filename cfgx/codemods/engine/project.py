"""A repository: its files as bytes, parsed only when they are asked for, and who imports whom."""

from __future__ import annotations

import ast
import contextlib
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

from cfgx.base.files import Files, codec_of, to_bytes, to_text
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.codemods.engine.beside import Surroundings
from cfgx.codemods.engine.edits import FAULT_HINT, fault_message
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import module_of
from cfgx.codemods.engine.search_path import named_for_pythonpath, named_for_sys_path
from cfgx.job.job import SHELL_SUFFIXES
from cfgx.job.pins import find_pin

LIBRARIES = frozenset({"torch", "deepspeed", "colossalai", "transformers", "apex"})
"""Never the project's own code, even where the repository holds a copy."""

_IMPORT = re.compile(
    rb"\n[ \t]*(?:from[ \t]+([\w.]+)[ \t]+import[ \t]*(\([^)]*|(?:\\\r?\n|.)*)|import[ \t]+(.*))"
)
_MAX_BYTES = 5_000_000


class Project:
    """The repository that a codemod works on. Paths begin with `root` as the user gave it."""

    def __init__(
        self,
        root: str,
        paths: Iterable[str],
        *,
        configs: Sequence[str] = (),
        given: Mapping[str, str] = {},
        source_release: str | None = None,
        target_release: str | None = None,
        world_size: int | None = None,
        texts: Mapping[str, str] = {},
    ) -> None:
        """`texts` stand in for the files of those paths."""
        self.root = os.path.normpath(root)
        self.paths = sorted(paths)
        self.configs, self.given, self.world_size = configs, given, world_size
        self.source_release, self.target_release = source_release, target_release
        self.files = Files(texts)
        self.surroundings = Surroundings(self.root)
        self.flow = Flow(self)
        self.findings: list[Finding] = []
        self._known = frozenset(self.paths)
        self._data = {path: to_bytes(text, codec_of(to_bytes(text), path)) for path, text in texts.items()}
        self._modules: dict[str, Module | None] = {}
        self._imports: dict[str, dict[str, set[str]]] = {}
        self._resolved: dict[tuple[str, str], str | None] = {}
        self._below: dict[tuple[str, ...], list[str]] = {}
        self._found: dict[tuple[bytes, str], frozenset[bytes]] = {}
        self._screened: dict[object, dict[str, bool]] = defaultdict(dict)
        self.memo: dict[object, object] = {}
        """For indexes that other modules build once for each project."""

    def __contains__(self, path: str) -> bool:
        return path in self._known

    def data(self, path: str) -> bytes:
        if path not in self._data:
            try:
                with open(path, "rb") as stream:
                    data = stream.read(_MAX_BYTES + 1)
            except OSError as error:
                message = f"cannot read the file: {error.strerror}"
                self.findings.append(
                    Finding("unreadable", "error", message, Position(path), "Check its permissions.")
                )
                data = b""
            self._data[path] = data if len(data) <= _MAX_BYTES else b""
        return self._data[path]

    @cached_property
    def python_paths(self) -> list[str]:
        copies = tuple(
            path.removesuffix("__init__.py")
            for path in self.paths
            if path.endswith("/__init__.py") and path.split("/")[-2] in LIBRARIES and self._is_library(path)
        )
        return [path for path in self.paths if path.endswith(".py") and not path.startswith(copies)]

    def _is_library(self, path: str) -> bool:
        package = os.path.dirname(path)
        beside = (os.path.join(os.path.dirname(package), name) for name in ("setup.py", "pyproject.toml"))
        return any(each in self for each in beside)

    def module(self, path: str) -> Module | None:
        """None for a file that does not parse, which is reported once."""
        if path not in self._modules:
            try:
                self._modules[path] = Module(path, self.data(path))
            except (SyntaxError, ValueError, LookupError, RecursionError, MemoryError) as error:
                self._modules[path] = None
                where = Position(path, getattr(error, "lineno", 0) or 0)
                message = f"the file is left as it is: {getattr(error, 'msg', error)}"
                self.findings.append(
                    Finding("syntax-error", "error", message, where, "Mend it and run again.")
                )
        return self._modules[path]

    def give_up(self, path: str, error: Exception) -> None:
        """Treat a file on which cfgx itself failed as one that does not parse, and forget all answers."""
        self._modules[path], self.flow = None, Flow(self)
        self.memo.clear()
        message = f"the file is left as it is: {fault_message(error)}"
        self.findings.append(Finding("edit-failed", "error", message, Position(path), FAULT_HINT))

    def mentioning(self, *needs: str | Sequence[str], among: Iterable[str] | None = None) -> list[Module]:
        """The modules whose bytes hold every one of `needs`; of a list, any. Only these are parsed."""
        groups = tuple(
            tuple(word.encode() for word in ([need] if isinstance(need, str) else need)) for need in needs
        )
        holds, found = self._screened[groups], []
        for path in self.python_paths if among is None else among:
            if path not in holds:
                holds[path] = all(any(map(self.data(path).__contains__, group)) for group in groups)
            if holds[path] and (module := self.module(path)):
                found.append(module)
        return found

    def found(self, pattern: bytes, path: str) -> frozenset[bytes]:
        """What a pattern with one group finds in a file. Jobs share files, so each is searched once."""
        if (pattern, path) not in self._found:
            self._found[pattern, path] = frozenset(re.findall(pattern, self.data(path)))
        return self._found[pattern, path]

    def calling(self, qualified: str) -> dict[Module, list[ast.Call]]:
        """The calls of a library's function, under any name, by the file that holds each."""
        package, name = qualified.partition(".")[0].encode(), qualified.rpartition(".")[2].encode()
        named = re.compile(rb"%s(?:[(,)]|[ \t]*(?:[\r\n#(]|\Z)| (?:as|if|else) )" % name)
        found: dict[Module, dict[ast.Call, None]] = defaultdict(dict)
        for path in self.python_paths:
            data = self.data(path)
            if name not in data or not named.search(data):
                continue
            sees_it = package in data or any(package in self.data(each) for each in self.imports(path))
            if sees_it and (module := self.module(path)):
                for call in self.flow.calls(module, qualified):
                    found[module_of(call)][call] = None
        return {module: list(calls) for module, calls in found.items()}

    def resolve(self, importer: str, name: str) -> str | None:
        """The project's file that `import name` finds from `importer`. `name` may begin with dots."""
        folder = os.path.dirname(importer)
        if (folder, name) not in self._resolved:
            self._resolved[folder, name] = self._search(folder, name)
        return self._resolved[folder, name]

    def _search(self, folder: str, name: str) -> str | None:
        bare = name.lstrip(".")
        level, top = len(name) - len(bare), bare.partition(".")[0]
        if level:
            bases = [os.path.join(folder, *[".."] * (level - 1))]
            return self._among(bases, bare) or self._beside(bases, bare)
        if top in LIBRARIES:
            return None
        found = None
        if bare.rpartition(".")[2] in self._stems:
            bases = self.folders_above(folder)
            found = self._among([*bases, *(os.path.join(base, "src") for base in bases)], bare)
            found = found or self._among(self._added_to_path(folder), bare)
        return found or self._beside(self.surroundings.bases(top), bare)

    def _added_to_path(self, folder: str) -> list[str]:
        """The folders that files in or above `folder` put on the import path, by name and nearest first."""
        names = {name for above in self.folders_above(folder) for name in self._path_names.get(above, ())}
        added = {each for name in names for each in self._folders_by_name.get(name, ())}
        return sorted(added, key=lambda each: (os.path.relpath(each, folder or ".").count(os.sep), each))

    @cached_property
    def _path_names(self) -> dict[str, set[str]]:
        names: dict[str, set[str]] = defaultdict(set)
        for path in self.paths:
            if path.endswith(".py"):
                names[os.path.dirname(path)] |= named_for_sys_path(self.data(path))
            elif path.endswith(SHELL_SUFFIXES):  # it may start a script in any folder
                names[self.folders_above(os.path.dirname(path))[-1]] |= named_for_pythonpath(self.data(path))
        return names

    @cached_property
    def _folders_by_name(self) -> dict[str, set[str]]:
        folders = defaultdict(set)
        for own in set(map(os.path.dirname, self.python_paths)):
            for folder in self.folders_above(own):
                folders[os.path.basename(folder)].add(folder)
        return folders

    def _among(self, bases: Iterable[str], name: str) -> str | None:
        return next((path for path in _module_files(bases, name) if path in self), None)

    def _beside(self, bases: Iterable[str], name: str) -> str | None:
        around = self.surroundings
        paths = (around.spelled(path) for path in _module_files(bases, name) if os.path.isfile(path))
        return next((path for path in paths if path in self or around.is_outside(path)), None)

    @cached_property
    def _stems(self) -> frozenset[str]:
        stems = (path.removesuffix(".py").removesuffix("/__init__") for path in self.python_paths)
        return frozenset(map(os.path.basename, stems))

    def folders_above(self, folder: str) -> list[str]:
        """`folder` and those above it, as far as the root."""
        folders = [folder]
        while os.path.normpath(folders[-1]) != self.root and os.path.dirname(folders[-1]) != folders[-1]:
            folders.append(os.path.dirname(folders[-1]))
        return folders

    def imports(self, path: str) -> dict[str, set[str]]:
        """The project's files that `path` imports, each with the names taken from it. Nothing is parsed."""
        if path not in self._imports:
            found: dict[str, set[str]] = defaultdict(set)
            for base, taken, plain in _import_statements(self.data(path)):
                listed = re.sub(r"#.*", "", to_text(taken or plain))
                names = re.findall(r"(?:^|[,(])[\s\\]*([\w.*]+)", listed)
                prefix = base.decode()
                if base and (target := self.resolve(path, prefix)):
                    found[target].update(names)
                dot = "." if prefix.strip(".") else ""
                for name in names:
                    if target := self.resolve(path, f"{prefix}{dot}{name}"):
                        found[target].update(())
            found.pop(path, None)
            self._imports[path] = dict(found)
        return self._imports[path]

    @cached_property
    def _importers(self) -> dict[str, list[str]]:
        importers = defaultdict(list)
        for path in _closure(self.python_paths, self.imports):
            for target in self.imports(path):
                importers[target].append(path)
        return importers

    def importers(self, path: str) -> list[str]:
        return self._importers.get(path, [])

    def below(self, *paths: str) -> list[str]:
        """`paths` and all that they import, directly or not."""
        if paths not in self._below:
            self._below[paths] = _closure(paths, self.imports)
        return list(self._below[paths])

    def above(self, *paths: str) -> list[str]:
        """`paths` and all that import them, directly or not."""
        return _closure(paths, self.importers)

    def pinned(self, path: str, package: str) -> str | None:
        """The release of `package` that the nearest requirements file above `path` pins."""
        for folder in self.folders_above(os.path.dirname(path)):
            with contextlib.suppress(CfgxError):
                if pin := find_pin(self.files, folder, package):
                    return pin.release
        return None


def _import_statements(data: bytes) -> list[tuple[bytes, bytes, bytes]]:
    """Most of a file lies behind its last import, and is not searched."""
    last = max(data.rfind(b"import "), data.rfind(b"import("), data.rfind(b"import\\"), 0)
    end = data.find(b"\n\n", max(last, data.find(b")", last)))
    return _IMPORT.findall(b"\n" + (data[:end] if end > 0 else data).removeprefix(b"\xef\xbb\xbf"))


def _module_files(bases: Iterable[str], name: str) -> Iterator[str]:
    for base in bases:
        stem = os.path.join(base, *name.split("."))
        yield from map(os.path.normpath, (os.path.join(stem, "__init__.py"), f"{stem}.py"))


def _closure(start: Iterable[str], step: Callable[[str], Iterable[str]]) -> list[str]:
    found = list(dict.fromkeys(start))
    seen = set(found)
    for path in found:
        fresh = [other for other in step(path) if other not in seen]
        seen.update(fresh)
        found += fresh
    return found
