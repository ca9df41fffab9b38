"""The text of Megatron's `--pipeline-model-parallel-layout`."""

from __future__ import annotations

from cfgx.base.patterns import lazy_pattern

_GROUP = lazy_pattern(r"\(([^()]*)\)\*(\d{1,3})(?!\d)")
_LETTER = lazy_pattern(r"([Etm|L])\*(\d{1,3})(?!\d)")
_PLAIN = lazy_pattern(r"[Etm|L]+")
_MAX_LENGTH = 1000


def expanded(layout: object) -> str | None:
    """With each repeat written out: a letter for each part, and `|` between chunks. None if unreadable."""
    if not isinstance(layout, str):
        return None
    text = layout.replace(",", "")
    for pattern in (_GROUP, _LETTER):
        if len(text) > _MAX_LENGTH:
            return None
        text = pattern.sub(lambda match: match[1] * int(match[2]), text)
    return text if _PLAIN.fullmatch(text) else None
