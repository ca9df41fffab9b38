"""All that is known of one key, rule, notice or codemod, for the pages and for `cfgx explain`."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from textwrap import dedent
from typing import Any, Literal, NamedTuple

from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import all_rules
from cfgx.checks.rule import Rule
from cfgx.codemods import migrations
from cfgx.reference import history, places
from cfgx.reference.counterparts import Counterpart, counterparts, is_indirect, meaning, spelled
from cfgx.reference.dialects import reference_of
from cfgx.reference.history import shown
from cfgx.reference.qualifiers import qualifier
from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import Key, schema
from cfgx.syntax.python_parser import parse_python
from cfgx.translator.dialects import DIALECTS

Link = Callable[[str, str], str]
"""Makes a link from a label and a place in the reference."""

_MARKS = {
    "deprecated": "deprecated",
    "ignored": "accepted, and never read",
    "refused": "the latest release refuses it",
    "entry-point": "only some of the framework's own programs take it",
    "strict": "refuses keys that it does not know",
    "free-form": "takes keys of any name",
    "keyword-only": "keyword only",
    "library": "read by the library",
    "convention": "a convention of train scripts, which the library never reads",
}
_AFFECTS = {
    "training": "what is trained",
    "speed": "speed, memory or rounding",
    "neither": "neither training nor speed",
}


class Fact(NamedTuple):
    """One labelled line of an entry."""

    label: str
    lines: list[str]
    """Markdown. Several lines make a list."""


class ReferenceEntry(NamedTuple):
    """What the reference says of one name, as a page shows it and `cfgx explain` prints it."""

    kind: Literal["key", "front-end", "plan", "rule", "notice", "message", "codemod"]
    name: str
    dialect: str | None
    description: str
    facts: list[Fact]
    page: str
    data: dict[str, Any]
    """The facts again, for programs."""

    def to_json(self) -> dict[str, Any]:
        named = {"kind": self.kind, "name": self.name, "dialect": self.dialect}
        return {**named, "description": self.description, **self.data, "page": self.page}


def unlinked(label: str, place: str) -> str:
    return label


def key_entry(newest: Key, link: Link = unlinked, release: str | None = None) -> ReferenceEntry:
    key = newest.at(release) if release else newest
    unit, text = describe(key.schema, key.name)
    rules, others, changes = rules_on(key), counterparts(key), history.changes(newest)
    status = [_MARKS[mark] for mark in key.marks if mark in _MARKS]
    if release and not newest.exists_in(release):
        status.insert(0, f"not in {release}")
    if key.replaced_by:
        successor = schema(key.schema).get(key.replaced_by)
        status.append(f"use {named(Counterpart(key.replaced_by, successor), link)}")
    feeds = [
        link(f"`{name}`", places.plan_place(name))
        + (f" = {shown(value)}" if value else _aside(qualifier(key.name, key, name)))
        for name, value in meaning(key).items()
    ]
    way, kinship = ("by way of", "Related") if is_indirect(key) else ("as", "Counterparts")
    facts = [
        Fact("Also spelled", _joined(map(shown, key.spellings[1:]))),
        Fact("Value", _joined(_value(key, unit), "; ")),
        Fact("Status", _joined(status, "; ")),
        Fact("Releases", [history.spans(key.schema, key.releases)] if key.schema in DIALECTS else []),
        Fact("Changed", changes),
        Fact(
            "Affects", [_AFFECTS[key.affects] + (f", {way} the Plan's {', '.join(feeds)}" if feeds else "")]
        ),
        Fact(kinship, _counterpart_lines(others, link)),
        Fact("Counterparts under", _joined(_carried_children(key, link))),
        Fact("Needs or excludes", [_rule_line(rule, link) for rule in rules]),
    ]
    data = {
        "spellings": list(key.spellings),
        "type": key.type,
        "default": key.default,
        "unit": unit or None,
        "choices": list(key.choices),
        "marks": list(key.marks),
        "replaced_by": key.replaced_by,
        "since": key.since,
        "until": key.until,
        "changes": changes,
        "affects": key.affects,
        "topic": key.topic,
        "plan": list(meaning(key)),
        "rules": [{"code": rule.code, "severity": rule.severity, "summary": rule.summary} for rule in rules],
        "counterparts": {} if is_indirect(key) else _names(others),
        "related": _names(others) if is_indirect(key) else {},
        "qualifiers": _notes(others),
    }
    return ReferenceEntry("key", key.name, key.schema, text, _filled(facts), places.key_place(key), data)


def plan_entry(name: PlanKey, link: Link = unlinked) -> ReferenceEntry:
    from cfgx.reference.schema_building.plan import field_schema

    unit, text = describe(PLAN, name)
    field = field_schema(name)
    choices = field.get("enum", [])
    value = [field["type"] + _in(unit)]
    value += [f"one of {', '.join(map(shown, choices))}"] if choices else []
    spellings = {dialect: found for dialect in DIALECTS if (found := spelled(dialect, {name: None}))}
    facts = [Fact("Value", _joined(value, "; ")), Fact("Set by", _counterpart_lines(spellings, link))]
    data = {
        "type": field["type"],
        "choices": choices,
        "unit": unit or None,
        "counterparts": _names(spellings),
        "qualifiers": _notes(spellings),
    }
    return ReferenceEntry("plan", name, None, text, _filled(facts), places.plan_place(name), data)


def rule_entry(rule: Rule, link: Link = unlinked) -> ReferenceEntry:
    dialect = dialect_of(rule)
    settings = [named(Counterpart(name, next(keys_named(rule, name), None)), link) for name in rule.settings]
    facts = [
        Fact("Severity", [rule.severity]),
        Fact("Dialect", [dialect or "any"]),
        Fact("Releases", [_releases_of(rule)]),
        Fact("Fix", ["`cfgx check --fix`, where only one thing can be meant" if rule.fixable else "by hand"]),
        Fact("Settings", _joined(settings)),
    ]
    example = {"name": rule.example.name, "bad": dedent(rule.example.bad), "good": dedent(rule.example.good)}
    data = {"severity": rule.severity, "since": rule.since, "until": rule.until, "fixable": rule.fixable}
    more = {**data, "settings": list(rule.settings), "example": example}
    return ReferenceEntry(
        "rule", rule.code, dialect, rule.documentation, _filled(facts), places.rule_page(rule.code), more
    )


def _releases_of(rule: Rule) -> str:
    if rule.since and rule.until:
        return f"{rule.since} to {rule.until}"
    if rule.since:
        return f"{rule.since} and later"
    return f"up to {rule.until}" if rule.until else "all"


def notice_entry(code: str) -> ReferenceEntry:
    facts = [Fact("Kind", ["a notice: it says how cfgx read the job, and has no rule"])]
    return ReferenceEntry(
        "notice", code, None, NOTICES[code], facts, f"{places.RULES_PAGE}#{places.anchor(code)}", {}
    )


def message_entry(code: str, description: str) -> ReferenceEntry:
    return ReferenceEntry("message", code, None, description, [], places.RULES_PAGE, {})


def codemod_entry(direction: str) -> ReferenceEntry:
    # Importing the migration would load libcst, for the sake of one docstring.
    source = Path(migrations.__file__).parent / migrations.directions()[direction] / "__init__.py"
    text = (ast.get_docstring(parse_python(source.read_text("utf-8"))) or "").removeprefix(f"{direction}: ")
    command = f"cfgx codemod '{direction}' PATH"
    facts = [Fact("Command", [f"`{command}` prints a diff; `--write` applies it"])]
    page = places.codemod_page(direction)
    return ReferenceEntry(
        "codemod", direction, None, text[:1].upper() + text[1:], facts, page, {"command": command}
    )


def dialect_of(rule: Rule) -> str | None:
    return next((dialect.name for dialect in DIALECTS.values() if dialect.folder == rule.folder), None)


def rules_on(key: Key) -> list[Rule]:
    """Errors first."""
    return sorted(
        _rules_by_key().get((key.schema, key.name), {}).values(), key=lambda r: (r.severity, r.code)
    )


def named(counterpart: Counterpart, link: Link) -> str:
    name, key, how, note = counterpart
    if key:
        return link(f"`{name}`", places.key_place(key)) + _aside(note)
    if how == "derived" or (" " in name and ": " not in name):
        return name
    where = " in the written code" if how == "written" else ""
    return f"`{name}`{where}{_aside(note)}"


def _aside(note: str) -> str:
    return note and f" ({note})"


def _carried_children(section: Key, link: Link) -> list[str]:
    """A section stands for nothing itself, so it leads to those of its keys that do."""
    children = schema(section.schema).children(section.name) if section.type == "section" else []
    return [named(Counterpart(key.name, key), link) for key in children if meaning(key)]


@cache
def _rules_by_key() -> dict[tuple[str, str], dict[str, Rule]]:
    found: dict[tuple[str, str], dict[str, Rule]] = {}
    for rule in all_rules():
        for key in (key for name in rule.settings for key in keys_named(rule, name)):
            found.setdefault((key.schema, key.name), {})[rule.code] = rule
    return found


def keys_named(rule: Rule, name: str) -> Iterator[Key]:
    """A rule names keys of its own table, or of the other configs and the classes that its jobs use."""
    own = dialect_of(rule)
    for table in (own, *reference_of(own).embedded, places.CLASSES) if own else places.TABLES:
        section, params, leaf = name.rpartition(".params.")
        kinds = schema(table).children(f"{section}.params") if params else []
        spellings = (name, *(f"{kind.name}.{leaf}" for kind in kinds))
        found = [key for spelling in spellings if (key := schema(table).get(spelling))]
        yield from found
        if found and own:
            return


def _value(key: Key, unit: str) -> Iterator[str]:
    kind = key.type.replace("|", " or ").replace("callable", "a class or function")
    if key.nargs not in (None, "?"):
        kind = "a switch" if key.nargs == 0 else f"{history.arity(key)} of {kind}"
    yield kind + _in(unit)
    if "required" in key.marks:
        yield "required"
    elif key.nargs == 0 and key.action != "boolean":
        if key.action != "store_true" or key.dest != key.name.lstrip("-").replace("-", "_") or key.default:
            sets = {"store_true": True, "store_false": False}.get(key.action, key.const)
            yield f"sets `{key.dest}` to {shown(sets)}, which is {shown(key.default)} by default"
        else:
            yield "off by default"
    elif key.type not in ("section", "callable"):
        yield "unset by default" if key.default is None else f"default {shown(key.default)}"
    if key.choices:
        yield f"one of {', '.join(map(shown, key.choices))}"


def _in(unit: str) -> str:
    return unit and (f", as a {unit}" if unit.startswith(("fraction", "share")) else f", in {unit}")


def _rule_line(rule: Rule, link: Link) -> str:
    return f"{link(f'`{rule.code}`', places.rule_page(rule.code))} ({rule.severity}): {rule.summary}"


def _counterpart_lines(found: dict[str, list[Counterpart]], link: Link) -> list[str]:
    return [
        f"{dialect}: {', '.join(named(each, link) for each in options) or 'none that cfgx knows'}"
        for dialect, options in found.items()
    ]


def _names(found: dict[str, list[Counterpart]]) -> dict[str, list[str]]:
    return {
        dialect: [each.name for each in options if each.how != "derived"]
        for dialect, options in found.items()
    }


def _notes(found: dict[str, list[Counterpart]]) -> dict[str, dict[str, str]]:
    notes = {
        dialect: {each.name: each.note for each in options if each.note} for dialect, options in found.items()
    }
    return {dialect: each for dialect, each in notes.items() if each}


def _joined(parts: Iterator[str] | list[str], separator: str = ", ") -> list[str]:
    text = separator.join(parts)
    return [text] if text else []


def _filled(facts: list[Fact]) -> list[Fact]:
    return [fact for fact in facts if fact.lines]
