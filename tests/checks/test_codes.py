import ast
import re
from pathlib import Path

import cfgx
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import homes

READING = ("syntax", "job", "translator")
REPORTERS = ("report", "refuse", "depart", "note", "Finding")


def is_readers_report(function):
    """What is reported to an `Output` comes from a writer, which `check` never runs."""
    return function.split(".")[-1] in REPORTERS and not function.endswith("output.report")


def reported_codes():
    for floor in READING:
        for path in (Path(cfgx.__file__).parent / floor).rglob("*.py"):
            if re.search(r"writ|_code", path.stem):
                continue
            for node in ast.walk(ast.parse(path.read_text())):
                if isinstance(node, ast.Call) and is_readers_report(ast.unparse(node.func)):
                    words = (each.value for each in node.args if isinstance(each, ast.Constant))
                    yield from (word for word in words if re.fullmatch(r"[a-z]+(-[a-z0-9]+)+", str(word)))


def test_every_code_that_a_reader_reports_has_a_page():
    codes = set(reported_codes())
    assert "batch-not-divisible" in codes
    assert sorted(codes - homes().keys() - NOTICES.keys()) == []
