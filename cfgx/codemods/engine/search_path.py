"""The names of the folders that a file adds to Python's import path. Nothing is parsed."""

from __future__ import annotations

import os
import re


def named_for_sys_path(data: bytes) -> set[str]:
    """The words in the strings that are given to `sys.path`, directly or through a variable."""
    if b"sys.path" not in data:
        return set()
    added = b"\n".join(re.findall(rb"(?m)^[ \t]*sys\.path\b((?:.*[(,\[]\r?\n)*.*)", data))
    variables = set(re.findall(rb"\w+", added))
    values = (value for name, value in re.findall(rb"(?m)^[ \t]*(\w+) *=(.*)", data) if name in variables)
    return _words(re.findall(rb"""["']([^"'\n]*)["']""", b"\n".join((added, *values))))


def named_for_pythonpath(data: bytes) -> set[str]:
    return _words(re.findall(rb"PYTHONPATH=(\S*)", data))


def _words(texts: list[bytes]) -> set[str]:
    return {os.fsdecode(word) for text in texts for word in re.findall(rb"\w[\w.-]*", text)}
