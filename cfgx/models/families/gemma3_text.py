"""The language model of Gemma 3: a Gemma 2 with a norm on each head's query and key."""

from ..config_keys import with_defaults
from ..family import Family
from . import gemma2

# Its published configs leave out what is the default.
_DEFAULTS = {"heads": 8, "kv_heads": 4, "vocab": 262_208}

FAMILY = Family(
    "gemma3_text",
    "Gemma3ForCausalLM",
    {**gemma2.FAMILY.fixed, "qk_norm": "each head"},
    keys=with_defaults(gemma2.FAMILY.keys, **_DEFAULTS),
    names=gemma2.FAMILY.names,
    small=gemma2.FAMILY.small,
)
