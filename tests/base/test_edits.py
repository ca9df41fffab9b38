import pytest

from cfgx.base.edits import OverlapError, TextEdit, splice, splice_files


@pytest.mark.parametrize(
    ("edits", "result"),
    [
        ([(4, 6, ""), (0, 1, "AAA")], "AAAbcd"),
        ([(0, 2, "x"), (2, 4, "y")], "xyef"),
        ([(1, 3, "x"), (1, 3, "x")], "axdef"),
        ([(1, 3, "x"), (1, 1, "2"), (1, 1, "1")], "a21xdef"),
        ([(4, 7, "")], "abcd"),
    ],
)
def test_offsets_are_those_of_the_unchanged_text(edits, result):
    assert splice("abcdef", [TextEdit("f", *edit) for edit in edits]) == result


@pytest.mark.parametrize("other", [(2, 5, ""), (2, 2, "y"), (1, 3, "y")])
def test_edits_that_overlap_are_refused(other):
    with pytest.raises(OverlapError) as caught:
        splice("abcdef", [TextEdit("f", 1, 3, "x"), TextEdit("f", *other)])
    assert caught.value.edit == ("f", *other)


def test_each_file_gets_its_own_edits():
    edits = [TextEdit("a", 0, 1, "x"), TextEdit("b", 0, 1, "y")]
    assert splice_files({"a": "12", "b": "34", "c": "56"}, edits) == {"a": "x2", "b": "y4"}
