"""Recompute, which a script turns on by a call to its model."""

from __future__ import annotations

from cfgx.base.values import Unknown
from cfgx.syntax.python.values import Call, render
from cfgx.translator.draft import Draft


def put_recompute(draft: Draft, call: Call, engine: Call | None) -> None:
    """A test that the engine's own construction lies under too does not make the call uncertain."""
    guards = [guard for guard in call.guards if engine is None or guard not in engine.guards]
    mode = Unknown(f"it depends on whether `{render(guards[0].test)}`", call.position) if guards else "full"
    draft.put("recompute.mode", mode, draft.state(f"{call.method}()", True, call.position))
