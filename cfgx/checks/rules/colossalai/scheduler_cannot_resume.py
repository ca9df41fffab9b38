"""The pinned ColossalAI cannot save its warm-up scheduler, or resumes it at the wrong learning rate.

Up to 0.3.3, `state_dict()` of the warm-up and flat schedulers raises NotImplementedError on torch 2. Up to
0.3.4, loading leaves the scheduler that follows the warm-up at its start. 0.3.5 fixes both. On 0.3.3 and
0.3.4 `--fix` keeps the pinned release, and switches to a torch scheduler with the same schedule. This is
based on the source code of these releases.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Migrate
from cfgx.frameworks import colossalai, torch
from cfgx.job.pins import find_pin

_AFFECTED = (
    "CosineAnnealingWarmupLR", "FlatAnnealingLR", "FlatAnnealingWarmupLR", "PolynomialWarmupLR",
    "MultiStepWarmupLR",
)  # fmt: skip
_GOOD = booster(
    "TorchDDPPlugin()",
    'booster.save_lr_scheduler(scheduler, "scheduler.pt")\n',
    "scheduler = lr_scheduler.LinearWarmupLR(optimizer, total_steps=100, warmup_steps=10)\n",
).replace("torch()", "torch(config={})")


@job_rule(
    "error",
    Example(
        "train.py",
        _GOOD.replace("LinearWarmupLR", "CosineAnnealingWarmupLR"),
        _GOOD,
        world_size=1,
        beside={"requirements.txt": "colossalai==0.3.3\ntorch==2.0.1\n"},
    ),
    settings=_AFFECTED,
    when=colossalai.SCHEDULERS_CANNOT_RESUME,
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    pin = find_pin(subject.job.files, subject.job.folder, torch.NAME)
    torch_release = pin.release if pin else None
    for scheduler in script.library(*_AFFECTED):
        site = script.site._replace(scheduler=scheduler.call)
        saves = [
            call
            for call in script.calls
            if (
                call.method in ("save_lr_scheduler", "load_lr_scheduler")
                and site.is_scheduler(call.argument(0, "lr_scheduler"))
            )
            or (call.method in ("state_dict", "load_state_dict") and site.is_scheduler(call.owner))
        ]
        if not saves and not script.mentions("save_lr_scheduler"):
            continue
        fix = (Migrate("colossalai"),) if subject.pinned and script.has(colossalai.LEGACY_PACKAGE) else ()
        fixed_in = colossalai.SCHEDULERS_RESUME.since
        hint = f"Use a torch scheduler with the same schedule, or colossalai {fixed_in} or later."
        what = f"colossalai {subject.release} "
        if not script.has(colossalai.SCHEDULERS_SAVE_ON_TORCH_2) and torch.SCHEDULER_BASE_IS_PUBLIC.holds_in(
            torch_release
        ):
            what += f"on torch {torch_release or 2} raises NotImplementedError in state_dict() of "
            sure = pin and subject.pinned and any("load" not in call.method for call in saves)
        else:
            what, sure = f"{what}resumes at the wrong learning rate with ", False
        yield Problem(what + scheduler.name, scheduler.where(), hint, fix, "error" if sure else "warning")
