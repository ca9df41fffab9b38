import textwrap
from pathlib import Path

import pytest

import cfgx
from cfgx.checks.notices import NOTICES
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


@pytest.mark.parametrize("code", [code for code in homes() if rule_named(code).fixable])
def test_a_fix_settles_its_example_and_a_second_run_changes_nothing(code, tmp_path, monkeypatch):
    example = rule_named(code).example
    monkeypatch.chdir(tmp_path)
    for name, text in {example.name: example.bad, **example.beside}.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(textwrap.dedent(text))
    options = {"dialect": example.dialect, "world_size": example.world_size, **example.options}
    fixed = cfgx.check(example.name, fix=True, **options)
    assert code in [finding.code for finding in fixed.fixed], fixed.findings
    again = cfgx.check(example.name, fix=True, **options)
    assert not [found for found in again.findings if found.code == code or found.severity == "error"]
    assert not again.files


def test_codes_are_unique():
    names = [path.stem for path in Path(cfgx.__file__).parent.glob("checks/rules/*/[!_]*.py")]
    assert len(names) == len(set(names))
    assert not NOTICES.keys() & homes().keys()
