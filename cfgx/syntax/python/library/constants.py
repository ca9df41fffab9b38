"""The values of the standard library's constants."""

from __future__ import annotations

import math
from typing import Any

CONSTANTS: dict[str, Any] = {
    "math.e": math.e,
    "math.inf": math.inf,
    "math.pi": math.pi,
    "math.tau": math.tau,
    "os.pardir": "..",
    "os.path.pardir": "..",
    "os.path.sep": "/",
    "os.sep": "/",
    "typing.TYPE_CHECKING": False,
}
