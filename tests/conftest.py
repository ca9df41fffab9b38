import sys

import pytest

from cfgx.runtime import environment
from cfgx.runtime.worker import Worker
from cfgx.smoke.options import SmokeOptions
from cfgx.smoke.verify import Session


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
