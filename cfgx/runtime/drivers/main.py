"""The drivers' entry point: `main.py REQUEST.json`, or in a bundle `main.py source` and `main.py target`."""

import importlib
import importlib.util
import os
import sys
from pathlib import Path

PACKAGE = "cfgx_drivers"


def main() -> None:
    # This folder holds modules named after the frameworks, so it is loaded as a package, off the path.
    here = Path(__file__).resolve().parent
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != here]
    spec = importlib.util.spec_from_file_location(PACKAGE, here / "__init__.py")
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    if len(sys.argv) != 2:
        sys.exit("usage: main.py source | target | REQUEST.json")
    if sys.argv[1] in ("source", "target"):
        importlib.import_module(f"{PACKAGE}.cluster").main(here.parent, sys.argv[1])
    else:
        importlib.import_module(f"{PACKAGE}.serving").main(Path(sys.argv[1]))
    sys.stdout.flush()
    os._exit(0)  # unloading the frameworks would take seconds


if __name__ == "__main__":
    main()
