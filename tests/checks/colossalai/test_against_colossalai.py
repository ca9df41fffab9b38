"""The rules of both dialects, against the real constructors, `boost` and `initialize`."""

import pytest

from cfgx.checks.registry import rules_in
from cfgx.schemas.releases import latest
from scripts.differential import colossalai_cases, gpc_cases
from scripts.differential.harness import Case, ask_oracle, compare

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]


def test_the_framework_refuses_each_bad_example_and_runs_each_good_one(framework_python):
    rules = [
        rule
        for rule in (*rules_in("colossalai"), *rules_in("gpc"))
        if rule.severity == "error" and (rule.example.dialect or "").endswith(latest("colossalai"))
    ]
    cases = [
        Case({rule.example.name: text, **rule.example.beside}, rule.example.world_size)
        for rule in rules
        for text in (rule.example.bad, rule.example.good)
    ]
    verdicts = ask_oracle(colossalai_cases.SUITE, framework_python, cases)
    judged = {rule.code: verdicts[2 * n : 2 * n + 2] for n, rule in enumerate(rules)}
    print(*(f"{code}: {bad.message[:120]}" for code, (bad, _) in judged.items()), sep="\n")
    assert len(judged) > 25
    assert {code: pair for code, pair in judged.items() if pair[0].accepted or not pair[1].accepted} == {}


@pytest.mark.parametrize("suite", [colossalai_cases.SUITE, gpc_cases.SUITE], ids=["booster", "gpc"])
def test_check_and_the_framework_agree_on_random_jobs(suite, framework_python):
    report = compare(suite, framework_python, 1000, seed=0)
    assert 0.35 < report.refused_share < 0.65
    assert report.agreement >= 0.99, report.text()
    assert not report.false_errors, report.text()
