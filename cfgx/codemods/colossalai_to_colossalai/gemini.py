"""Gemini's arguments before 0.3.2, as today's."""

from __future__ import annotations

import ast
from pathlib import Path

from cfgx.codegen.literals import literal
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.nodes import arguments, constant, last_name
from cfgx.frameworks.colossalai import GEMINI_RENAMED_ARGUMENTS, GEMINI_SCALE_STARTS_HIGH

PLUGINS = Path(__file__).parent / "templates" / "plugins.py"
OFFLOADED = {"cpu": 1.0, "cuda": 0.0}
POLICY = "placement_policy"
_ORDER = ("device", POLICY)


def is_current(call: ast.Call) -> bool:
    """Whether the call is already spelt for 0.3.2 or later."""
    given = arguments(call)
    spread = [k.value for k in call.keywords if k.arg is None and isinstance(k.value, ast.Call)]
    return (
        constant(given.get(POLICY)) == "static"
        or any(name.endswith("_frac") or name == "chunk_init_device" for name in given)
        or any(last_name(each.func).startswith("gemini_options") for each in spread)
    )


def gemini_arguments(change: CodeChange, call: ast.Call, skip: int = 0) -> list[str]:
    """The code of the call's arguments after the first `skip`, with the old default placement written out."""
    if len(call.args) > skip + len(_ORDER) or any(isinstance(each, ast.Starred) for each in call.args):
        message = "Gemini's parameters have changed their order"
        change.block(call, "gemini-arguments", message, "Pass them by keyword, and run again.")
    given = arguments(call, ("module", *_ORDER) if skip else _ORDER)
    given.pop("module", None)
    spreads = [f"**{code(each.value)}" for each in call.keywords if each.arg is None]
    policy = given.pop(POLICY, None)
    stated = [f"{GEMINI_RENAMED_ARGUMENTS.get(name, name)}={code(value)}" for name, value in given.items()]
    value = "cpu" if policy is None else constant(policy)
    if value == "const":
        message = 'the placement "const" is gone'
        change.block(call, "gemini-arguments", message, 'Choose "cpu", "cuda" or "auto", and run again.')
    if spreads or not isinstance(value, str):
        inner = [f"{POLICY}={code(policy)}"] if policy else []
        return [*stated, f"**{change.helper(call, PLUGINS, 'gemini_options')}({', '.join(inner + spreads)})"]
    if value not in OFFLOADED:
        return [*stated, f"{POLICY}={literal(value, as_given=True)}"]
    shares = (f"offload_{part}_frac={OFFLOADED[value]}" for part in ("optim", "param"))
    return [*stated, f'{POLICY}="static"', *shares]


def upgrade_plugin(change: CodeChange, call: ast.Call, release: str) -> None:
    if is_current(call):
        return
    given = arguments(call)
    keeps_high_scale = GEMINI_SCALE_STARTS_HIGH.holds_in(release) and "initial_scale" not in given
    if (
        constant(given.get(POLICY)) == "auto"
        and not call.args
        and not set(given) & set(GEMINI_RENAMED_ARGUMENTS)
    ):
        if keeps_high_scale:
            change.edit_call(call, put={"initial_scale": "2**32"})
        return
    new = gemini_arguments(change, call)
    if keeps_high_scale:
        new.insert(0, "initial_scale=2**32")
    change.replace(call, f"{code(call.func)}({', '.join(new)})")
