"""A script that starts DeepSpeed's engine itself. Its config holds the layout."""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing.editor import Editor
from cfgx.editing.stated import LOADER
from cfgx.rescaling.dialects.ds_config import resuming, spell

__all__ = ["caveats", "resuming", "spell"]


def caveats(original: Editor, edited: Editor) -> Iterator[Finding]:
    """DeepSpeed takes its config's word for the size of the batches that a script feeds it."""
    old, new = (side.reading.plan.batch.micro for side in (original, edited))
    loader = edited.stated.get(LOADER)
    if old not in (None, new) and not (loader and loader.value == new):
        message = f"the micro batch goes from {old} to {new}, and the loader's size could not be read"
        hint = f"If the script builds its own loader, check that it gives batches of {new}."
        at = loader.position if loader else Position(original.reading.path)
        yield Finding("loader-unseen", "warning" if loader else "info", message, at, hint)
