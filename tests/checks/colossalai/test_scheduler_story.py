"""Story 3: a warm-up scheduler that the pinned release cannot save."""

import shutil
from pathlib import Path

import pytest

import cfgx

STORY = Path(__file__).parents[3] / "examples/stories/3-scheduler-save"
CODE = "scheduler-cannot-resume"
RESUME = """
import math
fresh = torch.optim.AdamW(torch.nn.Linear(1, 1).parameters(), lr=3e-4)
resumed = {build}
while scheduler.last_epoch < 4000:
    scheduler.step()
booster.save_lr_scheduler(scheduler, "scheduler.pt")
fresh.param_groups[0]["lr"] = optimizer.param_groups[0]["lr"]  # as loading the optimizer does
booster.load_lr_scheduler(resumed, "scheduler.pt")
resumed.step()
expected = 3e-5 + 27e-5 * (1 + math.cos(math.pi * (4001 - 500) / 9500)) / 2
assert math.isclose(fresh.param_groups[0]["lr"], expected, rel_tol=1e-9), fresh.param_groups[0]["lr"]
"""


def story(folder, pins=None):
    copy = Path(shutil.copytree(STORY, folder / "story"))
    if pins:
        (copy / "requirements.txt").write_text(pins.replace(" ", "\n"))
    return copy


@pytest.mark.parametrize(
    ("pins", "expected"),
    [
        (None, [(CODE, "error")]),
        ("colossalai==0.3.3 torch==1.13.1", [(CODE, "warning")]),
        ("colossalai==0.3.4 torch==2.0.1", [(CODE, "warning")]),
        ("colossalai==0.3.5 torch==2.0.1", []),
        ("colossalai==0.3.7 torch==2.1.0", []),
    ],
)
def test_it_is_reported_from_the_pins(pins, expected, tmp_path):
    findings = cfgx.check(story(tmp_path, pins)).findings
    assert [(each.code, each.severity) for each in findings if each.severity != "info"] == expected


def test_the_fix_keeps_the_pins(tmp_path):
    folder = story(tmp_path)
    assert [each.code for each in cfgx.check(folder, fix=True).fixed] == [CODE]
    assert (folder / "requirements.txt").read_text() == (STORY / "requirements.txt").read_text()
    assert "launch_from_torch(config={})" in (folder / "train.py").read_text()
    assert not [each for each in cfgx.check(folder).findings if each.severity != "info"]


@pytest.mark.frameworks
@pytest.mark.thorough
def test_the_fixed_scheduler_saves_and_resumes_at_the_right_rate(framework_python, tmp_path):
    from scripts.differential.colossalai_cases import SUITE
    from scripts.differential.harness import Case, ask_oracle

    folder = story(tmp_path)
    cfgx.check(folder, fix=True)
    # The installed release has no `config`; the new scheduler is torch's alone.
    text = (folder / "train.py").read_text().replace("config={}", "")
    build = next(line for line in text.split("\n") if line.startswith("scheduler = "))
    resume = RESUME.format(build=build.partition("= ")[2].replace("optimizer", "fresh"))
    unloaded = resume.replace("booster.load_lr_scheduler", "print")
    files = {path.name: path.read_text() for path in folder.glob("*.py")}
    cases = [Case({"run.py": text + tail, **files}, 1) for tail in (resume, unloaded)]
    loaded, control = ask_oracle(SUITE, framework_python, cases)
    assert loaded.accepted, loaded.message
    assert control.message.startswith("AssertionError")
