"""Text as comment lines, which shell and Python spell alike."""

from __future__ import annotations

import textwrap

from cfgx.base.files import is_unknown_byte

LINE_WIDTH = 100


def comment(text: str, indent: str = "") -> list[str]:
    """`text` as comment lines of shell or Python, whatever characters it holds.

    A byte that is not UTF-8 stays. A shell script keeps it, and a Python file gets its escape.
    """
    flat = "".join(each if each.isprintable() or is_unknown_byte(each) else " " for each in text)
    first = f"# {indent}"
    return textwrap.wrap(
        flat, LINE_WIDTH, initial_indent=first, subsequent_indent=first + indent, break_on_hyphens=False
    )
