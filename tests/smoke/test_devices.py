"""The host's decisions about GPUs. No framework and no GPU is involved."""

import pytest

from cfgx.smoke.drivers import kernels
from cfgx.smoke.drivers.protocol import CannotRun


def test_a_kernel_that_does_not_compile_is_no_fault_of_the_job(tmp_path, monkeypatch):
    def build(place):
        raise OSError("CUDA_HOME is not set")

    monkeypatch.setattr(kernels, "folder", lambda: tmp_path)
    monkeypatch.setenv("CFGX_RUN_FOLDER", str(tmp_path))
    monkeypatch.setenv("CXX", "true")
    with pytest.raises(CannotRun, match="did not compile"):
        kernels.compiled("adam", build)
