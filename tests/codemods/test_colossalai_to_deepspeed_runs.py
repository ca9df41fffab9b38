"""Projects run on ColossalAI, migrated, and run again on DeepSpeed."""

import pytest

pytestmark = [pytest.mark.frameworks, pytest.mark.thorough]


@pytest.mark.parametrize(
    ("project", "launchers"),
    [
        ("chosen_plugin", ("run.sh", "offload.sh", "gemini.sh")),
        ("accumulating_ddp", ("run.sh", "zero.sh")),
        ("language_model", ("run.sh", "lora.sh")),
        ("overflowing_fp16", ("run.sh", "autocast.sh")),
        ("trainer_class", ("run.sh", "gemini.sh")),
    ],
)
def test_the_migrated_project_trains_the_same(harness, project, launchers):
    folder = harness.trains_the_same(f"colossalai/{project}", "colossalai->deepspeed", launchers)
    assert not [path for path in folder.glob("*.py") if "import colossalai" in path.read_text()]
