"""A plugin's group size does not divide the number of ranks.

`extra_dp_size` must divide the world size. With Gemini, `extra_dp_size` x `tp_size` must divide it. `ep_size`
must divide the data-parallel size, which is what remains after tensor, pipeline and sequence parallelism.
Change the group size, or the number of GPUs.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import divisors, multiples, offer, working
from cfgx.schemas.plan_keys import WORLD_SIZE_INPUT
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL, MOE


@job_rule(
    "error",
    example(booster("GeminiPlugin(extra_dp_size=2)"), "size=2", "size=3"),
    settings=(f"{GEMINI}.extra_dp_size", f"{LOW_LEVEL}.extra_dp_size", f"{MOE}.ep_size"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    world, data = subject.plan.parallel.world, subject.plan.parallel.data
    for plugin in script.chosen(GEMINI, LOW_LEVEL, MOE) if world and data else ():
        assert world and data
        name = "ep_size" if plugin.name == MOE else "extra_dp_size"
        size = plugin.count(name)
        if size and data % size:
            others = [
                plugin.said(each) for each in ("tp_size", "pp_size", "sp_size") if plugin.count(each) > 1
            ]
            beside = f" that world size {world} leaves with {' and '.join(others)}" if others else ""
            message = f"{plugin.said(name)} does not divide the {data} data-parallel ranks{beside}"
            worlds = multiples(world, size * world // data)
            hint = offer(
                (f"{name}={{}}", working(subject, f"{plugin.name}.{name}", size, divisors(data))),
                ("a world size of {}", working(subject, WORLD_SIZE_INPUT, world, worlds)),
            )
            yield script.refusal(message, plugin.where(name), hint)
