import sys

import pytest

from cfgx.smoke import environment
from cfgx.smoke.options import Options
from cfgx.smoke.verify import Session
from cfgx.smoke.worker import Worker


@pytest.fixture(scope="session")
def framework_python():
    """The interpreter with the real frameworks, installed on first use."""
    return environment.install(lambda message: print(f"cfgx env: {message}", file=sys.__stderr__))


@pytest.fixture(scope="session")
def worker(framework_python, tmp_path_factory):
    """`worker(driver)`: that driver's process on the CPU, shared by all tests, since imports are slow."""
    workers = {}

    def get(driver):
        if driver not in workers:
            workers[driver] = Worker(framework_python, driver, tmp_path_factory.mktemp(driver), device="cpu")
        return workers[driver]

    yield get
    for each in workers.values():
        each.close()


@pytest.fixture(scope="session")
def smoke(framework_python):
    """One `Session` for all tests, which imports the generated modules that it is given."""
    with Session(Options(execute=True)) as session:
        yield session
