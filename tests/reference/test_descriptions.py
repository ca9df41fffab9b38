import re

import pytest

from cfgx.schemas.descriptions import PLAN, descriptions
from cfgx.schemas.keys import NAMES, schema
from cfgx.schemas.plan import KEYS

FILLER = (
    "the a an of to for in on is are be it its this that and or with if whether use used uses using set sets "
    "enable enables enabled turn turns value number size option flag argument parameter setting specifies"
)


def names(table):
    return set(KEYS) if table == PLAN else {key.name for key in schema(table)}


def words(text):
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)
    return {word.removesuffix("s") for word in re.findall(r"[a-z0-9]+", spaced.lower())}


def restates(name, text):
    own = words(name)
    added = {word for word in words(text) - words(FILLER) if not any(word.startswith(part) for part in own)}
    return len(added) < 2


@pytest.mark.parametrize("table", [*NAMES, PLAN])
def test_every_key_has_a_description_and_every_description_a_key(table):
    assert {name for name, found in descriptions(table).items() if found.text} == names(table)


@pytest.mark.parametrize("table", [*NAMES, PLAN])
def test_no_description_only_restates_its_name(table):
    assert [name for name, found in descriptions(table).items() if restates(name, found.text)] == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("--num-layers", "The number of layers."),
        ("GeminiPlugin.max_norm", "Sets the maximum norm of the Gemini plugin."),
        ("--use-flash-attn", "Whether to use flash attention."),
    ],
)
def test_filler_is_recognised(name, text):
    assert restates(name, text)
