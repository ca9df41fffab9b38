"""DeepSpeed projects, run before and after on the real frameworks."""

from pathlib import Path

import pytest

from cfgx import codemod
from cfgx.smoke.before_after.records import differences

pytestmark = pytest.mark.frameworks
TO_COLOSSALAI = "deepspeed->colossalai"
STORY = Path(__file__).parents[2] / "examples/stories/2-offload-optimizer"


@pytest.mark.parametrize(
    ("project", "launchers"),
    [
        ("literal_config", ["run.sh"]),
        ("launch_config", ["run.sh", "offload.sh"]),
        ("client_optimizer", ["run.sh"]),
        ("trainer_class", ["run.sh"]),
        ("zero3_fp16", ["run.sh"]),
        ("frozen_teacher", ["run.sh"]),
        ("plain", ["run.sh", "ddp.sh", "gemini.sh"]),
    ],
)
def test_it_trains_the_same_under_booster(harness, project, launchers):
    folder = harness.trains_the_same(f"deepspeed/{project}", TO_COLOSSALAI, launchers)
    for path in folder.rglob("*.py"):
        assert "import deepspeed" not in path.read_text() and "from deepspeed" not in path.read_text()


def test_the_comparison_sees_small_faults(harness):
    before = harness.run(harness.copy("deepspeed/client_optimizer"), "deepspeed")
    for file, right, wrong, complaint in (
        ("parts.py", '"weight_decay": 0.2', '"weight_decay": 0.1', "final weights"),
        ("train.py", "optimizer, 2, 8", "optimizer, 2, 9", "learning rates"),
        ("booster_setup.py", "loss / self.settings.accumulation_steps", "loss", "the loss"),
    ):
        folder = harness.copy("deepspeed/client_optimizer")
        codemod(folder, "deepspeed", "colossalai", write=True)
        text = (folder / file).read_text()
        assert right in text
        (folder / file).write_text(text.replace(right, wrong))
        assert complaint in " ".join(differences(before, harness.run(folder, "colossalai")))


def test_the_offload_story_crashes_before_its_fix_and_trains_after(harness):
    def copy():
        folder = harness.copy(STORY)
        script = folder / "run.sh"
        script.write_text(script.read_text().replace("--num_gpus 4", "--num_gpus 2"))
        return folder

    broken, fixed = copy(), copy()
    # apex needs a GPU to install, and DeepSpeed's FusedAdam is the same class.
    optim = broken / "optim.py"
    optim.write_text(optim.read_text().replace("apex.optimizers", "deepspeed.ops.adam"))
    with pytest.raises(AssertionError, match="ZeRORuntimeException"):
        harness.run(broken, "deepspeed")
    assert codemod(fixed, "deepspeed", "deepspeed", write=True).files == [str(fixed / "optim.py")]
    rates = [rate for (rate,) in harness.run(fixed, "deepspeed").rates]
    assert rates == pytest.approx([2e-4 * min(1, step / 4) for step in range(1, 9)])
