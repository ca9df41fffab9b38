"""A fault that follows from a number of ranks that the script only falls back on is no certain one."""

from __future__ import annotations

import re
from dataclasses import replace

from cfgx.checks.running import Found
from cfgx.translator.reading import Reading

_COUNTS_RANKS = re.compile(
    r"(?i)NODES|NODE_?(?:NUM|COUNT)|WORLD|GPUS|GPU_?NUM|NUM_?GPU|NPROC|TASKS|(?:WORKER|HOST)_NUM"
)
_ABOUT_RANKS = (
    "world-not-divisible",
    "batch-not-divisible",
    "eval-batch-not-divisible",
    "micro-batches-not-divisible",
    "group-not-divisible",
)


def softened(found: list[Found], reading: Reading) -> list[Found]:
    """`NNODES=${SLURM_NNODES:-1}` is there to be set by the scheduler."""
    job = reading.job
    if job.kind != "shell" or job.world_size is not None:
        return found
    name = next(filter(_COUNTS_RANKS.search, job.shell.defaulted), None)
    return [_soften(each, name) if name and each.finding.code in _ABOUT_RANKS else each for each in found]


def _soften(found: Found, name: str) -> Found:
    message = f"with ${name} unset, {found.finding.message}"
    hint = f"{found.finding.hint} Give --world-size N to check the size that you run."
    return found._replace(finding=replace(found.finding, severity="warning", message=message, hint=hint))
