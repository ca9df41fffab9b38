import pytest

import cfgx
from cfgx.checks.notices import NOTICES
from cfgx.checks.registry import homes
from cfgx.reference.messages import MEANINGS, MESSAGES, RETIRED
from scripts.freeze_release import reported_codes


def test_the_table_holds_every_code_that_the_source_reports_and_no_other():
    assert MESSAGES.keys() - set(RETIRED) == reported_codes() - {*homes(), *NOTICES}


def test_explain_gives_a_codes_own_meaning_or_else_where_it_comes_from():
    assert {code: cfgx.explain(code).matches[0].description for code in MEANINGS} == MEANINGS
    assert cfgx.explain("bundle-not-run").matches[0].description.startswith("The smoke run reports this")


@pytest.mark.parametrize("word", ["utf-8", "warning"])
def test_other_words_of_the_source_are_no_codes(word):
    with pytest.raises(cfgx.CfgxError, match="is no key"):
        cfgx.explain(word)
