"""Arguments in, rendering out."""

import atexit
import gc
import os
import sys
from contextlib import suppress
from types import ModuleType, SimpleNamespace
from typing import cast

from cfgx.cli.own_modules import OwnModules

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # Most of a short command is imports, which leave little garbage to collect.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # cfgx wants no plugin of pydantic's, and the module that looks for them is slow to import, even unused.
    sys.modules.setdefault("pydantic.plugin._loader", cast(ModuleType, SimpleNamespace(get_plugins=tuple)))
    sys.meta_path.insert(0, OwnModules())
    status: int | None = None

    # Registered first, so it runs last: after threads have ended, and after the exit handlers of libraries.
    @atexit.register
    def exit_without_freeing_modules() -> None:
        if status is not None:
            with suppress(OSError):  # then Python's own exit reports the stream
                for stream in filter(None, (sys.stdout, sys.stderr)):
                    stream.flush()
                os._exit(status)

    from cfgx.cli.running import run

    status = run()
    raise SystemExit(status)


# CPython keeps its frames in blocks of 16 KB, and maps and unmaps one whenever the calls cross the end of
# a block. A frame this large gets a block with as much room again, which holds all that it calls.
main.__code__ = main.__code__.replace(co_stacksize=2**16)
