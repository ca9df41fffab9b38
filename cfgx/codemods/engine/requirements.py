"""Has the requirements of migrated jobs list the target, and the source only while something needs it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from cfgx.base.files import to_bytes, to_text
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.codemods.engine.leftovers import needs
from cfgx.codemods.engine.project import Project
from cfgx.frameworks import colossalai
from cfgx.job.job import SHELL_SUFFIXES
from cfgx.schemas import releases

_FILE = re.compile(
    r".*requirements?[\w.-]*\.(txt|in)|pyproject\.toml|setup\.py|setup\.cfg|env(ironment)?[\w.-]*\.ya?ml"
)
_VERSION = r"(?:\[[\w,\- ]*\])?(?:[ \t]*,?[ \t]*[<>=!~]=?[ \t]*\d[\w.*+]*)*"


def update_requirements(
    project: Project, scripts: Sequence[str], source: str, target: str, contents: dict[str, bytes]
) -> Iterator[Finding]:
    """`scripts` are the migrated files. `contents` has the new bytes of each changed file, and gains more."""
    release = project.target_release or releases.latest(target)
    folders = {folder for script in scripts for folder in project.folders_above(os.path.dirname(script))}
    for path in project.paths:
        if (folder := _served_folder(path)) is None or folder not in folders:
            continue
        text = to_text(contents.get(path, project.data(path)))
        entries = _entries(path, text, source)
        if not entries:
            continue
        is_needed = _is_needed(project, folder, source, contents)
        listed = _entries(path, text, target)
        yield from _conflicts(project, path, text, target, release)
        for entry in reversed(entries):
            text = _edited(text, entry, "" if listed else f"{target}=={release}", is_needed)
        contents[path] = to_bytes(text)


def _served_folder(path: str) -> str | None:
    folder, name = os.path.split(path)
    if os.path.basename(folder) == "requirements" and name.endswith((".txt", ".in")):
        return os.path.dirname(folder)
    return folder if _FILE.fullmatch(name) else None


def _entries(path: str, text: str, package: str) -> list[re.Match[str]]:
    """The group `entry` is the package with its version; `quote` is set for an item of a list."""
    entry = rf"(?P<entry>{package}{_VERSION})"
    if not path.endswith((".py", ".toml")):
        pattern = (
            rf"(?im)^(?P<lead>\ufeff?[ \t]*(?:- +)?)(?P<quote>){entry}[ \t]*(?=[;#\r\n]|@ |\Z)(?:@ \S+)?"
        )
        return list(re.finditer(pattern, text))
    lists = re.finditer(r"""(?i)(?:requires?|dependencies)\w*["']?\s*[=:]\s*\[(?:[^\]\[]|\[\w*\])*""", text)
    item = re.compile(rf"""(?i)(?P<lead>)(?P<quote>["']){entry}(?:;[^\n]*?)?(?P=quote)""")
    return [found for each in lists for found in item.finditer(text, *each.span())]


def _edited(text: str, entry: re.Match[str], new: str, keeps_old: bool) -> str:
    start, end = entry.span()
    first = text.rfind("\n", 0, start) + 1
    last = text.find("\n", end) + 1 or len(text)
    newline = "\r\n" if "\r\n" in text else "\n"
    if new and not keeps_old:
        stop = entry.end("entry") if "@" not in entry[0] else end
        return text[: entry.start("entry")] + new + text[stop:]
    if quote := entry["quote"]:
        is_alone = text[first:last].strip().rstrip(",") == entry[0]
        if new:
            gap = f"{newline}{text[first:start]}" if is_alone else " "
            return f"{text[:start]}{quote}{new}{quote},{gap}{text[start:]}"
        if not keeps_old and not is_alone:
            return text[:start] + re.sub(r"\A\s*, *", "", text[end:])
    elif new:
        at, lead = entry.end("lead"), entry["lead"].removeprefix("\ufeff")
        return f"{text[:at]}{new}{newline}{lead}{text[at:]}"
    return text if keeps_old else text[:first] + text[last:]


def _is_needed(project: Project, folder: str, source: str, contents: Mapping[str, bytes]) -> bool:
    below = os.path.join(folder, "")
    return any(
        needs(path, contents.get(path) or project.data(path), source)
        for path in project.paths
        if path.startswith(below) and path.endswith((".py", ".ipynb", *SHELL_SUFFIXES))
    )


def _conflicts(project: Project, path: str, text: str, target: str, release: str) -> Iterator[Finding]:
    pinned = project.pinned(path, target)
    if pinned and _entries(path, text, target) and not releases.at_least(target, pinned, release):
        message = f"the migrated code is written for {target} {release}, and {pinned} is pinned"
        yield Finding("pin", "warning", message, Position(path), f"Pin {target}=={release}.")
    for package, (oldest, newest) in colossalai.REQUIRES.items() if target == colossalai.NAME else ():
        if (own := project.pinned(path, package)) and not _numbers(oldest) <= _numbers(own) <= _numbers(
            newest
        ):
            message = f"{target} {release} does not install beside {package} {own}"
            hint = f"Pin {package} {newest}, or install {target} afterwards with --no-deps."
            yield Finding("pin", "warning", message, Position(path), hint)


def _numbers(release: str) -> list[int]:
    return [*map(int, release.split(".")), 0][:3]
