"""`Plan.set` validates one value alone, and must agree with pydantic's validation on assignment."""

import math
from functools import partial
from typing import get_args

import pytest
from pydantic import ValidationError

from cfgx.schemas.plan import FIELDS, Plan

VALUES = [
    None, True, 0, 1, -1, 4, 2**70, 0.5, 2.0, math.inf, math.nan, "", "8", "0.5", "true", "none",
    "\udce9", b"x", (), [1, 2], ["bias"], [[0, 8]], [(0, 0)], [math.inf], {},
]  # fmt: skip


def outcome(section, change):
    try:
        change()
    except ValidationError as error:
        return str(error)
    return repr(vars(section)), section.model_fields_set


@pytest.mark.parametrize("section", Plan.model_fields)
def test_set_is_as_an_assignment(section):
    for key, field in FIELDS.items():
        if field.section != section:
            continue
        ours, theirs = Plan.empty(), getattr(Plan(), section)
        kind = get_args(type(theirs).model_fields[field.attribute].annotation)[0]
        for value in (*VALUES, *(each for each in get_args(kind) if isinstance(each, str))):
            expected = outcome(theirs, partial(setattr, theirs, field.attribute, value))
            assert outcome(getattr(ours, section), partial(ours.set, key, value)) == expected, (key, value)


def test_an_empty_plan_is_the_default_one():
    assert Plan.empty() == Plan()
    assert not Plan.empty().model_fields_set
