"""2D, 2.5D and 3D tensor parallelism split each batch, and this batch size cannot be split evenly.

2D and 2.5D split a micro-batch into as many parts as their grid has rows. 3D splits it twice, so it needs a
multiple of the square of its depth. The parallel embeddings and losses stop with an assertion otherwise.
Change the batch size.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.checks.rule import Problem, job_rule
from cfgx.checks.rules.gpc._config import config_example, view_of
from cfgx.checks.subjects import Subject
from cfgx.checks.trials import multiples, offer, working
from cfgx.translator.gpc.layout import fits

_GOOD = 'BATCH_SIZE = 4\nparallel = dict(tensor=dict(size=8, mode="3d"))\n'


@job_rule(
    "warning",
    config_example(_GOOD, "BATCH_SIZE = 4", "BATCH_SIZE = 2", 8),
    settings=("parallel.tensor.size", "parallel.tensor.mode"),
)
def check(subject: Subject) -> Iterator[Problem]:
    config, micro = view_of(subject), subject.plan.batch.micro
    mode, size = config["parallel.tensor.mode"], config.count("parallel.tensor.size")
    depth = config.count("parallel.tensor.depth") if mode == "2.5d" else 1
    if mode not in ("2d", "2.5d", "3d") or not (micro and size and depth and fits(mode, size, depth)):
        return
    parts = round(size ** (1 / 3)) ** 2 if mode == "3d" else math.isqrt(size // depth)
    if micro % parts:
        message = (
            f"tensor mode {mode!r} of size {size} splits each micro-batch into {parts} parts, but the "
            f"micro-batch size is {micro}"
        )
        hint, batch = f"Use a micro-batch size that is a multiple of {parts}.", config.count("BATCH_SIZE")
        if batch and batch % micro == 0:
            sizes = working(subject, "BATCH_SIZE", batch, multiples(batch, batch // micro * parts))
            hint = offer(("a BATCH_SIZE of {}", sizes))
        yield Problem(message, subject.where("batch.micro"), hint)
