"""`gradient_accumulation` does not reach the loader or the scheduler as the script uses them.

`initialize` needs the training loader to accumulate, even for a count of 1. It slows only the scheduler that
it returns, to one move in each accumulation; a hook that steps that scheduler once an epoch then moves it
once in that many epochs.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.base.findings import Severity
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.gpc._config import view_of
from cfgx.checks.subjects import Subject
from cfgx.syntax.python.values import Item, same

_SCRIPT = """\
import torch
from colossalai import legacy

legacy.launch_from_torch(config=dict(gradient_accumulation=4, clip_grad_norm=1.0))
model = torch.nn.Linear(8, 8)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
loader = torch.utils.data.DataLoader(torch.zeros(64, 8), batch_size=4)
engine, loader, *_ = legacy.initialize(model, optimizer, train_dataloader=loader)
"""


@job_rule(
    "error",
    Example("train.py", _SCRIPT.replace(", train_dataloader=loader", ""), _SCRIPT, "colossalai-gpc@0.5.0", 1),
    settings=("gradient_accumulation",),
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    script, count = config.script, config.count("gradient_accumulation")
    if script is None or script.call is None or not count:
        return
    if script.argument("train_dataloader") is None:
        message = "gradient_accumulation needs the train_dataloader to be passed to initialize"
        severity: Severity = "warning" if script.call.guards else "error"
        yield Problem(
            message, script.call.position, "Pass it, and loop over the loader that is returned.", (), severity
        )
    for hook in script.run.find("LRSchedulerHook") if count > 1 else ():
        if hook.argument(1, "by_epoch") is True and same(
            hook.argument(0, "lr_scheduler"), Item(script.call, 3)
        ):
            message = (
                f"with by_epoch=True and gradient_accumulation {count}, the rate moves once in {count} epochs"
            )
            yield Problem(message, hook.position, "Do not pass this scheduler to initialize.", (), "warning")
