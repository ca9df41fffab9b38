"""Finds cfgx's own modules without Python's general search, since a command imports hundreds of them."""

import os
from collections.abc import Sequence
from importlib.machinery import ModuleSpec

from cfgx.base.loading import module_spec


class OwnModules:
    """A finder for `sys.meta_path`. It leaves packages, and whatever is no source file, to the others."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if not path or not name.startswith("cfgx."):
            return None
        try:
            return module_spec(name, f"{path[0]}{os.sep}{name.rpartition('.')[2]}.py")
        except OSError:
            return None
