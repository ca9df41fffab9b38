"""A log that leaves arguments out settles only the values that it shows."""

from __future__ import annotations

from cfgx.job.forms import Form
from cfgx.schemas.plan import KEYS
from cfgx.translator.draft import Draft

_OF_TRAINING = ("batch.", "parallel.", "precision.", "sharding.", "offload.", "recompute.", "schedule.")


def forget_what_is_not_shown(draft: Draft, form: Form) -> None:
    """The readers take a feature to be off where they find no argument for it, and derive from that."""
    for key in KEYS:
        origin = draft.origins.get(key)
        if origin is None or key == "schedule.warmup":  # Any of several arguments may ask for a warm-up.
            is_kept = not key.startswith(_OF_TRAINING)
        elif origin.kind == "default":  # Of Megatron's log, only what differs from a default becomes a flag.
            is_kept = (origin.setting or "").lstrip("-").replace("-", "_") in (form.logged or ())
        else:
            is_kept = origin.kind != "derived"
        if not is_kept:
            draft.put(key, form.unseen)
