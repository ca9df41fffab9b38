"""The script builds a scheduler, does not pass it to the engine, and steps it too often or never.

The engine steps its scheduler once for each optimizer step, and skips it after an overflow. If the script
steps it on every micro-batch, the schedule runs `gradient_accumulation_steps` times too fast. Pass it as
`lr_scheduler`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, is_mentioned, on_script
from cfgx.checks.rules.deepspeed._examples import LOOP, START, UPDATE, scripts
from cfgx.checks.rules.deepspeed._sections import own_schedulers
from cfgx.translator.ds_config.meaning import ACCUMULATION

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_BUILD = "optimizer = torch.optim.AdamW(model.parameters())\n"
_BUILD += "scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 10)\n"
_KEPT = _BUILD + START.replace("config=", "optimizer=optimizer, config=") + LOOP + UPDATE


@job_rule(
    "warning",
    scripts(
        {ACCUMULATION: 2},
        _KEPT + "    scheduler.step()\n",
        _KEPT.replace("config=", "lr_scheduler=scheduler, config="),
    ),
    settings=(ACCUMULATION,),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    from cfgx.syntax.python.tracing import guards_beyond

    steps, count = script.engine_calls("step"), view.subject.plan.batch.accumulation or 1
    if not steps or not steps[0].loops or view.client("scheduler") is not None:
        return
    hint = "Pass it to deepspeed.initialize as lr_scheduler, and do not step it."
    for built in filter(script.is_sure, own_schedulers(script)):
        ticks = [call for call in script.run.find("step") if call.owner is built]
        if count > 1 and any(
            tick.loops == steps[0].loops and not guards_beyond(tick, steps) for tick in ticks
        ):
            message = (
                f"scheduler.step() runs on every micro-batch, which is {count} times per optimizer step "
                f"with {ACCUMULATION}"
            )
            yield Problem(message, ticks[0].position, hint)
        elif not ticks and not is_mentioned(view.subject, "scheduler.step"):
            message = (
                f"{built.method} is neither passed as lr_scheduler nor stepped, so the learning rate never "
                "changes"
            )
            yield Problem(message, built.position, hint)
