"""Loads a module of cfgx's with less work than Python's general way, since a command imports hundreds."""

import marshal
import os
import struct
import sys
from contextlib import suppress
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import MAGIC_NUMBER
from types import CodeType

_IS_CACHED_AS_USUAL = not sys.flags.optimize and not sys.pycache_prefix


class _Loader(SourceFileLoader):
    cached: str
    header: bytes
    """What the cached bytecode starts with if it is current (PEP 552)."""

    def get_code(self, fullname: str) -> CodeType | None:
        with suppress(OSError), open(self.cached, "rb", buffering=0) as file:
            if (data := file.readall()).startswith(self.header):
                code: CodeType = marshal.loads(data[len(self.header) :])
                if code.co_filename == self.path:
                    return code
        return super().get_code(fullname)


def module_spec(name: str, path: str) -> ModuleSpec:
    """Raises OSError if there is no such source file."""
    status, loader = os.stat(path), _Loader(name, path)
    spec = ModuleSpec(name, loader if _IS_CACHED_AS_USUAL else SourceFileLoader(name, path), origin=path)
    spec.has_location = True
    if _IS_CACHED_AS_USUAL:
        folder, _, file = path.removesuffix(".py").rpartition(os.sep)
        spec.cached = loader.cached = f"{folder}/__pycache__/{file}.{sys.implementation.cache_tag}.pyc"
        loader.header = MAGIC_NUMBER + struct.pack("<3I", 0, int(status.st_mtime) % 2**32, status.st_size)
    return spec
