"""What is wrong with a keyword that a callable of ColossalAI does not take."""

from typing import NamedTuple

from cfgx.checks.rules.colossalai._releases import span
from cfgx.frameworks.colossalai import GEMINI_RENAMED_ARGUMENTS, NAME
from cfgx.schemas.keys import schema

_RENAMED = {**GEMINI_RENAMED_ARGUMENTS, "adam_w_mode": "adamw_mode"}
_OTHER_WORDS = {
    "zero_stage": "stage", "stage": "zero_stage", "mixed_precision": "precision", "dtype": "precision",
    "clip_grad_norm": "max_norm", "clipping_norm": "max_norm", "max_grad_norm": "max_norm",
    "cpu_offload": "offload_optim_frac", "micro_batch_size": "microbatch_size",
}  # fmt: skip


class Stray(NamedTuple):
    """What to say of a keyword that the callable does not take."""

    message: str
    hint: str
    ever: bool
    """Whether some release takes it."""
    renamed: str | None


def stray(owner: str, name: str, release: str) -> Stray | None:
    table = schema(NAME)
    key = table.get(f"{owner}.{name}")
    if (key and key.exists_in(release)) or "free-form" in table[owner].at(release).marks:
        return None
    if name == "config" and owner.startswith("launch"):
        return None  # launch-config speaks of it
    from difflib import get_close_matches

    taken = [each.dest for each in table.arguments(owner, release)]
    others = (_RENAMED.get(name), *(old for old, new in _RENAMED.items() if new == name))
    renamed = next((other for other in others if other in taken and key), None)
    guesses = (renamed, _OTHER_WORDS.get(name), *get_close_matches(name, taken, 1, 0.75))
    meant = next((guess for guess in guesses if guess in taken), None)
    message = f"{owner} has no argument {name}" + (f" in colossalai {release}" if key else "")
    hint = f"Write {meant}" if meant else "Remove it"
    hint += f", or pin a release that has it ({span(key.releases)})." if key else "."
    return Stray(message + (f", but it has {meant}" if meant else ""), hint, key is not None, renamed)
