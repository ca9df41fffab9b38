"""`AMP_TYPE.TORCH` is used on torch 2.

The legacy engine has its own copy of torch's gradient scaler, which asserts that torch is 1.x. This is an
error if the requirements pin torch 2, and a warning on releases of ColossalAI that require torch 2.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai, torch
from cfgx.job.pins import find_pin

_EXAMPLE = config_example("fp16 = dict(mode=AMP_TYPE.NAIVE)\n", "NAIVE", "TORCH")


@job_rule(
    "error",
    _EXAMPLE._replace(beside={"requirements.txt": "torch==2.13.0\n"}),
    settings=("fp16.mode",),
    when=colossalai.ENGINE_TORCH_AMP_NEEDS_TORCH_1,
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.amp != "TORCH":
        return
    pin = find_pin(subject.job.files, subject.job.folder, torch.NAME)
    if pin is not None:
        on_torch_2 = torch.MAJOR_VERSION_2.holds_in(pin.release)
    else:
        on_torch_2 = subject.release is not None and config.has(colossalai.ASSUMED_ON_TORCH_2)
    if on_torch_2:
        message = "the loss scaler of this mode does not support torch 2"
        hint = "Use AMP_TYPE.NAIVE, or a Booster with mixed_precision='fp16'."
        yield Problem(message, config.where("fp16.mode"), hint, severity="error" if pin else "warning")
