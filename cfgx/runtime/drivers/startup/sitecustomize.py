"""Python imports this at start-up, from PYTHONPATH. It loads the drivers' package and its import hook."""

import importlib
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "cfgx_drivers"


def _hook() -> None:
    if _PACKAGE in sys.modules or not os.environ.get("CFGX_STARTUP"):
        return
    origin = os.path.join(os.path.dirname(_HERE), "__init__.py")
    spec = importlib.util.spec_from_file_location(_PACKAGE, origin)
    assert spec is not None
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{_PACKAGE}.attaching").watch()


def _run_the_hidden_one() -> None:
    """The environment may have a sitecustomize of its own."""
    others = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


_hook()
if __name__ == "sitecustomize":  # a cached environment also runs this file from its site-packages
    _run_the_hidden_one()
