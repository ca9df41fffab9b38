"""The script treats a pipeline engine as an ordinary engine.

The engine of a `PipelineModule` raises an error on `backward` and `step`. Call `train_batch`, which runs the
whole training step. The engine also rejects an `mpu` argument, because the module's topology replaces it.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import DeepSpeedView, on_script
from cfgx.checks.rules.deepspeed._examples import LATEST, START, pipeline

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.script import DeepSpeedScript


@job_rule(
    "error",
    Example(
        "train.py",
        pipeline({}, START + "engine.step()\n"),
        pipeline({}, START + "\n\ndef train(batches):\n    engine.train_batch(batches)\n"),
        LATEST,
        2,
    ),
)
@on_script
def check(view: DeepSpeedView, script: DeepSpeedScript) -> Iterator[Problem]:
    if not script.is_pipeline:
        return
    for call in [call for call in script.engine_calls("forward", "backward", "step") if script.is_sure(call)][
        :1
    ]:
        message = f"the engine of a PipelineModule rejects engine.{call.method}(); only train_batch trains it"
        yield Problem(message, call.position, "Call engine.train_batch(data_iter).")
    from cfgx.syntax.python.values import Call, Symbol

    if isinstance(script.argument("mpu"), Call | Symbol):
        message = "deepspeed.initialize rejects mpu together with a PipelineModule"
        yield Problem(message, script.position, "Give the PipelineModule a topology instead.")
