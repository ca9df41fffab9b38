"""A key's releases, and what changed among them, in words."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import Any

from cfgx.reference.dialects import reference_of
from cfgx.schemas import releases
from cfgx.schemas.keys import Key


def shown(value: Any) -> str:
    """A default or a choice, as inline code."""
    text = value if isinstance(value, str) and value else json.dumps(value)
    return f"`{' '.join(text.replace('`', '').split())}`"


def release_name(table: str, release: str) -> str:
    return reference_of(table).forks.get(release, release)


def spans(table: str, having: Sequence[str]) -> str:
    line = releases.known(table)
    parts = []
    for present, group in groupby(line, key=lambda release: release in having):
        run = list(group)
        if present and run[-1] == line[-1] and len(run) > 1:
            parts.append(f"{run[0]} and later" if len(run) < len(line) else f"all, {run[0]} to {run[-1]}")
        elif present:
            parts.append(run[0] if len(run) == 1 else f"{run[0]} to {run[-1]}")
    return "; ".join([*parts, *(release_name(table, each) for each in having if each not in line)])


def changes(key: Key) -> list[str]:
    """Oldest first. A fork is compared with the newest definition."""
    if not key.past:
        return []
    forks = releases.forks(key.schema)
    line = [release for release in key.releases if release not in forks]
    steps = [(f"in {new}", key.at(old), key.at(new)) for old, new in pairwise(line)]
    steps += [
        (f"in {release_name(key.schema, fork)}", key, key.at(fork)) for fork in key.releases if fork in forks
    ]
    return [f"{when}, {' and '.join(said)}" for when, old, new in steps if (said := list(_between(old, new)))]


def _between(old: Key, new: Key) -> Iterator[str]:
    if old.default != new.default:
        yield f"the default went from {shown(old.default)} to {shown(new.default)}"
    # Where a type is inferred from a default, `1` turning into `1.0` is no change.
    if old.type != new.type and (
        reference_of(old.schema).declares_types or not _is_vague(old.type, new.type)
    ):
        yield f"the type went from {shown(old.type)} to {shown(new.type)}"
    if old.nargs != new.nargs:
        yield f"it went from {arity(old)} to {arity(new)}"
    if old.choices and new.choices:
        yield from _members("choice", old.choices, new.choices)
    yield from _members("spelling", old.spellings, new.spellings)
    for mark in ("required", "deprecated", "ignored", "strict"):
        if (mark in old.marks) != (mark in new.marks):
            yield f"it {'became' if mark in new.marks else 'stopped being'} {mark}"


def _is_vague(*types: str) -> bool:
    return "any" in types or {part for each in types for part in each.split("|")} <= {"int", "float"}


def _members(noun: str, old: Sequence[Any], new: Sequence[Any]) -> Iterator[str]:
    for verb, left, right in (("gained", new, old), ("lost", old, new)):
        if members := [shown(each) for each in left if each not in right]:
            nouns = f"{noun}s" if len(members) > 1 else noun
            yield f"it {verb} the {nouns} {', '.join(members)}"


def arity(key: Key) -> str:
    words = {None: "one value", 0: "a switch", "?": "an optional value", "*": "a list", "+": "a list"}
    return words.get(key.nargs, f"{key.nargs} values")
