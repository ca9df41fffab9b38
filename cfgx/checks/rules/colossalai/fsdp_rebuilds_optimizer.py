"""`TorchFSDPPlugin` builds the optimizer again from its defaults.

Parameter groups are lost in the process, together with their own learning rates and weight decay. Since torch
2.8, the defaults of `AdamW` contain a key that its constructor does not take, so `boost` raises a TypeError.
Use `GeminiPlugin` or `LowLevelZeroPlugin` instead.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import torch
from cfgx.job.pins import find_pin
from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.layout import FSDP, GEMINI, LOW_LEVEL

_GROUPS = '[{"params": [model.weight]}, {"params": [model.bias], "lr": 0.1}]'


@job_rule("warning", example(booster("TorchFSDPPlugin()"), "model.parameters()", _GROUPS), settings=(FSDP,))
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    optimizer = script.site.optimizer
    if not script.chosen(FSDP) or not isinstance(optimizer, Call):
        return
    groups = optimizer.argument(0, "params")
    if isinstance(groups, list | tuple) and len(groups) > 1 and all(isinstance(x, dict) for x in groups):
        message = f"{FSDP} drops the optimizer's {len(groups)} parameter groups"
        yield Problem(message, optimizer.position, f"Use {GEMINI} or {LOW_LEVEL}, which keep them.")
    pin = find_pin(subject.job.files, subject.job.folder, torch.NAME)
    if (
        optimizer.name == "torch.optim.AdamW"
        and pin
        and torch.ADAMW_DEFAULTS_HOLD_EXTRA_KEY.holds_in(pin.release)
    ):
        message = f"{FSDP} cannot rebuild AdamW on torch {pin.release}"
        yield script.refusal(message, optimizer.position, "Use Adam(decoupled_weight_decay=True).")
