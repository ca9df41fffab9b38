"""`gradient_accumulation` does not work with the way that the script uses its data loader or scheduler.

`initialize` needs the training data loader for gradient accumulation, even for a count of 1. The scheduler
that it returns advances only once per accumulation cycle. If a hook steps that scheduler once per epoch, the
learning rate changes only once every `gradient_accumulation` epochs.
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
            message,
            script.call.position,
            "Pass it, and loop over the data loader that initialize returns.",
            (),
            severity,
        )
    for hook in script.run.find("LRSchedulerHook") if count > 1 else ():
        if hook.argument(1, "by_epoch") is True and same(
            hook.argument(0, "lr_scheduler"), Item(script.call, 3)
        ):
            message = (
                f"with by_epoch=True and gradient_accumulation {count}, the learning rate changes only once "
                f"every {count} epochs"
            )
            yield Problem(message, hook.position, "Do not pass this scheduler to initialize.", (), "warning")
