"""The plugin has a pipeline, but the loop calls the model as if it had none.

With `pp_size` above 1 each rank holds one stage, which cannot compute the loss by itself. Use
`booster.execute_pipeline`, which passes the batch from stage to stage and also runs the backward pass.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import PIPELINED, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import HYBRID, MOE

_PLAIN = "booster.backward(model(input_ids=(ids := next(batches)['input_ids']), labels=ids).loss, optimizer)"


@job_rule(
    "error",
    example(
        booster("HybridParallelPlugin(1, pp_size=2, num_microbatches=2)", PIPELINED),
        "booster.execute_pipeline(batches, model, lambda output, batch: output.loss, optimizer)",
        _PLAIN,
    ),
    settings=(f"{HYBRID}.pp_size",),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen(HYBRID, MOE):
        if plugin.count("pp_size") > 1 and "custom_policy" not in plugin.stated:
            calls = [] if script.mentions("execute_pipeline") else script.on_booster("backward")
            for call in list(filter(script.is_sure, calls))[:1]:
                message = f"{plugin.said('pp_size')} needs execute_pipeline, but the loop calls backward"
                yield script.refusal(message, call.position, "Run each batch with booster.execute_pipeline.")
