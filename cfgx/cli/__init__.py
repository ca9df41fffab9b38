"""Arguments in, rendering out."""

import gc

_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    # Most of a short command is imports, which leave little garbage to collect, then or at exit.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from cfgx.cli.running import run

    status = run()
    gc.freeze()
    raise SystemExit(status)
