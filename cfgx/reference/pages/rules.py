"""A page for each rule, and their index."""

from __future__ import annotations

from collections.abc import Iterator
from textwrap import dedent

from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import all_rules
from cfgx.checks.rule import Example, Rule
from cfgx.reference import places
from cfgx.reference.entries import dialect_of, rule_entry
from cfgx.reference.markdown import Page, changed_lines, fenced, prose, target
from cfgx.translator.dialects import DIALECTS

_LONGEST_BESIDE = 12


def pages() -> Iterator[Page]:
    rules = all_rules()
    yield _index(rules)
    yield from map(_page, rules)


def _index(rules: list[Rule]) -> Page:
    page = Page(places.RULES_PAGE, "Rules")
    page.add(
        "`cfgx check` runs these rules, and so do `show` and `convert`. An **error** means that the "
        "framework would reject the job or crash. A **warning** means that the job would run with a silent "
        "misconfiguration. A setting that only some releases reject is a warning until the release is "
        "pinned. `# cfgx: ignore[CODE]` silences a rule."
    )
    for dialect in (None, *DIALECTS):
        rows = [
            [
                page.link(f"`{r.code}`", places.rule_page(r.code)),
                r.severity,
                "yes" if r.fixable else "",
                prose(r.summary),
            ]
            for r in rules
            if dialect_of(r) == dialect
        ]
        if rows:
            page.add(f"## {places.title(dialect) if dialect else 'Any dialect'}")
            page.table(["Code", "Severity", "Fix", "Finds"], rows)
    page.add("## Notices", "Notices say how cfgx read a job, or how it compares with its checkpoint.")
    page.table(
        ["Code", "Means"], ([f"{target(code)}`{code}`", prose(text)] for code, text in NOTICES.items())
    )
    return page


def _page(rule: Rule) -> Page:
    page = Page(places.rule_page(rule.code), f"`{rule.code}`")
    entry, example = rule_entry(rule, page.link), rule.example
    page.add(prose(entry.description))
    page.facts(entry.facts)
    page.add(
        "## Before and after",
        f"The lines that change in `{example.name}`{_circumstances(example)}:",
        fenced("\n".join(changed_lines(dedent(example.bad), dedent(example.good))), "diff"),
    )
    for name, text in example.beside.items():
        if 0 < len(text.strip().splitlines()) <= _LONGEST_BESIDE:
            page.add(f"The same directory contains `{name}`:", fenced(dedent(text), name))
    page.add(page.link("All rules", places.RULES_PAGE))
    return page


def _circumstances(example: Example) -> str:
    options = {"from": example.dialect, "world_size": example.world_size, **example.options}
    given = " ".join(f"--{name.replace('_', '-')} {value}" for name, value in options.items() if value)
    return f", checked with `{given}`" if given else ""
