"""cfgx against what each front end's real parser made of our cases; `scripts/front_ends` records that."""

import json
from pathlib import Path

import pytest

from scripts.front_ends.case import Case
from scripts.front_ends.judging import judge
from tests.jobs import checked, read

RECORDED = [
    pytest.param(outcome, id=f"{path.stem}-{name}")
    for path in sorted(Path(__file__).with_name("recorded").glob("*.json"))
    for name, outcome in json.loads(path.read_text()).items()
]


@pytest.mark.parametrize("outcome", RECORDED)
def test_reads_and_refuses_as_the_real_parser(outcome):
    case = Case(**outcome["case"])
    files = {"run.sh": case.script, **case.files}
    findings = checked(files, world_size=case.world_size)
    refusals = [each for each in findings if each.severity == "error" or each.code == "front-end-refuses"]
    assert bool(refusals) == ("refused" in outcome), findings
    if "values" in outcome:
        judgement = judge(read(files, world_size=case.world_size), outcome["values"])
        assert (judgement.wrong, judgement.unknown) == ([], [])
