"""What each library's scheduler class computes, in the terms of the Plan's schedule. One file a library."""

from __future__ import annotations

from cfgx.translator.pytorch.curves import colossalai, deepspeed, torch, transformers
from cfgx.translator.pytorch.curves.curve import Curve

__all__ = ["CURVES", "Curve"]

_LIBRARIES = {
    "colossalai": colossalai.READERS,
    "deepspeed": deepspeed.READERS,
    "torch": torch.READERS,
    "transformers": transformers.READERS,
}
CURVES = {(library, name): read for library, readers in _LIBRARIES.items() for name, read in readers.items()}
"""By library and class, the function that puts its schedule."""
