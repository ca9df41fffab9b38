"""The Python files of one release: an installed package, or a revision of a git repository."""

from __future__ import annotations

import os
import re
import subprocess
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Protocol


class Tree(Protocol):
    def read(self, path: str) -> str | None: ...

    def containing(self, word: str, folder: str) -> list[str]:
        """The Python files under `folder` that hold `word`, sorted."""


class Installed:
    """Packages on this interpreter's path, which are found but not imported."""

    def _root(self, path: str) -> Path | None:
        spec = find_spec(re.split(r"[/.]", path)[0])
        folders = list(spec.submodule_search_locations or ()) if spec else []
        return Path(folders[0]).parent if folders else None

    def read(self, path: str) -> str | None:
        root = self._root(path)
        return (root / path).read_text("utf-8") if root and (root / path).is_file() else None

    def containing(self, word: str, folder: str) -> list[str]:
        root = self._root(folder)
        if root is None:
            raise SystemExit(f"{folder} is not installed: use the Python of `cfgx env install`")
        files = [file for file in (root / folder).rglob("*.py") if word.encode() in file.read_bytes()]
        return sorted(file.relative_to(root).as_posix() for file in files)


class Repository:
    """A clone, bare or not. Its work tree is never touched."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._git = ["git", "-C", path]
        self._env = {**os.environ, "GIT_NO_LAZY_FETCH": "1"}
        self._texts: dict[str, str] = {}

    def run(self, *arguments: str) -> str:
        return subprocess.run([*self._git, *arguments], capture_output=True, text=True, env=self._env).stdout

    def revision(self, *names: str) -> Revision | None:
        """The first of `names` that the repository has."""
        commits = (
            self.run("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}").strip() for name in names
        )
        return next((Revision(self, commit) for commit in commits if commit), None)

    @cached_property
    def _reader(self) -> subprocess.Popen[bytes]:
        command = [*self._git, "cat-file", "--batch"]
        return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=self._env)

    def text(self, blob: str) -> str:
        if blob not in self._texts:
            assert self._reader.stdin and self._reader.stdout
            self._reader.stdin.write(f"{blob}\n".encode())
            self._reader.stdin.flush()
            size = self._reader.stdout.readline().split()[-1]
            if not size.isdigit():
                raise SystemExit(f"{self.path} lacks the object {blob}: use a full clone")
            self._texts[blob] = self._reader.stdout.read(int(size) + 1).decode("utf-8-sig", "replace")
        return self._texts[blob]


class Revision:
    def __init__(self, repository: Repository, commit: str) -> None:
        self._repository = repository
        entries = (line.split(None, 3) for line in repository.run("ls-tree", "-r", commit).splitlines())
        self._blobs = {
            path: blob for _, kind, blob, path in entries if kind == "blob" and path.endswith(".py")
        }

    def read(self, path: str) -> str | None:
        return self._repository.text(self._blobs[path]) if path in self._blobs else None

    def containing(self, word: str, folder: str) -> list[str]:
        return [
            path
            for path in sorted(self._blobs)
            if path.startswith(folder) and word in (self.read(path) or "")
        ]
