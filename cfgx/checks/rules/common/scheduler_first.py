"""The loop steps the scheduler before the optimizer.

The first value of the schedule is skipped, and every update uses the learning rate of the next update. Swap
the two calls.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_SCRIPT = """\
import colossalai
import torch
from colossalai.booster import Booster
from colossalai.booster.plugin import TorchDDPPlugin

colossalai.launch_from_torch()
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, T_max=1000)
booster = Booster(plugin=TorchDDPPlugin())
model, optimizer, _, _, scheduler = booster.boost(model, optimizer, lr_scheduler=scheduler)
for batch in loader:
    booster.backward(model(batch), optimizer)
    {}.step()
    {}.step()
    optimizer.zero_grad()
"""
EXAMPLE = Example(
    "train.py", _SCRIPT.format("scheduler", "optimizer"), _SCRIPT.format("optimizer", "scheduler")
)


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("scheduler-first")
