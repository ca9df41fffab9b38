"""A plugin is built before ColossalAI is launched.

Every plugin asks torch for the process group when it is built, and the launch call creates that group. Call
the launch function first.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai

_LAUNCH, _PLUGIN = "colossalai.launch_from_torch()\n", "plugin = TorchDDPPlugin()\n"


@job_rule("error", example(booster("TorchDDPPlugin()"), _LAUNCH + _PLUGIN, _PLUGIN + _LAUNCH))
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen():
        for launch in script.library(*colossalai.LAUNCHERS)[:1]:
            first, second = plugin.call, launch.call
            in_order = (
                first.position.path == second.position.path and first.position.line < second.position.line
            )
            later = in_order and script.calls.index(first) < script.calls.index(second)
            if later and not second.guards and not script.mentions("init_process_group"):
                message = f"{plugin.name} is built before {launch.name}, so there is no process group yet"
                yield script.refusal(
                    message, first.position, "Call the launch function before you build the plugin."
                )
