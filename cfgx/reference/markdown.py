"""Markdown that reads the same on the site and in a repository viewer."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Sequence
from difflib import unified_diff
from pathlib import Path

from cfgx.reference.entries import Fact, ReferenceEntry
from cfgx.reference.places import anchor

_LANGUAGES = {"py": "python", "sh": "sh", "json": "json", "yaml": "yaml", "yml": "yaml"}
_CODE = re.compile(r"(```.*?```|`[^`]*`|\[[^\]]*\]\([^)\s]*\))", re.DOTALL)


class Page:
    """One Markdown file of the reference, built block by block."""

    def __init__(self, path: str, title: str) -> None:
        self.path = path
        self._blocks = [f"# {title}"]

    @property
    def text(self) -> str:
        return "\n\n".join(self._blocks) + "\n"

    def add(self, *blocks: str) -> None:
        self._blocks += filter(None, blocks)

    def link(self, label: str, place: str) -> str:
        path, mark, fragment = place.partition("#")
        start = "/" + posixpath.dirname(self.path)
        relative = "" if path == self.path and mark else posixpath.relpath(f"/{path}", start)
        return f"[{label}]({relative}{mark}{fragment})"

    def table(self, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
        lines = [header, ["---"] * len(header), *rows]
        self.add("\n".join("| " + " | ".join(c.replace("|", "\\|") for c in line) + " |" for line in lines))

    def facts(self, facts: Iterable[Fact]) -> None:
        items = (
            f"- **{label}:**"
            + (f" {lines[0]}" if len(lines) == 1 else "".join(f"\n    - {x}" for x in lines))
            for label, lines in facts
        )
        self.add("\n".join(map(prose, items)))

    def entry(self, entry: ReferenceEntry, level: int) -> None:
        self.add(target(entry.name), f"{'#' * level} `{entry.name}`", prose(entry.description))
        self.facts(entry.facts)


def template(path: Path) -> list[str]:
    """A page's own prose, cut where a generated table goes."""
    text = path.read_text(encoding="utf-8")
    return [part.strip() for part in text.split("<!-- table -->")]


def target(name: str) -> str:
    return f'<a id="{anchor(name)}"></a>'


def prose(text: str) -> str:
    """Outside code and links, angle and square brackets are only characters."""
    parts = _CODE.split(text)
    parts[::2] = [re.sub(r"<(?=[A-Za-z/!])", "&lt;", part).replace("[", "\\[") for part in parts[::2]]
    return "".join(parts)


def fenced(text: str, name: str) -> str:
    """`name` is a file's name, or a language."""
    language = _LANGUAGES.get(name.rpartition(".")[2], "text") if "." in name else name
    fence = "````" if "```" in text else "```"
    body = "\n".join(line.rstrip() for line in text.strip("\n").split("\n"))
    return f"{fence}{language}\n{body}\n{fence}"


def changed_lines(before: str, after: str, context: int = 2) -> list[str]:
    """A diff without its headers."""
    old, new = (text.strip("\n").splitlines() for text in (before, after))
    lines = list(unified_diff(old, new, n=context, lineterm=""))[3:]
    return [" ..." if line.startswith("@@") else line for line in lines]
