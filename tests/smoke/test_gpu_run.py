"""The slices and the page of scripts/gpu_run, on made-up records. No GPU is involved."""

import os
import sys
import time

import pytest

from scripts.gpu_run import page, slices
from scripts.gpu_run.memory import on_one_rank
from scripts.measure_memory_engines.cases import STATES


def test_a_program_that_outlasts_the_slice_is_stopped(tmp_path):
    commands = [["sleep", "600"], [sys.executable, "-c", "raise SystemExit(1)"]]
    statuses = slices.run_until(commands[1:], [tmp_path / "a"], os.environ, time.monotonic() + 60)
    statuses += slices.run_until(commands[:1], [tmp_path / "b"], os.environ, time.monotonic() + 0.1)
    assert statuses == [1, None]


def test_results_travel_in_one_file_and_are_not_made_again(tmp_path):
    slices.save(slices.pending(tmp_path / "first" / "noise", "bf16 stage 1"), {"device": "cpu"})
    slices.save(tmp_path / "second" / "noise" / "of-another-run", {})
    records = slices.collect(tmp_path / "first")
    slices.restore(records, tmp_path / "second")
    assert slices.collect(tmp_path / "second") == records
    assert slices.pending(tmp_path / "second" / "noise", "bf16 stage 1") is None
    assert slices.pending(tmp_path / "second" / "noise", "bf16 stage 2")
    with pytest.raises(SystemExit, match="not the name"):
        slices.restore({"../elsewhere": {}}, tmp_path / "second")


def test_each_memory_job_has_a_result_of_its_own(tmp_path):
    cases = list(filter(None, (on_one_rank(case, "cpu") for case in STATES)))
    assert len({slices.pending(tmp_path, f"{case.engine} {case.name}") for case in cases}) == len(cases)
    assert 0 < len(cases) < len(STATES)


def test_the_page_calls_a_run_a_gpu_run_only_if_a_result_is_from_one():
    def noise(loss):
        limits = {"loss": 0.02, "grad_norm": 0.04, "weights": 0.15}
        return {"device": "cpu", "noise": {"bf16": limits | {"loss": loss}}, "limits": {"bf16": limits}}

    cell = {"state": "FAILED", "problems": ["it hung"], "device": "cpu", "releases": {"torch": "2.11.0"}}
    state = {
        "machines": [{"card": "a card", "CUDA": "13.0", "Python": "3.12.3", "torch": "2.11.0"}],
        "ended": {"noise": 0, "memory": None},
        "whole_matrix": False,
        "records": {"noise/a": noise(1e-3), "noise/b": noise(3e-3), "matrix/a/b/c": cell},
    }
    text = page.render(state)
    for words in ("no GPU took part", "Not finished: memory, matrix", "| bf16 | 2 | 3.0e-03 (0.02) |"):
        assert words in text
    assert page.failures(state) == ["matrix/a/b/c: it hung"]
    cell["device"] = "cuda"
    assert page.render(state).startswith("# Results on a GPU")
