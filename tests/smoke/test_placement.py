"""What goes to the GPU and what to the CPU, decided on results that are made up here. No GPU is involved."""

import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import pytest

from cfgx.runtime.drivers import devices, gpus, kernels, layout, ranks, serving
from cfgx.runtime.drivers.cluster import one_for_each_gpu
from cfgx.runtime.drivers.gpus import Gpu
from cfgx.runtime.drivers.protocol import CannotRun, Result
from cfgx.smoke.judging import judge
from tests.smoke.test_judging import side

NO_MEMORY = Result("cannot-run", "the GPU ran out of memory", device="cuda")
CRASH = Result("crashed", "RuntimeError: tensors on two devices", device="cuda")


def trained(answers, *, count=8, strict=False, **facts):
    """The verdict and the target's runs, where `answers` replaces a good trace by device and precision."""
    source, target = side("source", **facts), side("target", **facts)
    good = {mini.dtype: result for mini, result in target.runs}
    asked = []

    def run(mini, device):
        asked.append(f"{mini.dtype} {device} {mini.world}")
        return replace(answers.get((device, mini.dtype), good[mini.dtype]), device=device)

    target.runs = devices.miniatures(run, target.facts, layout.Shared(), gpus=count, ranks=8, strict=strict)
    return judge(source, target), ", ".join(asked)


@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (0, "fp32 cpu 4, bf16 cpu 4"),
        (1, "fp32 cuda 1, bf16 cuda 1, fp32 cpu 4, bf16 cpu 4"),
        (3, "fp32 cuda 2, bf16 cuda 2, fp32 cpu 4, bf16 cpu 4"),
        (4, "fp32 cuda 4, bf16 cuda 4"),
        (16, "fp32 cuda 4, bf16 cuda 4"),
    ],
)
def test_no_gpu_gets_two_ranks_and_the_whole_layout_always_runs(count, expected):
    verdict, asked = trained({}, count=count, tensor=2, dtype="bf16")
    assert (verdict.status, asked) == ("passed", expected)
    assert any("more than there are GPUs" in note for note in verdict.notes) == (0 < count < 4)


@pytest.mark.parametrize(
    ("answers", "strict", "status", "expected"),
    [
        ({("cuda", "fp32"): NO_MEMORY}, False, "passed", "fp32 cuda 2, fp32 cpu 2, bf16 cpu 2"),
        ({("cuda", "bf16"): NO_MEMORY}, False, "passed", "fp32 cuda 2, bf16 cuda 2, bf16 cpu 2"),
        ({("cuda", "fp32"): NO_MEMORY}, True, "partial", "fp32 cuda 2, bf16 cuda 2"),
        ({("cuda", "fp32"): CRASH}, False, "partial", "fp32 cuda 2, fp32 cpu 2, bf16 cpu 2"),
        ({("cuda", "fp32"): CRASH}, True, "failed", "fp32 cuda 2"),
        ({("cuda", "fp32"): NO_MEMORY, ("cpu", "fp32"): CRASH}, False, "failed", "fp32 cuda 2, fp32 cpu 2"),
    ],
)
def test_a_failure_on_the_gpu_is_named_and_only_the_cpu_can_confirm_it(answers, strict, status, expected):
    verdict, asked = trained(answers, strict=strict, dtype="bf16")
    assert (verdict.status, asked) == (status, expected)
    said = " ".join([*verdict.notes, *verdict.gaps, *verdict.faults])
    assert all(result.message in said for result in answers.values())


def test_the_first_stage_falls_back_too_unless_the_device_was_named():
    on_cpu = side("target").full
    result = devices.full_size(NO_MEMORY, lambda: on_cpu, strict=False)
    assert (result.outcome, result.device, on_cpu.notes) == ("done", "cpu", [])
    assert NO_MEMORY.message in result.notes[0]
    assert devices.full_size(NO_MEMORY, lambda: on_cpu, strict=True) is NO_MEMORY


