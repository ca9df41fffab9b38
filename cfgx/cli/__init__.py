"""Arguments in, rendering out."""

import atexit
import gc
import os
import sys
from contextlib import suppress

from cfgx.cli.own_modules import OwnModules

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # Most of a short command is imports, which leave little garbage to collect.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    # Otherwise pydantic reads the metadata of every installed package, to look for plugins.
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")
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
