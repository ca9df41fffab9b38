"""The layout that fits the small model."""

from __future__ import annotations

from .. import trainee
from ..protocol import Miniature


def chunks_that_fit(chunks: int, mini: Miniature) -> int:
    """How many model chunks a stage of the small model can have."""
    fits = mini.pipeline > 1 and mini.accumulation % mini.pipeline == 0
    return max(1, min(chunks, trainee.current().layers // mini.pipeline)) if fits else 1
