"""A page for each codemod, with what it really does to a small job."""

from __future__ import annotations

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from cfgx.base.findings import Finding
from cfgx.base.writing import Rewritten
from cfgx.codemods.migrations import directions, find_migration
from cfgx.reference import places
from cfgx.reference.dialects import reference_of
from cfgx.reference.entries import codemod_entry
from cfgx.reference.examples import example_texts
from cfgx.reference.markdown import Page, changed_lines, fenced, prose

INDEX = "codemods/index.md"
_LONGEST_NEW_FILE = 60


def pages() -> Iterator[Page]:
    index = Page(INDEX, "Codemods")
    index.add(
        "`cfgx codemod` rewrites a repository's training code. Each page shows its output for a small job."
    )
    index.table(
        ["Direction", "What it does"],
        (
            [
                index.link(f"`{name}`", places.codemod_page(name)),
                codemod_entry(name).description.partition("\n")[0],
            ]
            for name in sorted(directions())
        ),
    )
    yield index
    yield from map(_page, sorted(directions()))


def _page(direction: str) -> Page:
    entry = codemod_entry(direction)
    page = Page(entry.page, f"`{direction}`")
    page.add(prose(entry.description))
    page.facts(entry.facts)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        files, findings = _run(direction)
    texts = _example(direction)
    changed = {Path(file.path).as_posix(): file.after.decode() for file in files}
    page.add("## Before and after")
    for name, before in texts.items():
        if name in changed:
            lines = changed_lines(before, changed[name], context=3)
            page.add(f"`{name}` changes:", fenced("\n".join(lines), "diff"))
        else:
            page.add(f"`{name}` stays:", fenced(before, name))
    for name in sorted(changed.keys() - texts.keys()):
        new = changed[name].splitlines()
        cut = ""
        if len(new) > _LONGEST_NEW_FILE:
            cut = f"; these are the first {_LONGEST_NEW_FILE} of its {len(new)} lines"
        page.add(f"`{name}` is new{cut}:", fenced("\n".join(new[:_LONGEST_NEW_FILE]), name))
    if said := [finding for finding in findings if finding.severity != "info"]:
        lines = [f"- {each.severity} `{each.code}`: {each.message}" for each in said]
        page.add("## What it reports", prose("\n".join(dict.fromkeys(lines))))
    page.add(page.link("All codemods", INDEX))
    return page


def _example(direction: str) -> dict[str, str]:
    source, target = direction.split("->")
    own = reference_of(source).codemod_example
    return own(target) if own else example_texts(source)


def _run(direction: str) -> tuple[list[Rewritten], list[Finding]]:
    """In the working folder, since written files may hold the path that the codemod is given."""
    from cfgx.codemods.engine.applying import apply
    from cfgx.codemods.engine.project import Project
    from cfgx.job.scanning import scan

    for name, text in _example(direction).items():
        Path(name).write_bytes(text.encode())
    project = Project(".", scan(".", ()))
    source, target = direction.split("->")
    return apply(project, list(find_migration(source, target)(project)))
