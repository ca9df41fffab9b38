"""Links as they are followed in the repository. test_site.py follows them on the site."""

from functools import cache
from urllib.parse import unquote, urlsplit

from tests.docs.pages import DOCS, ROOT, anchors, links

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.rglob("*.md"))]


@cache
def resolved(folder, path):
    return (folder / unquote(path)).resolve()


def targets(page):
    for link in dict.fromkeys(links(page)):
        url = urlsplit(link)
        if not url.scheme:
            yield link, resolved(page.parent, url.path) if url.path else page, unquote(url.fragment)


def broken(page):
    return [
        link
        for link, target, anchor in targets(page)
        if not target.exists() or (anchor and anchor not in anchors(target))
    ]


def test_links_lead_somewhere():
    assert [(str(page.relative_to(ROOT)), link) for page in PAGES for link in broken(page)] == []


def test_broken_links_are_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        '# `a.b` c\n\n<a id="key-X"></a>\n\n[1](#ab-c) [2](page.md#key-X) [3](#d) [4](e.md) ![5](f.svg)'
    )
    assert broken(page) == ["#d", "e.md", "f.svg"]


def test_every_page_is_linked_from_another():
    linked = {target for page in PAGES for _, target, _ in targets(page) if target != page}
    assert [page for page in DOCS.rglob("*.md") if page not in linked and page != DOCS / "index.md"] == []
