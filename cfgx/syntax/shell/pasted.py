"""Undoes what terminals, web pages and word processors do to a command. Line numbers are kept."""

from __future__ import annotations

import re
from collections.abc import Collection

from cfgx.base.files import Source
from cfgx.base.findings import Finding
from cfgx.base.patterns import lazy_pattern

_PROMPT = lazy_pattern(
    r"[ \t]{0,8}(?:\([\w./-]{1,60}\) ){0,2}"
    r"(?:\$|(?:[\w.-]{1,40}@[\w.-]{1,80}[: ][^$#%\n]{0,200}"
    r"|\[[\w.-]{1,40}@[^\]\n]{1,200}\]|bash-[\d.]+)[$#%])(?: |$)"
)
_LOOKS_TYPED = r"\s*(?:--?[a-z]|export |\w+=|python|srun )"
# These are compiled on first use: sets of non-ASCII characters are slow to compile.
_SPACES = "[\u00a0\u2002-\u200a\u202f\u3000]"
_INVISIBLE = "[\u200b-\u200d\u2060\ufeff]|\x1b\\[[0-9;]{0,20}m"
_DASHES = "(?<![^ \t\"'=(])(?:[\u2013\u2014\u2212][-\u2013]?|-\u2013)(?=[a-z])"
_CURLY = "[ \t=][\u201c\u2018]"
_CONTINUES = r"""[ \t]+[^\s#]|[-$"]"""


def clean(source: Source, launchers: Collection[str]) -> tuple[Source, list[Finding]]:
    """The text as it was meant, and a finding for each kind of repair that bash itself would not make."""
    lines = source.text.split("\n")
    first = next((line for line in lines if line.strip()[:1] not in ("", "#", "`")), "").replace("\xa0", " ")
    if any(end in f"{first} " for end in ("$ ", "# ", "% ")) and _PROMPT.match(first):
        lines = _without_prompts([line.replace("\xa0", " ") for line in lines], launchers)
    found: dict[str, int] = {}
    for index, line in enumerate(lines):
        if line.startswith("```"):
            lines[index] = ""
        if (
            line.isascii()
            and "\x1b" not in line
            and (line.endswith("\\") or not line.rstrip().endswith("\\"))
        ):
            continue
        repairs = []
        code = line.partition("#")[0]
        if re.search(_SPACES, code) or re.search(_INVISIBLE, code):
            repairs.append("a non-breaking or invisible space is read as a plain one")
        line = re.sub(_INVISIBLE, "", re.sub(_SPACES, " ", line))
        if re.search(_DASHES, code):
            repairs.append("a typographic dash is read as --")
        line = re.sub(_DASHES, "--", line)
        if re.search(_CURLY, code) and '"' not in code:
            repairs.append("curly quotes are read as plain ones")
        following = re.sub(_SPACES, " ", lines[index + 1]) if index + 1 < len(lines) else ""
        if (
            line.rstrip().endswith("\\")
            and not line.endswith("\\")
            and "#" not in line
            and re.match(_CONTINUES, following)
        ):
            repairs.append("a space follows the backslash; the line is read as continued")
            line = line.rstrip()
        lines[index] = line
        for repair in repairs:
            found.setdefault(repair, index + 1)
    hint = "Bash would read this line differently. Fix it before you run the script."
    findings = [
        Finding("pasted-text", "warning", m, source.position(line), hint) for m, line in found.items()
    ]
    return Source(source.path, "\n".join(lines), source.lines), findings


def _without_prompts(lines: list[str], launchers: Collection[str]) -> list[str]:
    """Keep what was typed, and blank what the programs printed."""
    kept: list[str] = []
    quotes = 0
    launches = tuple(f"{name} " for name in launchers)
    for line in lines:
        if match := _PROMPT.match(line):
            line, quotes = line[match.end() :], 0
        elif line.lstrip().startswith("> ") or line == ">":
            line = line.lstrip()[2:]
        else:
            continues = quotes % 2 or (kept and kept[-1].rstrip().endswith("\\"))
            if not (continues or re.match(_LOOKS_TYPED, line) or line.lstrip().startswith(launches)):
                line = ""
        quotes += line.count('"')
        kept.append(line)
    return kept
