"""The script starts the legacy engine after a launch that does not set it up.

Since 0.3.3, only the launch functions of `colossalai.legacy` load the config into `gpc` and build its process
groups. After the top-level launch functions, `initialize` finds no config. Call the launch function of
`colossalai.legacy`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Severity
from cfgx.checks.rule import Example, Problem, file_rule
from cfgx.checks.rules._colossalai.uses import uses_in
from cfgx.checks.subjects import Text
from cfgx.frameworks import colossalai

_GOOD = """\
import colossalai.legacy
import torch

colossalai.legacy.launch_from_torch(config=dict(clip_grad_norm=1.0))
model = torch.nn.Linear(8, 8)
engine, *_ = colossalai.legacy.initialize(model, torch.optim.SGD(model.parameters(), lr=0.1))
"""
_BAD = _GOOD.replace("legacy.launch_from_torch(config=dict(clip_grad_norm=1.0))", "launch_from_torch()")


@file_rule(
    "error",
    Example("train.py", _BAD, _GOOD, "colossalai-gpc@0.5.0", 1),
    syntax="python",
    words=("legacy",),
    when=colossalai.LEGACY_PACKAGE,
)
def check(text: Text) -> Iterator[Problem]:
    if "initialize" not in text.source.text or "launch" not in text.source.text:
        return
    calls = uses_in(text).calls
    launches = [use for use in calls if use.name.rpartition(".")[2] in colossalai.LAUNCHERS]
    engines = [use for use in calls if ".legacy." in use.name and use.name.endswith(".initialize")]
    if not engines or not launches or "load_config" in text.source.text:
        return
    if not any(".legacy." in use.name for use in launches):
        name = launches[0].name
        message = f"{name} does not set up gpc, which colossalai.legacy.initialize needs"
        hint = f"Call colossalai.legacy.{name.rpartition('.')[2]}(config=...)."
        severity: Severity = "warning" if engines[0].conditional or launches[0].conditional else "error"
        yield Problem(message, text.at(launches[0].node.lineno), hint, severity=severity)
