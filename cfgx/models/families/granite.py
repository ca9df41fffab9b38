"""Granite: the parameters of a Llama, with constant factors between them."""

from ..family import Family
from . import llama

FAMILY = Family(
    "granite",
    "GraniteForCausalLM",
    llama.FIXED,
    keys=llama.FAMILY.keys,
    names=llama.NAMES,
    small=llama.GROUPED_SMALL,
)
