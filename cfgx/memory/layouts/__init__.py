"""How each engine lays out weights, gradients and optimizer state.

A dialect's file here, named as its translator folder, defines `choose(facts)`, which gives its Layout.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec

from cfgx.memory.facts import Facts
from cfgx.memory.layouts.layout import Layout
from cfgx.translator.dialects import DIALECTS


def layout_of(facts: Facts) -> Layout:
    module = f"{__package__}.{DIALECTS[facts.reading.dialect].folder}"
    found: Layout = import_module(module).choose(facts) if find_spec(module) else Layout(facts)
    return found
