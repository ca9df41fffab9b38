"""What an import binds, against what Python binds."""

import pkgutil

import pytest

from cfgx.syntax.python_imports import bound_path, imported_path, local_name
from cfgx.syntax.python_parser import parse_python


@pytest.mark.parametrize(
    "line",
    ["import json", "import json.decoder", "import json.decoder as d", "from json import loads as read"],
)
def test_the_bound_name_stands_for_what_python_binds(line):
    (statement,) = parse_python(line).body
    (alias,) = statement.names
    names = {}
    exec(line, names)
    assert names[local_name(alias)] is pkgutil.resolve_name(bound_path(statement, alias))


@pytest.mark.parametrize(
    ("line", "path"), [("import a.b", "a.b"), ("from . import b", ".b"), ("from ..a import b as c", "..a.b")]
)
def test_the_imported_path_is_whole(line, path):
    (statement,) = parse_python(line).body
    assert imported_path(statement, statement.names[0]) == path
