"""Lists a repository's files as git would see them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence

from pathspec import GitIgnoreSpec

from cfgx.base.files import to_text
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position

_NEVER = frozenset({".git", ".hg", ".svn", ".tox", "__pycache__", "node_modules", "site-packages"})

Rules = tuple[tuple[str, GitIgnoreSpec], ...]
"""Each .gitignore in force, outermost first, with the absolute folder that it speaks of."""


def scan(
    root: str, exclude: Sequence[str] = (), links: list[str] | None = None, closed: list[str] | None = None
) -> Iterator[str]:
    """The regular files under `root`, in order. No link is followed; each is added to `links`.

    Each folder that cannot be read is added to `closed`.
    """
    try:
        excluded = GitIgnoreSpec.from_lines([_from_root(pattern, root) for pattern in exclude])
    except ValueError as error:
        raise CfgxError("invalid-option", f"--exclude: {error}", hint="Write it as in .gitignore.") from error
    top = os.path.join(os.path.abspath(root), "")
    pending = [(root, top, _inherited(top))]
    while pending:
        folder, absolute, rules = pending.pop()
        try:
            entries = sorted(os.scandir(folder), key=lambda entry: entry.name)
        except OSError as error:
            if folder == root:
                message = f"cannot read the folder: {error.strerror}"
                raise CfgxError("unreadable", message, Position(root), "Check its permissions.") from error
            if closed is not None:
                closed.append(os.path.normpath(folder))
            continue
        names = {entry.name for entry in entries}
        if folder != root and not names.isdisjoint(("pyvenv.cfg", "conda-meta")):
            continue
        if ".gitignore" in names:
            rules += _read(absolute, ".gitignore")
        for entry in entries:
            is_folder = entry.is_dir(follow_symlinks=False)
            if entry.name in _NEVER or not (is_folder or entry.is_symlink() or entry.is_file()):
                continue
            full = absolute + entry.name + ("/" if is_folder else "")
            if _ignored(full, rules) or (exclude and excluded.match_file(full[len(top) :])):
                continue
            if is_folder:
                pending.append((entry.path, full, rules))
            elif not entry.is_symlink():
                yield os.path.normpath(entry.path)
            elif links is not None:
                links.append(os.path.normpath(entry.path))


def _from_root(pattern: str, root: str) -> str:
    """A pattern may also be a path as the user's shell completes it."""
    inside = os.path.relpath(pattern or ".", root)
    return (
        f"/{inside}"
        if "/" in pattern.rstrip("/") and os.path.exists(pattern) and inside[:2] != ".."
        else pattern
    )


def _ignored(path: str, rules: Rules) -> bool:
    for folder, spec in reversed(rules):
        verdict = spec.check_file(path[len(folder) :]).include
        if verdict is not None:
            return verdict
    return False


def _inherited(top: str) -> Rules:
    """The rules of the folders between the repository's root and `top`, unless they ignore `top` itself."""
    rules: Rules = ()
    folder = top
    while not os.path.exists(folder + ".git"):
        above = os.path.join(os.path.dirname(folder.rstrip("/")), "")
        if above in (folder, ""):
            return ()
        folder = above
        rules = _read(folder, ".gitignore") + rules
    rules = _read(folder, ".git/info/exclude") + rules
    return () if folder != top and _ignored(top, rules) else rules


def _read(folder: str, name: str) -> Rules:
    try:
        with open(folder + name, "rb") as stream:
            lines = to_text(stream.read(), "utf-8-sig").splitlines()
    except OSError:
        return ()
    return ((folder, GitIgnoreSpec.from_lines(filter(_is_pattern, lines))),)


def _is_pattern(line: str) -> bool:
    """Git skips a line that it cannot read."""
    try:
        GitIgnoreSpec.from_lines([line])
    except ValueError:
        return False
    return True
