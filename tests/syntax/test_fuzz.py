"""A few seeded cases of `scripts/fuzz.py`, and what it has found."""

import subprocess
import sys
from pathlib import Path

import pytest

from cfgx.api.converting import translate
from cfgx.base.files import Files, Source
from cfgx.base.values import Unknown
from cfgx.memory.hardware import Hardware
from cfgx.syntax.python import evaluate
from cfgx.translator.dialects import TARGETS
from scripts.fuzzing import running
from scripts.fuzzing.bombs import BOMBS
from scripts.fuzzing.mixing import names
from tests.jobs import read

FUZZ = Path(__file__).parents[2] / "scripts/fuzz.py"
LAUNCH = "torchrun --nproc_per_node 8 pretrain_gpt.py --micro-batch-size 3 --fp16 --lr-decay-style cosine "


@pytest.mark.parametrize(
    "cases",
    [names(0, 100), pytest.param(list(BOMBS), marks=pytest.mark.thorough)],
    ids=["spoiled jobs", "bombs"],
)
def test_every_case_ends_in_a_result_or_a_refusal(cases):
    # The cap only ends a case that would never end.
    command = [sys.executable, FUZZ, "--cap=30", "--seconds=999", *(f"--case={name}" for name in cases)]
    done = subprocess.run([*command, "--quiet"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.startswith(f"{len(cases)} cases")


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory needs Linux")
def test_the_fuzzer_notices_a_crash_and_each_cap(monkeypatch):
    faults = {
        "ZeroDivisionError": "1 / 0",
        "MemoryError": "bytes(2 << 30)",
        "_OutOfTime": "while True: pass",
        "the process ended": "sum(range(10 ** 15))",
    }
    monkeypatch.setattr(running, "exercise", lambda code, random: exec(code))
    found = [failure for _, failure, _ in running.outcomes([*faults.values(), "pass"], str, 0.2)]
    assert [failure.kind[: len(kind)] for failure, kind in zip(found, faults, strict=False)] == list(faults)
    assert found[-1] is None


@pytest.mark.parametrize("growth", ["a = [a, a]\n" * 30, "a = [a]\n" * 100, "a.append(a)\n"])
def test_only_the_overgrown_part_of_a_value_is_lost(growth):
    text = f"import json\na = [1]\n{growth}b = dict(size=4, odd=a)\njson.dumps(b)"
    run = evaluate(Source("a.py", text), Files(disk=False))
    for value in (run.names["b"], run.calls[0].args[0]):
        assert value["size"] == 4
        assert Unknown.__name__ in repr(value["odd"])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "flags",
    [
        "--train-iters 90 --lr 1e-4 --clip-grad 1e30",
        "--train-samples 1000 --lr-warmup-samples 77 --lr 0 --min-lr 1e-5",
    ],
)
def test_extreme_values_read_back(flags, target):
    conversion = translate(read({"run.sh": LAUNCH + flags}), target, "out", (), Hardware())
    assert conversion.target is not None
    assert "round-trip" not in [finding.code for finding in conversion.findings]


def test_a_scheduler_that_would_divide_by_zero_is_not_called_exact():
    source = read({"run.sh": LAUNCH + "--train-iters 90 --lr 0"})
    findings = translate(source, "colossalai", "out", (), Hardware()).findings
    assert any(found.code == "training-changed" and "which is 0" in found.message for found in findings)
