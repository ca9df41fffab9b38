"""Python imports this at start-up, from PYTHONPATH. It attaches the recorder to what the job imports."""

import atexit
import importlib.machinery
import importlib.util
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))


class _AfterImport:
    """An import hook that attaches the recorder once one of the frameworks has been imported."""

    def __init__(self):
        self.waiting = {"torch", "deepspeed", "colossalai"}

    def find_spec(self, name, path=None, target=None):
        if name not in self.waiting:
            return None
        self.waiting.remove(name)
        spec = importlib.util.find_spec(name)
        self.waiting.add(name)
        if spec is not None and spec.loader is not None:
            execute = spec.loader.exec_module

            def execute_and_attach(module):
                self.waiting.discard(name)
                execute(module)
                import cfgx_recorder

                cfgx_recorder.attach(name)
                if name == "torch":
                    atexit.register(cfgx_recorder.finish)

            spec.loader.exec_module = execute_and_attach  # type: ignore[method-assign]
        return spec


def _run_the_hidden_one():
    """The environment may have a sitecustomize of its own."""
    others = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    spec = importlib.machinery.PathFinder.find_spec("sitecustomize", others)
    if spec is not None and spec.loader is not None:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


sys.meta_path.insert(0, _AfterImport())
_run_the_hidden_one()
