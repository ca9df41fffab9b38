"""Folds what each release defines into the rows of one table, and unfolds a committed table again."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from itertools import groupby
from typing import Any, NamedTuple

from cfgx.schemas import releases
from cfgx.schemas.keys import Schema, implied_dest

HEADER = (
    "# name\taliases\tdest\ttype\taction\tnargs\tdefault\tconst\tchoices\tmarks\tposition\treleases\tpast"
)


class Entry(NamedTuple):
    """One key in one release. The fields are those of `Key`."""

    spellings: tuple[str, ...]
    type: str
    default: Any = None
    choices: Any = ()
    marks: tuple[str, ...] = ()
    position: int | None = None
    dest: str = ""
    action: str = ""
    nargs: int | str | None = None
    const: Any = None


def unfold(table: Schema) -> dict[str, list[Entry]]:
    """The entries of each release, as committed."""
    by_release: dict[str, list[Entry]] = {}
    for key in table:
        for release in key.releases:
            then = key.at(release)
            by_release.setdefault(release, []).append(
                Entry(*(getattr(then, field) for field in Entry._fields))
            )
    return by_release


def fold(name: str, by_release: Mapping[str, Iterable[Entry]]) -> str:
    """The table's text. A spelling belongs to the row of the newest release that has it."""
    rows: dict[str, dict[str, Entry]] = {}
    homes: dict[str, str] = {}
    for release in [*reversed(releases.known(name)), *releases.forks(name)]:
        for entry in by_release.get(release, ()):
            new = [spelling for spelling in entry.spellings if spelling not in homes]
            homes.update((spelling, new[0]) for spelling in new)
            dest = entry.dest or implied_dest(entry.spellings[0])
            for home in dict.fromkeys(homes[spelling] for spelling in entry.spellings):
                spellings = tuple(spelling for spelling in entry.spellings if homes[spelling] == home)
                rows.setdefault(home, {}).setdefault(release, entry._replace(spellings=spellings, dest=dest))
    return "".join(f"{line}\n" for line in [HEADER, *(_row(name, rows[home]) for home in sorted(rows))])


def _row(name: str, by_release: dict[str, Entry]) -> str:
    newest = next(iter(by_release.values()))
    past: dict[str, dict[str, Any]] = {}
    for field in Entry._fields:
        variants: dict[str, list[str]] = {}
        for release, entry in by_release.items():
            variants.setdefault(_json(getattr(entry, field)), []).append(release)
        for text, having in list(variants.items())[1:]:
            past.setdefault(spans(name, having), {})[field] = json.loads(text)
    key, *aliases = newest.spellings
    cells = [
        key,
        " ".join(aliases),
        "" if newest.dest == implied_dest(key) else newest.dest,
        newest.type,
        newest.action,
        "" if newest.nargs is None else str(newest.nargs),
        "" if newest.default is None else _json(newest.default),
        "" if newest.const is None else _json(newest.const),
        _json(newest.choices) if newest.choices else "",
        " ".join(newest.marks),
        "" if newest.position is None else str(newest.position),
        spans(name, by_release),
        _json(past) if past else "-",
    ]
    return "\t".join(cells)


def spans(name: str, having: Iterable[str]) -> str:
    """The inverse of `releases.expand`."""
    present = set(having)
    parts = []
    for inside, group in groupby(releases.known(name), present.__contains__):
        first, *_, last = list(group) * 2
        if inside:
            is_open = last == releases.latest(name)
            parts.append(f"{first}.." if is_open else first if first == last else f"{first}..{last}")
    return ",".join(parts + [fork for fork in releases.forks(name) if fork in present])


def _json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))
