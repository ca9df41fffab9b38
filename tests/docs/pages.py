"""The Markdown pages, as a repository viewer parses them."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"


def parse(text):
    return MarkdownIt("commonmark").enable("table").parse(text)


@cache
def tokens(page):
    return parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in tokens(page) for child in token.children or ())
    return [t.attrs.get("href") or t.attrs["src"] for t in inline if t.type in ("link_open", "image")]


@cache
def anchors(page):
    found = set(re.findall(r'<a id="([^"]+)"', page.read_text(encoding="utf-8")))
    for index, token in enumerate(tokens(page)):
        if token.type == "heading_open":
            words = (t.content for t in tokens(page)[index + 1].children if t.type in ("text", "code_inline"))
            first = slug = re.sub(r"[^\w\- ]", "", "".join(words).lower()).replace(" ", "-")
            repeat = 0
            while slug in found:
                repeat += 1
                slug = f"{first}-{repeat}"
            found.add(slug)
    return found
