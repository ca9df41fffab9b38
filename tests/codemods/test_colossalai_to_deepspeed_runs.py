"""Projects run on ColossalAI, migrated, and run again on DeepSpeed."""

import json

import pytest

from cfgx import codemod

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]


@pytest.mark.parametrize(
    ("project", "launchers"),
    [
        ("two_models", ("run.sh", "zero.sh")),
        ("plain_loop", ("run.sh",)),
        ("chosen_plugin", ("run.sh", "offload.sh", "gemini.sh")),
        ("accumulating_ddp", ("run.sh",)),
        ("language_model", ("run.sh", "lora.sh")),
        ("overflowing_fp16", ("run.sh", "autocast.sh")),
        ("trainer_class", ("run.sh", "gemini.sh")),
    ],
)
def test_the_migrated_project_trains_the_same(harness, project, launchers):
    folder = harness.trains_the_same(f"colossalai/{project}", "colossalai->deepspeed", launchers)
    assert not [path for path in folder.glob("*.py") if "import colossalai" in path.read_text()]


@pytest.fixture(scope="module")
def habits(harness):
    old, new = harness.copy("colossalai/habits"), harness.copy("colossalai/habits")
    assert codemod(new, "colossalai", "deepspeed", write=True).ok
    return {"colossalai": old, "deepspeed": new}


@pytest.mark.parametrize(
    "case",
    [
        "ddp unused never twice no_sync discard resume",
        "ddp bare keep state autocast",
        "zero1 unused twice no_sync discard resume",
        "zero2 unused twice discard state masters",
        "zero2 offload unused twice discard resume",
        "zero2 resume other-weights",
        "gemini resume",
        "gemini resume other-weights",
    ],
)
def test_the_objects_keep_what_a_loop_relies_on(harness, habits, case):
    """Each loss, each norm that the loop's own clipping saw, and the state dict, name by name."""
    for dialect, folder in habits.items():
        harness.execute(folder, ["train.py", *case.split()], [dialect])
    before, after = (json.loads((folder / "seen.json").read_text()) for folder in habits.values())
    tolerance = 2e-2 if case.startswith("gemini") or "autocast" in case else 1e-5
    assert after.pop("weights") == {
        name: pytest.approx(values, abs=tolerance) for name, values in before.pop("weights").items()
    }
    assert after == {name: pytest.approx(values, abs=tolerance) for name, values in before.items()}
