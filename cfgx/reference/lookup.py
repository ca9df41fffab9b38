"""Finds entries by any spelling: a flag with its value, an attribute, the last part of a path, a code."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import cache, partial
from typing import NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import homes, rule_named
from cfgx.codemods.migrations import directions
from cfgx.reference import entries
from cfgx.reference.counterparts import meaning
from cfgx.reference.dialects import references
from cfgx.reference.entries import ReferenceEntry
from cfgx.reference.front_ends import front_end_entry, front_end_keys
from cfgx.reference.messages import MESSAGES
from cfgx.reference.places import CLASSES, TABLES
from cfgx.schemas.keys import Key, schema
from cfgx.schemas.plan import KEYS
from cfgx.translator.dialects import parse_dialect

_LONGEST = 200
_CLASS_OF_SECTION = re.compile(r"(?<=\.params\.)\w+\.")
_MOST_SUGGESTIONS = 4


class _Thing(NamedTuple):
    """Something that can be looked up: a key of a table, or else what builds its entry."""

    spellings: tuple[str, ...]
    key: Key | None = None
    entry: Callable[[], ReferenceEntry] | None = None


def find(text: str, dialect: str | None = None) -> list[ReferenceEntry]:
    """The closest matches first. Raises CfgxError, with suggestions, where there is none."""
    table, release = (None, None) if dialect is None else parse_dialect(dialect)
    name = _name(text)
    everywhere = _matches(name)
    things = [each for each in everywhere if _is_in(each, table and table.name)]
    if not everywhere and name in MESSAGES:
        return [entries.message_entry(name, MESSAGES[name])]
    fronts = [key for key in front_end_keys(_plain(name)) if table is None or key.signs.dialect == table.name]
    if not things and not fronts:
        raise _no_match(name, table.name if table else None, everywhere)
    return [
        _entry(each, release if each.key and table and each.key.schema == table.name else None)
        for each in things
    ] + [front_end_entry(key) for key in fronts if not things or "-" not in name.lstrip("-")]


def _name(text: str) -> str:
    """Without the quotes, the value or the holder that it was copied with."""
    text = re.sub(r"\s*->\s*", "->", text[:_LONGEST].strip())
    word = re.split(r"[\s=:,]", text, maxsplit=1)[0].strip("\"'`[]").removesuffix("()")
    holders = "|".join(holder for each in references() for holder in each.holders)
    return re.sub(f"^(?:{holders})", "", word)


def _matches(name: str) -> list[_Thing]:
    plain = _plain(name)
    found = list(_index().get(plain, ()))
    for table in TABLES:  # a section may go by an alias
        if "." in name and (key := schema(table).get(name)) and all(each.key != key for each in found):
            found.append(_Thing((name,), key))
    exact = [each for each in found if name in each.spellings]
    # Dashes, dots and capitals pick a dialect; a bare word could be anybody's.
    if exact and not re.fullmatch(r"[a-z0-9_]+", name):
        return exact
    return sorted(found, key=lambda each: _rank(each, name))


def _rank(thing: _Thing, name: str) -> tuple[bool, ...]:
    key = thing.key
    is_whole = _plain(name) in map(_plain, thing.spellings)
    if key is None:
        return (False, False, not is_whole, False)
    is_idle = key.until is not None or "ignored" in key.marks
    return (not meaning(key), is_idle, not is_whole, key.schema == CLASSES)


def _is_in(thing: _Thing, dialect: str | None) -> bool:
    return dialect is None or thing.key is None or thing.key.schema == dialect


def _entry(thing: _Thing, release: str | None) -> ReferenceEntry:
    if thing.key is not None:
        return entries.key_entry(thing.key, release=release)
    assert thing.entry is not None
    return thing.entry()


def _no_match(name: str, dialect: str | None, elsewhere: list[_Thing]) -> CfgxError:
    from difflib import get_close_matches

    message = f"{name!r} is no key{f' of {dialect}' if dialect else ''}, rule or codemod that cfgx knows"
    if elsewhere:
        tables = dict.fromkeys(each.key.schema for each in elsewhere if each.key)
        return CfgxError("unknown-key", message, hint=f"It is a key of {', '.join(tables)}; name no dialect.")
    plain = _plain(name)
    known = {form: [each for each in things if _is_in(each, dialect)] for form, things in _index().items()}
    forms = [form for form, things in known.items() if things]
    close = get_close_matches(
        plain, [f for f in forms if abs(len(f) - len(plain)) <= 8], _MOST_SUGGESTIONS, 0.75
    )
    close += sorted((form for form in forms if len(plain) > 3 and plain in form), key=len)
    # Of one form's spellings, the one that looks like what was typed.
    guesses = dict.fromkeys(
        min(
            (spelling for each in known[form] for spelling in each.spellings),
            key=lambda s: (s.isupper() != name.isupper(), s.startswith("-") != name.startswith("-"), len(s)),
        )
        for form in close
    )
    hint = "Give a key such as --clip-grad or zero_optimization.stage, or a code that cfgx printed."
    if guesses:
        hint = f"Did you mean {' or '.join(list(guesses)[:_MOST_SUGGESTIONS])}?"
    return CfgxError("unknown-key", message, hint=hint)


@cache
def _index() -> dict[str, list[_Thing]]:
    index: dict[str, list[_Thing]] = {}
    for thing in _things():
        forms = [*thing.spellings, *([thing.key.dest] if thing.key else [])]
        parts = (form.split(".") for form in forms)
        for form in dict.fromkeys(_plain(".".join(each[at:])) for each in parts for at in range(len(each))):
            index.setdefault(form, []).append(thing)
    return index


def _things() -> Iterator[_Thing]:
    for code in homes():
        yield _Thing((code,), entry=partial(_rule_entry, code))
    for code in NOTICES:
        yield _Thing((code,), entry=partial(entries.notice_entry, code))
    for direction in directions():
        yield _Thing(
            (direction, direction.replace("->", "-to-")), entry=partial(entries.codemod_entry, direction)
        )
    for table in TABLES:
        for key in schema(table):
            # A config says `optimizer.params.lr`, and names the class beside it.
            yield _Thing(tuple(dict.fromkeys((*key.spellings, _CLASS_OF_SECTION.sub("", key.name)))), key)
    for name in KEYS:
        yield _Thing((name,), entry=partial(entries.plan_entry, name))


def _rule_entry(code: str) -> ReferenceEntry:
    return entries.rule_entry(rule_named(code))


def _plain(spelling: str) -> str:
    return spelling.lstrip("-").lower().replace("-", "_")
