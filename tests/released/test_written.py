"""Users keep the folders that `convert` wrote, so every later release must read them as that one did."""

import json

import pytest

from scripts.freeze_release import RELEASED, describe_folder
from tests.released.corrections import right_plan

FOLDERS = [
    pytest.param(index.parent / "written" / name, stored, id=f"{index.parent.name}-{name}")
    for index in sorted(RELEASED.glob("*/written.json"))
    for name, stored in json.loads(index.read_text()).items()
]


@pytest.mark.parametrize(("folder", "stored"), FOLDERS)
def test_a_stored_folder_reads_to_the_same_plan_and_is_recognised(folder, stored):
    found = describe_folder(folder, stored["dialect"])

    assert {key: found["plan"].get(key) for key in stored["plan"]} == right_plan(folder, stored)
    assert set(found["unknown"]) >= set(stored["unknown"])
    assert found["unedited"] or not stored["unedited"]
