"""A pipeline's `NUM_MICRO_BATCHES` is missing, or does not fit the interleaved schedule.

Since 0.1.2 the engine reads it whenever there is a pipeline. `model.num_chunks` selects the interleaved
schedule whenever it is set, even to 1. `NUM_MICRO_BATCHES` must then be a multiple of the number of stages.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai

_GOOD = "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\n"


@job_rule(
    "error",
    config_example(_GOOD, "NUM_MICRO_BATCHES = 4\n", ""),
    settings=("NUM_MICRO_BATCHES", "parallel.pipeline", "model.num_chunks"),
    when=colossalai.ENGINE_READS_NUM_MICRO_BATCHES,
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    stages, count = config.stages, config.count("NUM_MICRO_BATCHES")
    position = config.where("NUM_MICRO_BATCHES")
    if stages < 2:
        return
    if config.lacks_global("NUM_MICRO_BATCHES"):
        message, hint = f"parallel.pipeline {stages} needs NUM_MICRO_BATCHES", "Add it to the config."
        # A config of nothing but `parallel` may only serve the launch.
        trains = config.script or any(not path.startswith("parallel") for path in config.raw)
        severity = subject.error_if_pinned if trains else "warning"
        yield Problem(message, config.where("parallel.pipeline"), hint, severity=severity)
    elif config["NUM_MICRO_BATCHES"] in (0, None):
        message = f"NUM_MICRO_BATCHES cannot be {config['NUM_MICRO_BATCHES']} with parallel.pipeline {stages}"
        hint = f"Use {stages} or more."
        yield Problem(message, position, hint, severity=config.if_initialized, about=("NUM_MICRO_BATCHES",))
    elif "model.num_chunks" in config and count % stages:
        below = count // stages * stages
        message = (
            f"model.num_chunks selects interleaving, and NUM_MICRO_BATCHES {count} "
            f"is not a multiple of parallel.pipeline {stages}"
        )
        hint = f"Use {f'{below} or ' if below else ''}{below + stages}, or remove model.num_chunks."
        yield Problem(message, position, hint, severity=config.if_initialized)
