"""Starts `cfgx.checkpoints` in the frameworks' interpreter, and ends it when cfgx's own process has ended.

cfgx is not installed there, and its parent folder may hold the packages of another Python.
"""

import os
import runpy
import sys
import threading
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path


def _end_with_caller() -> None:
    os.read(0, 1)  # nothing is ever sent
    os._exit(130)


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if entry != str(here)]
    spec = spec_from_file_location("cfgx", here.parent / "__init__.py")
    assert spec is not None
    sys.modules["cfgx"] = module_from_spec(spec)
    threading.Thread(target=_end_with_caller, daemon=True).start()
    runpy.run_module("cfgx.checkpoints", run_name="__main__", alter_sys=True)
