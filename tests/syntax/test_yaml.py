"""The YAML reader, against PyYAML's own loader."""

import pytest
import yaml

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.syntax.yaml import loads

BOMB = "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12))


def read(text):
    return loads(Source("job.yaml", text))


@pytest.mark.parametrize(
    "text",
    [
        "a: 1\nb: [true, no, ~, 0x10, 1_000, 1.5e-4, '1e-4', x]\n--flag: ${VAR}\n3: |\n  two\n  lines\n",
        "x: &x {a: 1, b: 2}\ny: &y {b: 3, c: 4}\nz:\n  a: 0\n  <<: [*x, *y]\n",
    ],
)
def test_values_are_those_of_pyyaml(text):
    assert read(text) == yaml.safe_load(text)


def test_an_exponent_without_a_dot_is_a_number_and_keys_have_lines():
    table = read("# note\nargs:\n  lr: 1e-4\n")
    assert (table["args"]["lr"], table["args"].where("lr").line) == (0.0001, 3)


def test_a_tag_builds_no_object():
    assert read("a: !!python/object/apply:os.getcwd []") == {"a": []}


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("a:\n\tb: 1", "yaml-syntax"),
        ("- 1", "yaml-syntax"),
        ("a: {{ b }}", "yaml-syntax"),
        ("a: !!int x", "yaml-syntax"),
        ("a: *nothing", "yaml-syntax"),
        ("a: &a [*a]", "yaml-limit"),
        ("a: " + "[" * 500, "yaml-limit"),
        (BOMB, "yaml-limit"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_input_is_refused_with_a_line(text, code):
    with pytest.raises(CfgxError) as raised:
        read(text)
    assert raised.value.finding.code == code
    assert raised.value.finding.position.line >= 1
