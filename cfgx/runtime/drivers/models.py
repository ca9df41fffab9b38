"""Makes cfgx/models a package of the drivers, which run without the rest of cfgx.

A bundle has a copy of that folder beside this file, and Python prefers the folder. Static tools see neither,
so a driver imports `cfgx.models` under TYPE_CHECKING, and this package with `import_module`.
"""

from pathlib import Path

__path__ = [str(Path(__file__).resolve().parents[2] / "models")]
