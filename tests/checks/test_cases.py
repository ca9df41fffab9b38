"""Faults from public reports. The cases are model-labelled; each `case.json` links to its report."""

import json
from pathlib import Path

import pytest

import cfgx

CASES = sorted((Path(__file__).parent / "cases").glob("*/case.json"))
GRAVITY = ("info", "warning", "error")


def findings(case, side):
    (path,) = case.parent.glob(f"{side}.*")
    facts = json.loads(case.read_text())
    result = cfgx.check(path, dialect="{framework}@{release}".format(**facts), world_size=facts["world_size"])
    grave = [f for f in result.findings if GRAVITY.index(f.severity) >= GRAVITY.index(facts["severity"])]
    return result, [f for f in grave if any(word in f.message for word in facts["mentions"])]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.parent.name)
def test_the_fault_is_named_and_its_mended_twin_is_clean(case):
    assert findings(case, "bad")[1]
    result, named = findings(case, "good")
    assert result.jobs
    assert result.ok
    assert not named
