"""A real Chromium, for the tests of the page and of the site."""

import os
import shutil
from contextlib import contextmanager

NAMES = ("chromium", "chromium-browser", "google-chrome", "chrome")


def chromium_path():
    path = os.environ.get("CFGX_CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    assert path, "these tests need Chromium on PATH, or its path in CFGX_CHROMIUM"
    return path


@contextmanager
def chromium():
    """Through Playwright, whose locators reach into the shadow DOM of the site's search."""
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_path())
        yield browser
        browser.close()