@pytest.mark.parametrize(
    ("cards", "expected"),
    [("aaaa", [0]), ("abab", [0, 1]), ("abcd", [0, 1, 2, 3]), ("aabb", [0, 2]), ("Aa-b", [1, 3]), ("--", [])],
)
def test_a_bundle_trains_one_rank_on_each_gpu(cards, expected):
    """A letter is a rank's GPU, a capital one that it cannot use, and a dash none."""
    found = [Gpu(0, card.lower(), "busy" if card.isupper() else "") for card in cards]
    assert one_for_each_gpu([gpu if gpu.uuid != "-" else None for gpu in found]) == expected


def test_a_busy_gpu_is_hidden_from_the_ranks_and_named_if_no_other_is_left(monkeypatch):
    found = [Gpu(0, "a", "GPU 0 is busy"), Gpu(1, "b"), Gpu(2, "c")]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,6,7")
    gpus.show_only(gpus.usable(found))
    assert (os.environ["CUDA_VISIBLE_DEVICES"], gpus.trouble(found)) == ("6,7", "")
    assert serving.without_gpu(found[:1]) == "--device cuda was given, but GPU 0 is busy"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_survey_that_hangs_or_crashes_is_an_answer():
    assert gpus.in_child(lambda: [Gpu(1, "a")], 60) == [Gpu(1, "a")]
    assert "did not answer" in gpus.trouble(gpus.in_child(lambda: time.sleep(60), 0.05))
    assert "crashed" in gpus.trouble(gpus.in_child(lambda: os._exit(3), 60))


@pytest.mark.parametrize(("device", "outcome"), [("cpu", "crashed"), ("cuda", "cannot-run")])
def test_a_rank_that_dies_on_a_gpu_is_no_fault_of_the_job(tmp_path, device, outcome):
    pid = os.posix_spawnp("false", ["false"], {})
    assert ranks.wait({0: (pid, tmp_path / "trace")}, [pid], 60, tmp_path, device).outcome == outcome


def test_a_build_finds_the_headers_of_torchs_wheels_and_names_its_first_error(tmp_path, monkeypatch):
    def build(place):
        source = "#include <only_in_a_wheel.h>\n#include <nowhere.h>\n"
        ended = subprocess.run(["c++", "-E", "-xc++", "-"], input=source, capture_output=True, text=True)
        raise RuntimeError(f"Error building extension 'adam'\n{ended.stderr}")

    (tmp_path / "nvidia/cu13/include").mkdir(parents=True)
    (tmp_path / "nvidia/cu13/include/only_in_a_wheel.h").touch()
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(kernels, "folder", lambda: tmp_path)
    monkeypatch.setenv("CFGX_RUN_FOLDER", str(tmp_path))
    monkeypatch.setenv("CPLUS_INCLUDE_PATH", "/own")
    with pytest.raises(CannotRun, match=r"did not compile .*nowhere\.h"):
        kernels.compiled("adam", build)
    assert os.environ["CPLUS_INCLUDE_PATH"].startswith("/own:")


BLAME = """
import json, torch
from cfgx.runtime.drivers import gpus, protocol
def wrapped(error):
    try:
        with protocol.refusals():
            raise error
    except protocol.Refused as refusal:
        return refusal
def blame(error, dtype="fp32", free=1 << 33, capability=(9, 0)):
    torch.cuda.mem_get_info, torch.cuda.get_device_capability = lambda: (free, 0), lambda: capability
    return gpus.fault(wrapped(error), dtype)
print(json.dumps([
    blame(torch.OutOfMemoryError("x")), blame(torch.distributed.DistBackendError("x")),
    blame(torch.AcceleratorError("x")), blame(RuntimeError("x"), free=1000),
    blame(ValueError("x"), None, capability=(7, 5)), blame(ValueError("x"), None), blame(ValueError("x")),
]))
"""


@pytest.mark.frameworks
def test_torchs_own_error_classes_say_when_the_gpu_is_to_blame(framework_python):
    root = Path(sys.modules["cfgx"].__file__).parents[1]
    causes = json.loads(subprocess.check_output([framework_python, "-c", BLAME], cwd=root))
    assert [cause.partition(" (")[0].partition(",")[0] for cause in causes] == [
        *("the GPU ran out of memory", "NCCL failed", "CUDA failed", "the GPU's memory is full"),
        *("the GPU has no bf16", "", ""),
    ]
