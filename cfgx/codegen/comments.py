"""Text as comment lines, which shell and Python spell alike."""

from __future__ import annotations

import textwrap

LINE_WIDTH = 100


def comment(text: str, indent: str = "") -> list[str]:
    """`text` as comment lines of shell or Python, whatever characters it holds."""
    flat = "".join(character if character.isprintable() else " " for character in text)
    first = f"# {indent}"
    return textwrap.wrap(
        flat, LINE_WIDTH, initial_indent=first, subsequent_indent=first + indent, break_on_hyphens=False
    )
