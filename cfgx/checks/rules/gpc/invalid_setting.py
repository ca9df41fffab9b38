"""A key of the config has a form that the legacy engine rejects.

`parallel.tensor` must be a dict with a `size`, and its `mode` must be one of "1d", "2d", "2.5d", "3d",
"sequence" or None. Only "2.5d" takes a further key, `depth`. `parallel.pipeline` is a whole number or a dict
with a `size`. `zero` and `fp16` must be dicts: to turn them off, leave them out.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from cfgx.base.values import Unknown
from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules._colossalai.values import is_number, listed
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject

_MODES = (None, "1d", "2d", "2.5d", "3d", "sequence")
_NONE = type(None)
_FORMS: dict[str, tuple[Any, str]] = {
    "parallel.tensor": (dict, 'a dict, as in tensor=dict(size=2, mode="1d")'),
    "parallel.pipeline": (int | dict, "a whole number"),
    "parallel.pipeline.size": (int | float, "a whole number"),
    "parallel.tensor.size": (int | float, "a whole number"),
    "parallel": (dict | _NONE | list | tuple | str, "a dict"),
    "zero": (dict, "a dict, or be left out"),
    "fp16": (dict | _NONE, "a dict with a mode, or be left out"),
    "gradient_handler": (list | _NONE, "a list of dicts"),
    "gradient_accumulation": (int | float | _NONE, "a whole number"),
}
_POSITIVE = ("parallel.pipeline", "parallel.pipeline.size", "parallel.tensor.size", "gradient_accumulation")


@job_rule(
    "error",
    config_example('parallel = dict(tensor=dict(size=2, mode="1d"))\n', 'dict(size=2, mode="1d")', "2"),
    settings=(
        "parallel.tensor",
        "parallel.tensor.mode",
        "parallel.pipeline",
        "zero",
        "fp16",
        "gradient_handler",
    ),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    for path, (kinds, form) in _FORMS.items():
        if config.is_not(path, kinds):
            severity = "error" if path.startswith("parallel") else config.if_initialized
            message, hint = f"{path} cannot be {config[path]!r:.40}", f"It must be {form}."
            yield Problem(message, config.where(path), hint, severity=severity, about=(path,))
    for path in _POSITIVE:
        if is_number(config[path]) and config[path] == 0:
            severity = "error" if path.startswith("parallel") else config.if_initialized
            message, hint = f"{path} cannot be 0", "To turn it off, use 1."
            yield Problem(message, config.where(path), hint, severity=severity, about=(path,))
    for section in ("parallel.tensor", "parallel.pipeline"):
        if config.lacks(f"{section}.size"):
            yield Problem(f"{section} has no size", config.where(section), "Add size=N.")
    mode = config["parallel.tensor.mode"]
    if isinstance(mode, Unknown) or mode is None:
        return
    if mode not in _MODES:
        path, hint = "parallel.tensor.mode", f"Use {listed(map(repr, _MODES))}."
        yield Problem(f"there is no {path} {mode!r:.40}", config.where(path), hint, about=(path,))
        return
    for key in config.keys("parallel.tensor"):
        if key not in ("size", "mode") and (key, mode) != ("depth", "2.5d"):
            path, message = (
                f"parallel.tensor.{key}",
                f"parallel.tensor does not accept {key} with mode {mode!r}",
            )
            yield Problem(message, config.where(path), "Remove it.", about=(path,))
