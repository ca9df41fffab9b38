"""The language model of Gemma 3: a Gemma 2 with a norm on each head's query and key."""

from ..family import Family
from . import gemma2

# Its published configs leave out what is the default.
_DEFAULTS = {"heads": 8, "kv_heads": 4, "vocab": 262_208}

FAMILY = Family(
    "gemma3_text",
    "Gemma3ForCausalLM",
    {**gemma2.FAMILY.fixed, "qk_norm": "each head"},
    keys=tuple(key._replace(default=_DEFAULTS.get(key.field, key.default)) for key in gemma2.FAMILY.keys),
    names=gemma2.FAMILY.names,
    small=gemma2.FAMILY.small,
)
