"""A pipeline has no micro-batches, or too few for its stages.

With `pp_size` above 1 the plugin needs `num_microbatches` or `microbatch_size`. Since 0.3.5, training also
needs at least one micro-batch for each stage, and the interleaved schedule needs a multiple of the number of
stages.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import PIPELINED, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.translator.colossalai.layout import HYBRID, MOE


@job_rule(
    "error",
    example(booster("HybridParallelPlugin(1, pp_size=4, num_microbatches=4)", PIPELINED), "ches=4", "ches=2"),
    settings=(f"{HYBRID}.pp_size", f"{HYBRID}.num_microbatches", f"{HYBRID}.microbatch_size"),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.plugins(HYBRID, MOE):
        stages, rows = plugin.count("pp_size"), plugin.count("microbatch_size")
        if stages < 2:
            continue
        if plugin["num_microbatches"] is None and plugin["microbatch_size"] is None:
            message = f"{plugin.said('pp_size')} needs num_microbatches or microbatch_size"
            yield script.refusal(message, plugin.where("pp_size"), "Pass one of them to the plugin.")
        count, batch = plugin.count("num_microbatches"), script.loader_batch
        origin = plugin.said("num_microbatches")
        if plugin["num_microbatches"] is None and rows and batch is not None and batch % rows == 0:
            count = batch // rows
            origin = f"batch_size {batch} / {plugin.said('microbatch_size')} = {count} micro-batches"
        style = plugin["pp_style"] if "pp_style" in plugin.stated or plugin.is_open else "1f1b"
        short = (style == "interleaved" and count % stages) or (style == "1f1b" and 0 < count < stages)
        if short and script.trains and script.has(colossalai.PIPELINE_CHECKS_MICRO_BATCH_COUNT):
            relation = (
                "is fewer than" if count < stages else "is not, as interleaving requires, a multiple of"
            )
            below = count // stages * stages
            hint = f"Use {f'{below} or ' if below else ''}{below + stages} micro-batches."
            position = plugin.where("num_microbatches", "microbatch_size")
            message = f"{origin} {relation} the number of stages, {plugin.said('pp_size')}"
            yield script.refusal(message, position, hint, about=plugin.settings("num_microbatches"))
