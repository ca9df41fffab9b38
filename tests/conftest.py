import ast
import subprocess
import sys
from pathlib import Path

import pytest

from cfgx.codegen.hole_keywords import WRITTEN_KEYWORDS, is_written_keyword
from cfgx.codegen.python_file import PythonFile
from cfgx.runtime import environment
from cfgx.runtime.worker import Worker
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import Session


@pytest.fixture(scope="session", autouse=True)
def written_keywords_are_listed():
    """Fails any test in which a writer emits an argument that would make its output count as edited."""
    fill = PythonFile.fill

    def checked_fill(file, **holes):
        for hole in holes.keys() & WRITTEN_KEYWORDS.keys():
            codes = (item if isinstance(item, str) else item.code for item in holes[hole])
            for keyword in ast.parse(f"f({', '.join(codes)})", mode="eval").body.keywords:
                if not is_written_keyword(hole, keyword):
                    pytest.fail(f"add {keyword.arg!r} to {hole!r} in cfgx/codegen/hole_keywords.py")
        fill(file, **holes)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(PythonFile, "fill", checked_fill)
        yield


@pytest.fixture(scope="session")
def python_of():
    """`python_of(name)`: the interpreter of that environment or dialect, installed on first use."""

    def progress(message):
        print(f"cfgx env: {message}", file=sys.__stderr__)

    return lambda name: environment.install(progress, name)


@pytest.fixture(scope="session")
def framework_python(python_of):
    """The interpreter with the three main frameworks."""
    return python_of("frameworks")


@pytest.fixture(scope="session")
def worker(python_of, tmp_path_factory):
    """`worker(driver)`: that driver's process on the CPU, shared by all tests, since imports are slow."""
    workers = {}

    def get(driver):
        if driver not in workers:
            workers[driver] = Worker(python_of(driver), driver, tmp_path_factory.mktemp(driver), device="cpu")
        return workers[driver]

    yield get
    for each in workers.values():
        each.close()


@pytest.fixture(scope="session")
def smoke(framework_python):
    """One `Session` for all tests, which imports the generated modules that it is given.

    For a dialect with an environment of its own, call `python_of` first.
    """
    with Session(SmokeOptions(execute=True)) as session:
        yield session


@pytest.fixture(scope="session")
def rank_server():
    """The process of codegen/forked_runs.py."""
    program = Path(__file__).parent / "codegen" / "forked_runs.py"
    command = [sys.executable, "-m", "cfgx", "env", "run", "--", "python", program]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield process
