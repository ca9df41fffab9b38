"""The Megatron writer: what it writes reads back, and runs in real bash."""

import os
import subprocess

import pytest

from cfgx.translator.comparison import compare
from cfgx.translator.ledger import build_ledger
from cfgx.translator.round_trip import read_back, unexplained
from cfgx.translator.write import write_job
from tests.translator.megatron.jobs import (
    CURVES,
    JOB,
    LAYOUTS,
    LLAMA,
    RAMP,
    UNKNOWN,
    codes,
    convert,
    curve,
    optimizer,
    read_flags,
    values,
)


def lost(output):
    return {key for key, outcome in output.outcomes.items() if outcome.fate in ("changed", "manual")} & set(
        output.reading.origins
    )


@pytest.mark.parametrize("name", CURVES)
def test_a_curve_reads_back_equal(name):
    changes, in_flags = CURVES[name]
    output = convert(changes)
    assert ("entry.py" not in output.files) == in_flags
    assert not compare(output.reading, read_back(output, "out"))
    assert {row.fate for row in build_ledger(output)} == {"exact"}


@pytest.mark.parametrize("name", LAYOUTS)
def test_only_what_megatron_cannot_do_differs(name):
    changes, expected = LAYOUTS[name]
    output = convert(changes)
    back = read_back(output, "out")
    assert lost(output) == expected
    assert "changed" not in {row.fate for row in build_ledger(output)}
    assert not unexplained(output, back)
    assert not codes(back, "error") | codes(back, "warning")


@pytest.mark.parametrize(
    ("changes", "name"),
    [
        ({}, "HIDDEN_DROPOUT"),
        (optimizer(lr=UNKNOWN) | curve(warmup="log"), "LEARNING_RATE"),
        (optimizer(name=UNKNOWN), "OPTIMIZER"),
        (optimizer(no_decay=UNKNOWN), "NO_DECAY"),
        (optimizer(decay_mode=UNKNOWN), "DECOUPLED_DECAY"),
        (optimizer(clip_norm=UNKNOWN), "CLIP_GRAD"),
        (curve(warmup_end=UNKNOWN), "LR_WARMUP_ITERS"),
        (curve(warmup=UNKNOWN, warmup_end=None, decay=UNKNOWN, decay_end=None), "LR_DECAY_STYLE"),
        ({"run.steps": UNKNOWN, "run.epochs": 3}, "TRAIN_ITERS"),
    ],
)
def test_an_unknown_is_a_required_input_and_stays_unknown(changes, name):
    output = convert(changes)
    back = read_back(output, "out")
    assert name in output.inputs
    assert set(output.reading.unknown_keys()) <= set(back.unknown_keys())
    assert not unexplained(output, back)


@pytest.mark.parametrize(
    ("old", "new"), [("math.cos", "math.sin"), ("def patch():", "def patch():\n    tune()"), ("= 64", "= 32")]
)
def test_an_edited_entry_is_not_trusted(old, new):
    output = convert(RAMP | curve(warmup="log"))
    output.files["entry.py"] = output.files["entry.py"].replace(old, new)
    back = read_back(output, "out")
    assert values(back, ["schedule.decay"]) == {"schedule.decay": "?"}
    assert back.native["entry"].endswith("entry.py")  # for a smoke run under --execute


def test_an_open_shape_and_length_leave_no_gap_in_the_smoke_run():
    native = read_back(convert({"run.steps": UNKNOWN}), "out").native
    assert (native["gaps"], native["unknown"]) == ([], [])


def test_an_optimizer_that_megatron_lacks_is_a_change():
    assert convert(optimizer(name="lamb")).outcomes["optimizer.name"].fate == "changed"


def test_an_older_target_gets_no_flag_that_it_lacks():
    output = convert(RAMP, "megatron@0.12.0")
    assert output.outcomes["batch.ramp"].fate == "changed"
    assert not codes(read_back(output, "out"), "error")


def launch(output, folder, **variables):
    """Run launch.sh in real bash, with a torchrun that only prints its arguments."""
    (folder / "launch.sh").write_text(output.files["launch.sh"])
    (folder / "torchrun").write_text("#!/bin/sh\nprintf '%s\\n' \"$@\"\n")
    (folder / "torchrun").chmod(0o755)
    environment = {"PATH": f"{folder}{os.pathsep}{os.defpath}", **variables}
    return subprocess.run(["bash", "launch.sh"], cwd=folder, env=environment, capture_output=True, text=True)


def test_the_script_stops_at_a_missing_input(tmp_path):
    output = convert(LLAMA)
    given = dict.fromkeys(output.inputs, "a b")
    assert launch(output, tmp_path, **given).stdout.splitlines().count("a b") == len(given) == 2
    stopped = launch(output, tmp_path, DATA_PATH="a")
    assert (stopped.returncode, stopped.stdout) == (1, "")
    assert "TOKENIZER_MODEL" in stopped.stderr


def test_a_sources_own_flags_are_carried_as_text_in_todays_spelling(tmp_path):
    hostile = "a'b $(touch made) `touch made`"
    flags = f"""{JOB} --mock-data --tokenizer-type NullTokenizer --override-lr-scheduler --load $RUNS/"it's"
        --wandb-exp-name "a'b \\$(touch made) \\`touch made\\`" --their-own-flag $'x\\ntouch made'"""
    output = write_job(read_flags(flags.replace("\n", " ")), "megatron")
    words = launch(output, tmp_path, RUNS="/runs").stdout.splitlines()
    assert {hostile, "/runs/it's", "--override-opt_param-scheduler"} <= set(words)
    assert "--their-own-flag" not in words
    assert "--their-own-flag" in output.files["launch.sh"]
    assert not (tmp_path / "made").exists()
