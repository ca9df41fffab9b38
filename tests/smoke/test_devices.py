"""The host's decisions about GPUs. No framework and no GPU is involved."""

import threading

import pytest

from cfgx.runtime.drivers import kernels, layout
from cfgx.runtime.drivers.protocol import CannotRun, Result
from cfgx.smoke.judging import judge
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import Session
from tests.smoke.test_judging import side


def test_a_kernel_that_does_not_compile_is_no_fault_of_the_job(tmp_path, monkeypatch):
    def build(place):
        raise OSError("CUDA_HOME is not set")

    monkeypatch.setattr(kernels, "folder", lambda: tmp_path)
    monkeypatch.setenv("CFGX_RUN_FOLDER", str(tmp_path))
    monkeypatch.setenv("CXX", "true")
    with pytest.raises(CannotRun, match="did not compile"):
        kernels.compiled("adam", build)


def test_a_pipeline_that_one_gpu_cannot_hold_is_judged_on_the_cpu_and_says_so(monkeypatch):
    source, target = side("source", pipeline=2), side("target", pipeline=2)
    source.full.device = target.full.device = source.runs[0][1].device = "cuda"
    trace = target.runs.pop()[1]
    target.native["driver"] = "deepspeed"

    class OneGpu:
        gpus = 1

        def miniature(self, native, mini, facts):
            return trace if mini.pipeline == 2 else Result("cannot-run", "no pipeline", device="cuda")

    with Session() as session:
        monkeypatch.setattr(session, "_worker", lambda *_: (OneGpu(), threading.Lock()))
        session._miniatures(target, layout.Shared(), SmokeOptions())
    verdict = judge(source, target)
    assert (verdict.status, verdict.device) == ("passed", "cpu")
