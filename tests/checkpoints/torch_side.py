"""Runs tests in a framework's interpreter, which has torch. One process serves all, since imports are slow.

    @with_torch
    def test_something(tmp_path):
        import torch

The test's arguments have to be picklable, as paths and parameters are.
"""

import atexit
import functools
import importlib
import inspect
import os
import pickle
import subprocess
import sys
import traceback
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def with_torch(test=None, *, environment="frameworks"):
    import pytest

    if test is None:
        return functools.partial(with_torch, environment=environment)

    @functools.wraps(test)
    def run(python_of, **arguments):
        server = _server(python_of(environment))
        module = ".".join(Path(inspect.getfile(test)).relative_to(ROOT).with_suffix("").parts)
        pickle.dump((module, test.__name__, arguments), server.stdin)
        server.stdin.flush()
        if failure := pickle.load(server.stdout):
            pytest.fail(failure, pytrace=False)

    names = ["python_of", *inspect.signature(test).parameters]
    run.__signature__ = inspect.Signature(
        [inspect.Parameter(n, inspect.Parameter.KEYWORD_ONLY) for n in names]
    )
    return pytest.mark.frameworks(run)


@functools.cache
def _server(python):
    import pytest

    command = [python, "-m", __name__, str(Path(pytest.__file__).parents[1])]
    variables = os.environ | {"PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=variables, cwd=ROOT)
    atexit.register(server.communicate)
    return server


def _serve(home_of_pytest):
    sys.path.append(home_of_pytest)
    import pytest  # noqa: F401

    sys.path.pop()  # its other packages are built for another Python
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    while sys.stdin.buffer.peek():
        module, name, arguments = pickle.load(sys.stdin.buffer)
        try:
            getattr(importlib.import_module(module), name).__wrapped__(**arguments)
            failure = None
        except BaseException:
            failure = traceback.format_exc()
        pickle.dump(failure, answers)
        answers.flush()


if __name__ == "__main__":
    _serve(sys.argv[1])
