"""`[tool.cfgx]` in pyproject.toml, and which findings are wanted."""

from __future__ import annotations

import os
import tomllib
from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import COMMON, homes
from cfgx.translator.dialects import DIALECTS

VERSION = 1
_TYPES: dict[str, type] = {
    "version": int,
    "select": list,
    "ignore": list,
    "exclude": list,
    "per-file-ignores": dict,
    "strict": bool,
    "from": str,
    "world-size": int,
    "set": dict,
    "gpu": str,
    "host-memory": str,
    "parameters": str,
}
_TYPE_WORDS = {int: "a whole number", list: "a list of strings", dict: "a table", bool: "true or false"}


class Settings(NamedTuple):
    folder: str = "."
    """Patterns are relative to it."""
    values: Mapping[str, Any] = {}

    def matches(self, patterns: Sequence[str], path: str) -> bool:
        from pathspec import GitIgnoreSpec

        return GitIgnoreSpec.from_lines(patterns).match_file(os.path.relpath(path, self.folder))


def find_settings(path: str, files: Files) -> Settings:
    """From the nearest pyproject.toml at or above `path` that has the table."""
    folder = path if os.path.isdir(path) else os.path.dirname(path) or "."
    for _ in range(os.path.abspath(folder).count(os.sep) + 1):
        source = files.read(os.path.join(folder, "pyproject.toml"))
        if source is not None and "cfgx" in source.text:
            where = Position(source.path)
            try:
                tools = tomllib.loads(source.text).get("tool")
            except tomllib.TOMLDecodeError as error:
                raise CfgxError("invalid-settings", f"not TOML: {error}", where, "Mend the file.") from error
            if isinstance(tools, dict) and isinstance(tools.get("cfgx"), dict):
                return Settings(folder, _validated(tools["cfgx"], where))
        folder = os.path.normpath(os.path.join(folder, os.pardir))
    return Settings()


def _validated(table: dict[str, Any], where: Position) -> dict[str, Any]:
    if table.get("version", VERSION) != VERSION:
        message = f"[tool.cfgx] is of version {table['version']!r}, and this cfgx reads version {VERSION}"
        raise CfgxError("invalid-settings", message, where, "Upgrade cfgx.")
    for name, value in table.items():
        if name not in _TYPES:
            message = f"[tool.cfgx] has no key {name}"
            raise CfgxError("invalid-settings", message, where, _suggestion(name, _TYPES))
        lists = value.values() if name == "per-file-ignores" and isinstance(value, dict) else [value]
        needs_lists = _TYPES[name] is list or name == "per-file-ignores"
        if type(value) is not _TYPES[name] or (needs_lists and not all(map(_is_strings, lists))):
            kind = "a table of lists" if name == "per-file-ignores" else _TYPE_WORDS.get(_TYPES[name])
            message = f"[tool.cfgx] {name} must be {kind or 'a string'}"
            raise CfgxError("invalid-settings", message, where, "Correct it.")
    return table


def _is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(each, str) for each in value)


def _suggestion(name: str, known: Iterable[str]) -> str:
    close = get_close_matches(name, list(known), n=1)
    return f"Did you mean {close[0]}?" if close else "The manual's page on `check` lists them."


def codes_of(selectors: Iterable[str]) -> set[str]:
    """A selector is a code, a pattern with `*`, or a dialect for its rules. Commas separate several."""
    known = {**dict.fromkeys(NOTICES, COMMON), **homes()}
    codes: set[str] = set()
    for selector in (part for each in selectors for part in each.replace(",", " ").split()):
        folder = DIALECTS[selector].folder if selector in DIALECTS else selector
        matched = {code for code, home in known.items() if home == folder or fnmatchcase(code, selector)}
        if not matched:
            message = f"{selector} names no rule"
            raise CfgxError("unknown-rule", message, hint=_suggestion(selector, [*known, *DIALECTS]))
        codes |= matched
    return codes


class Selection:
    """`select` replaces that of the settings; `ignore` adds to theirs, and wins."""

    def __init__(self, settings: Settings, select: Sequence[str], ignore: Sequence[str]) -> None:
        chosen = select or settings.values.get("select")
        self._settings = settings
        self._selected = codes_of(chosen) if chosen else None
        self._ignored = codes_of(ignore) | codes_of(settings.values.get("ignore", ())) - set(select)
        self._by_file = {
            pattern: codes_of(selectors)
            for pattern, selectors in settings.values.get("per-file-ignores", {}).items()
        }

    def wants(self, finding: Finding) -> bool:
        if finding.code in self._ignored or (self._selected and finding.code not in self._selected):
            return False
        patterns = [pattern for pattern, codes in self._by_file.items() if finding.code in codes]
        return not (patterns and finding.position and self._settings.matches(patterns, finding.position.path))
