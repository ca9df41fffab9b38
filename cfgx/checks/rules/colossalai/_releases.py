"""The release that a single file is judged by, and how sure that judgement is."""

from __future__ import annotations

from cfgx.base.findings import Severity
from cfgx.checks.rules._colossalai.uses import Use
from cfgx.checks.subjects import Text
from cfgx.frameworks.colossalai import NAME
from cfgx.schemas import releases


def release_of(text: Text) -> str:
    return releases.resolve(NAME, text.release)


def severity_of(text: Text, use: Use) -> Severity:
    """Only a release that the tables describe is known to refuse it."""
    return "error" if text.release in releases.known(NAME) and not use.conditional else "warning"


def span(having: tuple[str, ...]) -> str:
    if having[-1] == releases.latest(NAME):
        return f"{having[0]} and later"
    return having[0] if len(having) == 1 else f"{having[0]} to {having[-1]}"
