import pytest

from cfgx.checks.registry import homes, rule_named
from tests.jobs import checked


@pytest.mark.parametrize("code", homes())
def test_a_rule_reports_its_bad_example_and_not_its_good_one(code):
    rule = rule_named(code)
    example = rule.example
    options = {"dialect": example.dialect, "world_size": example.world_size, **example.options}
    bad = checked({example.name: example.bad, **example.beside}, **options)
    good = checked({example.name: example.good, **example.beside}, **options)
    assert rule.severity in [found.severity for found in bad if found.code == code]
    assert not [found for found in good if found.code == code or found.severity == "error"]


@pytest.mark.parametrize("code", homes())
def test_a_rule_is_documented(code):
    rule = rule_named(code)
    assert rule.code == code
    assert rule.summary.endswith(".")
    assert rule.documentation.partition("\n\n")[2]
