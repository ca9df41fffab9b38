"""The `fp16` section has no valid mode, or a key or value that its mode rejects.

`mode` must be a member of `AMP_TYPE`, not a string. The other keys are passed to the loss scaler of that
mode: `NAIVE` takes `initial_scale`, and `TORCH` takes `init_scale`. `NAIVE` with `dynamic_grad_scale=False`
needs both `initial_scale` and `verbose`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.scaler import SCALER, scaler_faults
from cfgx.checks.rules.gpc._config import GpcView, config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Rename
from cfgx.frameworks import colossalai
from cfgx.schemas.keys import schema
from cfgx.syntax.python.values import Symbol

_ALWAYS = (
    "mode",
    "dynamic_grad_scale",
    "initial_scale",
    "verbose",
    "clip_grad_norm",
    "dp_process_group",
    "mp_process_group",
)
_TORCH = ("mode", "init_scale", "growth_factor", "backoff_factor", "growth_interval", "enabled")
_OTHER_MODES = {"init_scale": "initial_scale", "initial_scale": "init_scale"}


@job_rule(
    "error",
    config_example("fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=1024)\n", "initial_", "init_"),
    settings=("fp16", "fp16.mode", "fp16.initial_scale", "fp16.init_scale", "fp16.dynamic_grad_scale"),
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.lacks("fp16.mode"):
        hint = "Add mode=AMP_TYPE.NAIVE, or remove the section."
        yield Problem("fp16 has no mode", config.where("fp16"), hint, severity=config.if_initialized)
    mode = config.raw.get("fp16.mode")
    misspelt = isinstance(mode, Symbol) and re.search(r"AMP_TYPE\.\w+$", mode.name) and not config.amp
    if misspelt or config.is_not("fp16.mode", type(None)):
        shown = ".".join(mode.name.split(".")[-2:]) if isinstance(mode, Symbol) else repr(mode)
        message = f"fp16.mode cannot be {shown:.40}"
        hint = "Use AMP_TYPE.NAIVE, AMP_TYPE.TORCH or AMP_TYPE.APEX. There is no bf16 mode."
        yield Problem(message, config.where("fp16.mode"), hint, severity=config.if_initialized)
    if config.amp in ("NAIVE", "TORCH") and config.has(colossalai.ENGINE_HAS_SCALER_PER_MODE):
        yield from _check_keys(config)


def _check_keys(config: GpcView) -> Iterator[Problem]:
    naive, fixed = config.amp == "NAIVE", config["fp16.dynamic_grad_scale"] is False
    scaler = f"AMP_TYPE.{config.amp}"
    taken: tuple[str, ...]
    if not naive:
        taken = _TORCH
    elif fixed:
        taken = _ALWAYS
        scaler += " with dynamic_grad_scale=False"
    else:
        taken = (*_ALWAYS, *SCALER, "growth_interval")
    for key in config.keys("fp16"):
        if key not in taken:
            path, meant = f"fp16.{key}", _OTHER_MODES.get(key)
            fix = (Rename(path, f"fp16.{meant}"),) if meant and f"fp16.{meant}" not in config else ()
            known = schema("colossalai-gpc").get(path)
            severity = config.subject.error_if_pinned if known and known.until else config.if_initialized
            hint = f"Write {meant}." if meant else "Remove it."
            yield Problem(
                f"{scaler} does not accept {path}", config.where(path), hint, fix, severity, (path,)
            )
    if naive and fixed:
        if wanted := [key for key in ("initial_scale", "verbose") if config.lacks(f"fp16.{key}")]:
            message = f"{scaler} needs {' and '.join(wanted)}"
            yield Problem(
                message, config.where("fp16"), "Add it to fp16.", (), config.subject.error_if_pinned
            )
    elif naive and config.has(colossalai.ENGINE_SCALER_CHECKS_RANGES):
        values = {key: config[f"fp16.{key}"] for key in SCALER}
        values |= {"initial_scale": 2**16} if config.lacks("fp16.initial_scale") else {}
        for names, message, hint in scaler_faults(values):
            paths = tuple(f"fp16.{name}" for name in names)
            severity = config.subject.error_if_pinned
            yield Problem(f"fp16: {message}", config.where(*paths), hint, (), severity, paths)
