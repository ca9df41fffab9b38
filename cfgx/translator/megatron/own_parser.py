"""A program that only borrows the names of Megatron's flags does not have Megatron's defaults."""

from __future__ import annotations

import re
from collections.abc import Sequence

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.translator.draft import Draft
from cfgx.translator.megatron.flags import MegatronFlag

_FEWEST_FLAGS = 3


def own_parser(source: Source | None, flags: Sequence[MegatronFlag]) -> Unknown | None:
    """Why Megatron's defaults do not hold, if the script declares most of the flags to its own parser."""
    if source is None or "ArgumentParser(" not in source.text:
        return None
    if re.search(r"(?m)^[^#\n]*\bimport\b.*megatron|^\s*from \S*(?:megatron|arguments)\b", source.text):
        return None
    declared = sum(bool(re.search(rf"[\"']{re.escape(flag.spelling)}[\"']", source.text)) for flag in flags)
    if declared < max(_FEWEST_FLAGS, len(flags) / 2):
        return None
    reason = f"{source.path} has an argument parser of its own, so Megatron's default does not apply"
    return Unknown(reason, Position(source.path))


def forget_defaults(draft: Draft, unknown: Unknown) -> None:
    """A kind of parallelism that the job does not name is still taken to be off."""
    for key, origin in list(draft.origins.items()):
        setting = draft.settings.get(origin.setting or "")
        is_default = origin.kind == "default" or (origin.kind == "derived" and setting and not setting.stated)
        if is_default and not key.startswith("parallel."):
            draft.put(key, unknown)
