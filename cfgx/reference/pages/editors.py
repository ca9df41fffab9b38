"""The page on the JSON Schemas."""

from __future__ import annotations

from pathlib import Path

from cfgx.reference.json_schemas import NAMES, json_schema
from cfgx.reference.markdown import Page, template

PATH = "editors.md"


def page() -> Page:
    page = Page(PATH, "Completion and hover in an editor")
    use, editors = template(Path(__file__).with_suffix(".md"))
    page.add(use)
    page.table(["Name", "For"], ([f"`{name}`", json_schema(name)["description"]] for name in NAMES))
    page.add(editors)
    return page
