"""`model.num_chunks` selects the interleaved pipeline, which this release cannot start.

Since 0.3.0 that schedule imports a module from a path that no longer exists. Remove the key, or use
`HybridParallelPlugin(pp_style="interleaved")`. The checks of older releases are based on their source code.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.frameworks import colossalai
from cfgx.schemas import releases

_GOOD = "BATCH_SIZE = 8\nNUM_MICRO_BATCHES = 4\nparallel = dict(pipeline=2)\nmodel = dict(depth=8)\n"


@job_rule(
    "error",
    config_example(_GOOD, "depth=8", "depth=8, num_chunks=2"),
    settings=("model.num_chunks", "parallel.pipeline"),
    when=colossalai.ENGINE_INTERLEAVING_BROKEN,
)
def check(subject: Subject) -> Iterator[Problem]:
    config = view_of(subject)
    if config.stages > 1 and "model.num_chunks" in config and not config.mentions(r"pop\(.num_chunks"):
        release = subject.release or releases.latest(colossalai.NAME)
        message = f"model.num_chunks selects a schedule that colossalai {release} cannot import"
        hint = 'Remove it, or use a Booster with pp_style="interleaved".'
        position = config.where("model.num_chunks")
        yield Problem(message, position, hint, severity=subject.error_if_pinned, about=("model.num_chunks",))
