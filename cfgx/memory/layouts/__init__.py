"""How each engine lays out weights, gradients and optimizer state.

A dialect's file here, named as its translator folder, defines `choose(facts)`, which gives its StateLayout.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layouts.layout import StateLayout
from cfgx.translator.dialects import DIALECTS


def layout_of(facts: MemoryFacts) -> StateLayout:
    module = f"{__package__}.{DIALECTS[facts.reading.dialect].folder}"
    found: StateLayout = import_module(module).choose(facts) if find_spec(module) else StateLayout(facts)
    return found
