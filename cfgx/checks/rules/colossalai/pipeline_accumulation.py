"""A pipeline accumulates several batches without `no_sync`.

After each `execute_pipeline` the plugin sums the gradients of weights that stages share, such as tied
embeddings, so earlier batches are counted again. Run all but the last batch under `booster.no_sync`, or use
one larger batch with more micro-batches.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.colossalai._examples import PIPELINED, booster, example
from cfgx.checks.rules.colossalai._script import script_of
from cfgx.checks.subjects import Subject
from cfgx.translator.colossalai.layout import HYBRID, MOE

_GOOD = booster("HybridParallelPlugin(1, pp_size=2, num_microbatches=2)", PIPELINED)
_STEP = "    optimizer.step()\n    optimizer"


@job_rule(
    "warning",
    example(_GOOD, _STEP, "    if step % 2 == 1:\n        optimizer.step()\n        optimizer"),
    settings=(f"{HYBRID}.pp_size",),
)
def check(subject: Subject) -> Iterator[Problem]:
    script = script_of(subject)
    for plugin in script.chosen(HYBRID, MOE):
        if (
            script.update
            and plugin.count("pp_size") > 1
            and script.passes > 1
            and not script.mentions("no_sync")
        ):
            message = (
                f"execute_pipeline accumulates {script.passes} batches without no_sync, "
                "so the gradients of tied weights are summed repeatedly"
            )
            hint = "Wrap all but the last batch in booster.no_sync(model, optimizer)."
            yield Problem(message, script.update.passes[0].position, hint)
