"""Runs the `sh` blocks of the README and the guides. docs/contributing.md says how to write one."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.docs.pages import DOCS, ROOT, parse

GUIDES = sorted(DOCS.glob("guides/*.md"))
PAGES = [ROOT / "README.md", DOCS / "index.md", *GUIDES]
# These install or never end, and have tests of their own.
ELSEWHERE = re.compile(r"scripts/(test|site)\b|pip |uv |git clone |(scripts/)?cfgx (env install|serve)\b")
SMOKE = re.compile(r"cfgx (verify|env run)\b|\s--verify\b")


class Block(NamedTuple):
    commands: list
    statuses: list
    shown: list

    @property
    def smoke(self):
        return any(map(SMOKE.search, self.commands))


def blocks(text):
    found, statuses, latest = [], None, None
    for token in parse(text):
        if token.type == "html_block" and (mark := re.match(r"<!-- exit ([\d ]+) -->", token.content)):
            statuses = [int(word) for word in mark[1].split()]
        elif token.type == "heading_open":
            latest = None
        elif token.type == "fence" and token.info == "sh":
            lines = token.content.replace("\\\n", "").splitlines()
            commands = [line for line in lines if line.strip() and not line.startswith("#")]
            latest, statuses = Block(commands, statuses or [0] * len(commands), []), None
            found.append(latest)
        elif token.type == "fence" and token.info in ("", "text", "diff") and latest:
            latest.shown.append(token.content)
    return found


def not_printed(shown, printed):
    """The first stretch of `shown` that is out of place. `...` skips; spacing and wrapping are free."""
    rest = " ".join(printed.split())
    for stretch in shown.split("..."):
        words = " ".join(stretch.split())
        found = re.search(rf"(?<!\w){re.escape(words)}(?!\w)", rest) if words else re.match("", rest)
        if not found:
            return stretch
        rest = rest[found.end() :]
    return None


def follow(text, folder, framework_python=None):
    """Runs a page from the top in a copy of examples/; its smoke runs too, if given the frameworks."""
    shutil.copytree(ROOT / "examples", folder / "examples")
    installed = Path(sys.executable).parent
    (folder / "scripts").mkdir()
    (folder / "scripts/cfgx").symlink_to(installed / "cfgx")
    usual = {**os.environ, "PATH": f"{installed}{os.pathsep}{os.environ['PATH']}", "NO_COLOR": "1"}
    usual["COLUMNS"] = "120"
    # A plain convert would end with a smoke run if it found the frameworks.
    bare = {name: value for name, value in usual.items() if not name.startswith("CFGX_")}
    bare["CFGX_CACHE_DIR"] = str(folder / "cache")
    for block in blocks(text):
        printed = ""
        for command, status in zip(block.commands, block.statuses, strict=True):
            smoke = SMOKE.search(command)
            if ELSEWHERE.match(command) or (smoke and not framework_python):
                continue
            done = subprocess.run(
                ["bash", "-o", "pipefail", "-c", command],
                cwd=folder,
                env={**usual, "CFGX_FRAMEWORK_PYTHON": str(framework_python)} if smoke else bare,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                timeout=900,
            )
            assert done.returncode == status, f"{command}\n{done.stdout}"
            printed += done.stdout
        if framework_python or not block.smoke:
            missing = not_printed("...".join(block.shown), printed)
            assert missing is None, f"{block.commands} printed:\n{printed}\nand not:\n{missing}"


@pytest.mark.parametrize(
    "page",
    [pytest.param(page, marks=pytest.mark.thorough if page in GUIDES else ()) for page in PAGES],
    ids=lambda page: page.stem,
)
def test_commands_do_what_the_page_shows(page, tmp_path):
    assert blocks(page.read_text())
    follow(page.read_text(), tmp_path)


@pytest.mark.frameworks
@pytest.mark.thorough
@pytest.mark.parametrize(
    "page", [page for page in PAGES if any(b.smoke for b in blocks(page.read_text()))], ids=lambda p: p.stem
)
def test_smoke_runs_do_what_the_page_shows(page, tmp_path, framework_python):
    follow(page.read_text(), tmp_path, framework_python)


@pytest.mark.parametrize(
    "text",
    [
        "```sh\nfalse\n```",
        "<!-- exit 1 -->\n```sh\ntrue\n```",
        "```sh\necho 64\n```\n```text\n6\n```",
        "```sh\necho a b c\n```\n```text\na c\n```",
        "```sh\necho a b c\n```\n```text\nc ... a\n```",
    ],
)
def test_a_wrong_page_is_noticed(text, tmp_path):
    with pytest.raises(AssertionError):
        follow(text, tmp_path)


def test_help_and_the_commands_page_list_every_command():
    usage = subprocess.run([sys.executable, "-m", "cfgx", "--help"], capture_output=True, text=True).stdout
    summaries = dict(re.findall(r"(?m)^  (\w+) +(.*)", usage.partition("Commands:")[2]))
    assert [name for name, summary in summaries.items() if summary.endswith("...")] == []
    assert set(summaries) == set(re.findall(r"(?m)^\| \[`(\w+)", (DOCS / "commands.md").read_text()))
