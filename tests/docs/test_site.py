"""The site, built strictly from a copy of the docs, and used in a real browser."""

import html
import re
import shutil
import subprocess
import sys
import threading
from functools import cache, partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urljoin, urlsplit

import pytest
from playwright.sync_api import expect

from tests.browser import chromium
from tests.docs.pages import DOCS, ROOT


def build(folder):
    shutil.copy(ROOT / "zensical.toml", folder)
    command = [sys.executable, "-m", "zensical", "build"]
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=600)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    shutil.copytree(DOCS, folder / "docs")
    built = build(folder)
    assert built.returncode == 0, built.stdout + built.stderr
    return folder / "site"


@cache
def attributes(page, names):
    found = re.findall(rf'<[^<>]*?\s(?:{names})="([^"]*)"', page.read_text(encoding="utf-8"))
    return {html.unescape(value) for value in found}


@pytest.mark.thorough
def test_links_lead_somewhere_on_the_site(site):
    pages = list(site.rglob("index.html"))
    assert len(pages) == len(list(DOCS.rglob("*.md")))
    # Most links are the navigation's, and so the same on many pages.
    links = {urljoin(page.as_uri(), link): page for page in pages for link in attributes(page, "href|src")}
    broken = []
    for link, page in links.items():
        url = urlsplit(link)
        if url.scheme == "file":
            target = Path(unquote(url.path))
            target = target / "index.html" if target.is_dir() else target
            found = target.is_relative_to(site) and target.exists()
            if not found or (url.fragment and unquote(url.fragment) not in attributes(target, "id")):
                broken.append((str(page.relative_to(site)), link))
    assert broken == []


@pytest.mark.parametrize("link", ["missing.md", "#missing"])
def test_a_broken_link_stops_the_build(tmp_path, link):
    (tmp_path / "docs").mkdir()
    (tmp_path / "docs/index.md").write_text(f"# Home\n\n[there]({link})\n")
    built = build(tmp_path)
    assert built.returncode != 0
    assert "does not exist" in built.stderr


@pytest.fixture
def address(site):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


@pytest.mark.browser
def test_search_leads_to_the_gpc_page_without_the_internet(address):
    outside = []

    def refuse(route):
        outside.append(route.request.url)
        route.abort()

    with chromium() as browser:
        context = browser.new_context(viewport={"width": 1400, "height": 900})
        context.route(lambda url: not url.startswith(address), refuse)
        page = context.new_page()
        page.goto(address)
        page.get_by_role("button", name="Search").first.click()
        page.get_by_role("combobox").fill("NUM_MICRO_BATCHES")
        page.locator('a[href*="reference/colossalai-gpc/"][href$="#num_micro_batches"]').click()
        expect(page).to_have_url(re.compile("/reference/colossalai-gpc/"))
        expect(page.get_by_role("heading", name="NUM_MICRO_BATCHES").first).to_be_in_viewport(timeout=30_000)
    assert outside == []
