"""Move training jobs between frameworks without changing what they train.

The names in `__all__` are the public API. They are imported on first use, to keep the command quick.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cfgx.api.checking import Check, check
    from cfgx.api.checkpoint_converting import CheckpointConversion, convert_checkpoint
    from cfgx.api.checkpoint_showing import Checkpoint, show_checkpoint
    from cfgx.api.codemodding import Codemod, codemod
    from cfgx.api.comparing import Comparison, diff
    from cfgx.api.converting import Conversion, convert
    from cfgx.api.estimating import MemoryReport, estimate_memory
    from cfgx.api.explaining import Explanation, explain
    from cfgx.api.reading import show
    from cfgx.api.rescaling import Rescaling, rescale
    from cfgx.api.verifying import verify
    from cfgx.base.findings import CfgxError, Finding
    from cfgx.schemas.plan import Plan
    from cfgx.smoke.results import Verification
    from cfgx.translator.reading import Reading

__all__ = [
    "CfgxError",
    "Check",
    "Checkpoint",
    "CheckpointConversion",
    "Codemod",
    "Comparison",
    "Conversion",
    "Explanation",
    "Finding",
    "MemoryReport",
    "Plan",
    "Reading",
    "Rescaling",
    "Verification",
    "check",
    "codemod",
    "convert",
    "convert_checkpoint",
    "diff",
    "estimate_memory",
    "explain",
    "rescale",
    "show",
    "show_checkpoint",
    "verify",
]

_HOMES = {
    "cfgx.api.checking": ("Check", "check"),
    "cfgx.api.checkpoint_converting": ("CheckpointConversion", "convert_checkpoint"),
    "cfgx.api.checkpoint_showing": ("Checkpoint", "show_checkpoint"),
    "cfgx.api.codemodding": ("Codemod", "codemod"),
    "cfgx.api.comparing": ("Comparison", "diff"),
    "cfgx.api.converting": ("Conversion", "convert"),
    "cfgx.api.estimating": ("MemoryReport", "estimate_memory"),
    "cfgx.api.explaining": ("Explanation", "explain"),
    "cfgx.api.reading": ("show",),
    "cfgx.api.rescaling": ("Rescaling", "rescale"),
    "cfgx.api.verifying": ("verify",),
    "cfgx.base.findings": ("CfgxError", "Finding"),
    "cfgx.schemas.plan": ("Plan",),
    "cfgx.smoke.results": ("Verification",),
    "cfgx.translator.reading": ("Reading",),
}


def __getattr__(name: str) -> Any:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(module), name)
    raise AttributeError(f"module 'cfgx' has no attribute {name!r}")
