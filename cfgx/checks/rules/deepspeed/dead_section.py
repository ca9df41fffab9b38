"""The script passes its own optimizer or scheduler, so the config's section is never used.

Editing the section changes nothing. Up to 0.14.4 the opposite was true for the scheduler: DeepSpeed used the
section and ignored the script's scheduler. Keep only one of the two.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.deepspeed._config import CLIENT_ARGUMENTS, DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, scripts
from cfgx.frameworks.deepspeed import CLIENT_SCHEDULER_WINS

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript

_OWN = "optimizer = torch.optim.AdamW(model.parameters(), lr=0.001)\n" + START.replace(
    "config=", "optimizer=optimizer, config="
)


@job_rule("warning", scripts(ADAMW, _OWN, START), settings=("optimizer", "scheduler"))
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    from cfgx.syntax.python.values import Call, Function, alternatives

    for name, argument in CLIENT_ARGUMENTS.items():
        options = alternatives(view.client(name))
        if f"{name}.type" not in view.entries or not all(isinstance(o, Call | Function) for o in options):
            continue
        if view.built(name) is not None:
            message = (
                f"{view.name} builds the config's scheduler section, and ignores the script's {argument}"
            )
            hint = f"Remove the section, or upgrade to {CLIENT_SCHEDULER_WINS.since}."
            yield Problem(message, script.position, hint, about=(name, argument))
            continue
        message = f"the {name} section is not used, because the script passes its own {argument}"
        if any(entry.is_auto for entry in view.under(f"{name}.params").values()):
            message += ', and nothing fills in its "auto"'
        yield Problem(
            message,
            view.where(name),
            f"Remove the section, or stop passing {argument}.",
            about=(name, argument),
        )
