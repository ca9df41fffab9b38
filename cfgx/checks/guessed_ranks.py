"""A fault that follows from a number of ranks that the script only falls back on is no certain one."""

from __future__ import annotations

from dataclasses import replace

from cfgx.base.findings import Finding
from cfgx.base.patterns import lazy_pattern
from cfgx.translator.reading import Reading

_COUNTS_RANKS = lazy_pattern(
    r"(?i)NODES|NODE_?(?:NUM|COUNT)|WORLD|GPUS|GPU_?NUM|NUM_?GPU|NPROC|TASKS|(?:WORKER|HOST)_NUM"
)
_ABOUT_RANKS = (
    "world-not-divisible",
    "batch-not-divisible",
    "eval-batch-not-divisible",
    "micro-batches-not-divisible",
    "group-not-divisible",
)


def guessed_count(reading: Reading) -> str | None:
    """The variable that counts the ranks, where the script only falls back on a value for it."""
    job = reading.job
    if job.kind != "shell" or job.world_size is not None:
        return None
    return next(filter(_COUNTS_RANKS.search, job.shell.defaulted), None)


def softened(finding: Finding, reading: Reading) -> Finding:
    """A warning in place of such an error: `NNODES=${SLURM_NNODES:-1}` is there for the scheduler to set."""
    if reading.job.form and reading.job.form.logged and finding.severity == "error":
        # Megatron printed these arguments after it had accepted them.
        return replace(finding, severity="warning")
    name = guessed_count(reading) if finding.code in _ABOUT_RANKS else None
    if name is None:
        return finding
    message = f"with ${name} unset, {finding.message}"
    hint = f"{finding.hint} Give --world-size N to check the size that you run."
    return replace(finding, severity="warning", message=message, hint=hint)


def hardened(finding: Finding, reading: Reading) -> Finding:
    """The error again, for a command that cannot go on with ranks that do not divide, guessed or not."""
    if reading.consistent or finding.code not in {f.code for f in reading.findings if f.severity == "error"}:
        return finding
    return replace(finding, severity="error") if finding.code in _ABOUT_RANKS else finding
