"""Each fault ends with a message and a log, and leaves no process behind."""

import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cfgx.base.findings import CfgxError
from cfgx.runtime.drivers.protocol import Miniature
from cfgx.runtime.worker import Worker
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import verify_sides
from tests.smoke.jobs import REFERENCE, in_train_step, module

pytestmark = pytest.mark.frameworks


def wait_for(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(pid):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(pid)], capture_output=True, text=True).stdout
    return bool(state.strip()) and not state.strip().startswith("Z")


def ranks_in(log):
    pids = re.findall(r"is process (\d+)", Path(log).read_text())
    assert pids
    return pids


def hanging(folder):
    """A job whose ranks hang, and the file in which they then write their process ids."""
    mark = folder / "pids"
    code = f"print(os.getpid(), file=open({str(mark)!r}, 'a'), flush=True); time.sleep(900)"
    return module(folder, in_train_step(code)), mark


@pytest.mark.parametrize(
    ("code", "words"),
    [
        ("state.data_rank and 1 / 0", "ZeroDivisionError"),
        ("state.data_rank and os.kill(os.getpid(), 9)", "rank 1 was killed by SIGKILL"),
        ("os._exit(0)", "exited with status 0 before its trace was whole"),
        ("return None", "lacks the samples"),
    ],
)
def test_a_rank_that_does_not_finish_fails_the_run(smoke, tmp_path, code, words):
    verdict = smoke.verify(REFERENCE, module(tmp_path, in_train_step(code)))
    assert verdict.status == "failed"
    assert words in verdict.faults[0]
    assert not any(map(is_running, ranks_in(verdict.faults[0].rpartition("Log: ")[2])))


def test_a_hang_ends(worker, tmp_path, monkeypatch):
    monkeypatch.setattr(worker("deepspeed"), "timeout", 2)
    native = module(tmp_path, ("WORLD_SIZE = 16", "import time; time.sleep(900)"))
    result = worker("deepspeed").miniature(native, Miniature(world=2))
    assert (result.outcome, result.message[:7]) == ("crashed", "it hung")
    assert "train_setup.py" in Path(result.log).read_text()
    assert not any(map(is_running, ranks_in(result.log)))


def test_ctrl_c_ends_everything(framework_python, tmp_path):
    native, mark = hanging(tmp_path)

    def interrupt():
        wait_for(mark.exists)
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt, daemon=True).start()
    with pytest.raises(CfgxError, match=r"interrupted.*Logs: "):
        verify_sides(native, native, SmokeOptions(execute=True))
    signal.signal(signal.SIGINT, previous)
    wait_for(lambda: not any(map(is_running, mark.read_text().split())))


def test_ranks_do_not_outlive_a_killed_cfgx(framework_python, tmp_path):
    native, mark = hanging(tmp_path)
    code = f"from cfgx.smoke.verify import *; verify_sides({native}, {native}, SmokeOptions(execute=True))"
    with subprocess.Popen([sys.executable, "-c", code], env=os.environ | {"TMPDIR": str(tmp_path)}) as host:
        try:
            wait_for(mark.exists)
        finally:
            host.kill()
    wait_for(lambda: not any(map(is_running, mark.read_text().split())))


def test_two_runs_at_once_beside_a_taken_port(worker, framework_python, tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("MASTER_PORT", str(taken.getsockname()[1]))
        native = module(tmp_path / "job", in_train_step("assert os.environ['MASTER_ADDR'] == '127.0.0.1'"))
        with (
            Worker(framework_python, "deepspeed", tmp_path, device="cpu") as second,
            ThreadPoolExecutor() as pool,
        ):
            assert second.gpus == 0
            workers = [worker("deepspeed"), second]
            results = list(pool.map(lambda each: each.miniature(native, Miniature(world=2)), workers))
    assert [result.outcome for result in results] == ["done", "done"]
    assert [step.loss for step in results[0].steps] == [step.loss for step in results[1].steps]


def building(folder, compiler, build):
    code = f"""import os
from cfgx_drivers import kernels
os.environ.update(CXX={compiler!r}, CFGX_KERNELS={str(folder)!r})
(kernels.folder() / "k").mkdir()
(kernels.folder() / "k" / "lock").touch()
kernels.cached("k", {build})
WORLD_SIZE = 16"""
    return module(folder, ("WORLD_SIZE = 16", code))


def test_a_missing_compiler_is_named(smoke, tmp_path):
    verdict = smoke.verify(REFERENCE, building(tmp_path, "no-such-compiler", "print"))
    assert verdict.status == "partial"
    assert re.search("needs a C.. compiler.*Log: ", verdict.gaps[0])


def test_a_stale_build_lock_is_cleared(smoke, tmp_path):
    native = building(tmp_path, sys.executable, "lambda place: open(place / 'lock', 'x')")
    assert smoke.read_back(native).outcome == "done"


def test_an_interpreter_without_the_framework_is_named(tmp_path):
    bare = SmokeOptions(source_python=sys.executable, target_python=sys.executable)
    native = module(tmp_path)
    verdict = verify_sides(native, native, bare._replace(execute=True))
    assert verdict.status == "not-run"
    assert "cannot import the framework" in verdict.gaps[0]
