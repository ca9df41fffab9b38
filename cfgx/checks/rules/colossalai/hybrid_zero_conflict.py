"""A hybrid plugin's ZeRO stage conflicts with its pipeline, its precision or its expert parallelism.

Pipeline parallelism allows at most stage 1. ZeRO needs fp16 or bf16, and before 0.3.5 it needs more than one
data-parallel rank. Without ZeRO or a pipeline, `MoeHybridParallelPlugin` falls back to DDP, which cannot
reduce the gradients of experts that are split across ranks.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.translator.colossalai.layout import HYBRID, MOE


@job_rule(
    "error",
    example(booster("HybridParallelPlugin(1, 2, zero_stage=1, microbatch_size=1)"), "stage=1", "stage=2"),
    settings=(f"{HYBRID}.zero_stage", f"{HYBRID}.pp_size", f"{HYBRID}.precision"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins(HYBRID, MOE):
        said, position = f"{plugin.name} rejects {plugin.said('zero_stage')}", plugin.where("zero_stage")
        if plugin.stage == 2 and plugin.count("pp_size") > 1:
            yield script.refusal(f"{said} with {plugin.said('pp_size')}", position, "Use zero_stage=1.")
        if plugin.stage in (1, 2) and script.trains:
            if plugin["precision"] == "fp32":
                yield script.refusal(
                    f"{said} with precision='fp32'", position, "Use fp16 or bf16, or turn ZeRO off."
                )
            if subject.plan.parallel.data == 1 and not script.has(colossalai.HYBRID_ZERO_RUNS_ON_ONE_REPLICA):
                message = f"{said} where tp_size and pp_size leave one data-parallel rank"
                yield script.refusal(message, position, "Use zero_stage=0.", always=False)
        split = plugin.count("ep_size") > 1 and plugin["pp_size"] == 1
        if plugin.stage == 0 and split and script.has(colossalai.MOE_FALLS_BACK_ON_DDP):
            message = f"{said} with {plugin.said('ep_size')} and no pipeline"
            yield script.refusal(message, position, "Use zero_stage=1.", always=False)
