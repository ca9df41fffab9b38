"""The Hjson reader, against the `hjson` package that DeepSpeed uses."""

import json

import hjson
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cfgx.base.findings import CfgxError
from cfgx.base.values import Unknown
from cfgx.syntax.hjson import loads, read

SEEDED = settings(derandomize=True, max_examples=150, deadline=None, database=None)
VALUES = st.recursive(
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text("ab '\"\\\n\t#/*,:{}[]1-é中😀", max_size=8),
    lambda inner: (
        st.lists(inner, max_size=3) | st.dictionaries(st.text("ab :'", max_size=3), inner, max_size=3)
    ),
    max_leaves=8,
)
PIECES = st.sampled_from(
    [
        *"{}[],:\"' \n\t#",
        *("a", "\nb: ", "\nc:", "1", "-0", "01", "1e9", "4.0", ".5", "1e10", "true", "null", "False", "x y"),
        *("//", "/*", "*/", "'''", "\\n", "\\u00e9", "\\q", '"k": ', "\n  ", "\r\n"),
    ]
)


def assert_same_as_hjson(text):
    try:
        expected = json.dumps(hjson.loads(text)) if isinstance(hjson.loads(text), dict) else None
    except (ValueError, IndexError, OverflowError):
        expected = None
    try:
        found = json.dumps(loads(text, "ds.json"))
    except CfgxError:
        found = None
    assert found == expected


@SEEDED
@given(st.dictionaries(st.text("abc", min_size=1, max_size=3), VALUES, max_size=4))
def test_written_documents_read_as_in_hjson(document):
    for text in (json.dumps(document), json.dumps(document, indent=2), hjson.dumps(document)):
        assert_same_as_hjson(text)


@SEEDED
@given(st.lists(PIECES, max_size=8).map("".join))
def test_any_text_is_read_or_refused_as_in_hjson(text):
    for frame in ("\n{}", "\na: {}", "{{\n a: {}\n}}", "{{\n a: [{}\n]}}"):
        assert_same_as_hjson(frame.format(text))


def test_keys_have_lines():
    table = loads('{\n "a": {\n  // note\n  "b": 1}}', "run.sh", first_line=10)
    assert (table.where("a").line, table["a"].where("b").line) == (11, 13)


@pytest.mark.parametrize(
    "spelling", ["SIZE", "$SIZE", "${SIZE}", "{{ SIZE }}", '"$SIZE"', '"{{SIZE | int}}"']
)
@pytest.mark.parametrize("rest", [', "b": 1}', '\n"b": 1}', "}"])
def test_a_placeholder_is_unknown_until_given(spelling, rest):
    text = '{"a": ' + spelling + rest
    assert loads(text, "ds.json")["a"].inputs == ("SIZE",)
    document = read(text, "ds.json", given={"SIZE": "4", "OTHER": "1"})
    assert (document.table["a"], document.used) == ("4" if '"' in spelling else 4, {"SIZE"})


def test_a_placeholder_may_hold_small_letters_but_a_name_is_not_one():
    table = loads('{"a": LR_1st_MIN,\n"b": AdamW\n}', "ds.json")
    assert (table["a"].inputs, table["b"]) == (("LR_1st_MIN",), "AdamW")


def test_a_hole_makes_only_its_own_value_unknown():
    a, b = Unknown("a", None, ("A",)), Unknown("b", None, ("B",))
    table = loads(['{"x": ', a, ', "y": "/', b, "/", a, '", "z": [1', b, ', 2], "w": 3}'], "run.sh")
    assert table == {"x": a, "y": Unknown("b", None, ("B", "A")), "z": [b, 2], "w": 3}


def test_a_hole_in_the_place_of_keys_names_its_input():
    with pytest.raises(CfgxError) as raised:
        loads(['{"x": 1,\n', Unknown("unset", None, ("MORE",)), "\n}"], "run.sh")
    assert "--set MORE=" in raised.value.finding.hint


def test_duplicates_and_python_words_are_reported():
    document = read('{\n"a": 1,\n"a": 2,\n"b": False,\n"c": None\n}', "ds.json")
    assert document.table == {"a": 2, "b": "False,", "c": "None"}
    assert [(f.code, f.position.line) for f in document.findings] == [
        ("json-duplicate-key", 3),
        ("json-word-as-string", 4),
        ("json-word-as-string", 5),
    ]
    assert "lines 2 and 3" in document.findings[0].message


@pytest.mark.parametrize(
    ("text", "line", "cause"),
    [
        ('{\n"a": {\n"b": 1\n}', 1, "never closed"),
        ('{\n"a": ,\n}', 2, "value is missing"),
        ('{\n"a" 1}', 2, "colon is missing"),
        ('{\n"a": "b\n}', 2, "not closed"),
        ('{"a": 1}\n}', 2, "more text"),
        ('{"a": 1e999}', 1, "too large"),
        ("{\n{% if half %}\n}", 2, "template"),
        ("[1]", 1, "not an object"),
        ('{"a":' + "[" * 10_000, 1, "nested"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_error_has_its_line_and_cause(text, line, cause):
    with pytest.raises(CfgxError, match=f"ds.json:{line}: .*{cause}"):
        loads(text, "ds.json")
