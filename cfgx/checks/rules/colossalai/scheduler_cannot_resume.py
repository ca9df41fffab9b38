"""The pinned ColossalAI cannot save its warm-up scheduler, or resumes it at the wrong rate.

Up to 0.3.3, `state_dict()` of the warm-up and flat schedulers raises NotImplementedError on torch 2. Up to
0.3.4, loading leaves the scheduler that follows the warm-up at its start. 0.3.5 mends both. On 0.3.3 and
0.3.4 the fix keeps the pin, and swaps in a torch scheduler with the same curve. These releases are judged by
their source.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.editing.changes import Migrate
from cfgx.job.pins import find_pin
from cfgx.schemas.releases import at_least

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
    since="0.1.8",
    until="0.3.4",
    fixable=True,
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    torch = find_pin(subject.job.files, subject.job.folder, "torch")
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
        fix = (Migrate("colossalai"),) if subject.pinned and script.since("0.3.3") else ()
        hint = "Use a torch scheduler with the same curve, or colossalai 0.3.5 or later."
        what = f"colossalai {subject.release} "
        if not script.since("0.3.4") and (torch is None or at_least("torch", torch.release, "2.0")):
            what += f"on torch {torch.release if torch else 2} raises NotImplementedError in state_dict() of "
            sure = torch and subject.pinned and any("load" not in call.method for call in saves)
        else:
            what, sure = f"{what}resumes at the wrong learning rate with ", False
        yield Problem(what + scheduler.name, scheduler.where(), hint, fix, "error" if sure else "warning")
