"""The rules on a script's own Accelerate loop report the loops that really train differently."""

import pytest

import cfgx
from tests.checks.accelerate_loops import FAST, LOOPS, script


def codes(tmp_path, launcher, changes):
    (tmp_path / "train.py").write_text(script(changes))
    (tmp_path / "run.sh").write_text(f"{launcher} train.py\n")
    return [
        each.code for each in cfgx.check(tmp_path / "run.sh").findings if each.code.startswith("accelerate")
    ]


@pytest.mark.parametrize(("changes", "code"), LOOPS)
def test_a_loop_is_reported_if_it_trains_differently(tmp_path, changes, code):
    assert codes(tmp_path, "accelerate launch --multi_gpu --num_processes 2", changes) == (
        [code] if code else []
    )


@pytest.mark.parametrize(("ranks", "expected"), [(1, []), (4, [FAST])])
def test_the_launcher_decides_how_fast_a_schedule_runs(tmp_path, ranks, expected):
    assert codes(tmp_path, f"torchrun --nproc_per_node {ranks}", {"length": "UPDATES"}) == expected
