"""DeepSpeed: a JSON config, the launch script that makes or names it, and the code that loads it."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from cfgx.base.patterns import lazy_pattern, occurs

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Word

_OWN_KEYS = lazy_pattern(
    r"\b(?:train_micro_batch_size_per_gpu|zero_optimization|steps_per_print|wall_clock_breakdown)\b[\"']?\s*:"
)
# These tell only in a file that is mostly DeepSpeed's.
_SHARED_KEYS = lazy_pattern(r"\b(?:train_batch_size|gradient_clipping)\b[\"']?\s*:")
# Other programs' configs have these too.
_USUAL_KEYS = lazy_pattern(
    r"\b(?:gradient_accumulation_steps|fp16|bf16|bfloat16|optimizer|scheduler)\b[\"']?\s*:"
)
_IN_THOSE_KEYS = ("batch_size", "optimiz", "steps_per_", "wall_clock", "gradient_", "fp16", "bf", "scheduler")
_INITIALIZE = r"\bdeepspeed\.initialize\(|from deepspeed import .*\binitialize\b"
_CONFIG_FLAGS = (
    "--deepspeed-config",
    "--ds-config",
    "--deepscale-config",
    "--deepspeed",
    "--ds-config-path",
    "--deepspeed-config-file",
)


def detect(job: Job) -> int:
    text = job.source.text
    if job.kind == "json":
        if not any(part in text for part in _IN_THOSE_KEYS):  # a data file, on which the patterns are slow
            return 0
        if _OWN_KEYS.search(text) or (_SHARED_KEYS.search(text) and _is_mostly_known(text)):
            return 90
        return 40 if _SHARED_KEYS.search(text) or (_USUAL_KEYS.search(text) and _is_mostly_known(text)) else 0
    if job.kind == "python":
        if _initializes(text):
            return 95
        if "_batch_size" not in text and "zero_optimization" not in text:
            return 0
        if re.search(r"[\"'](?:train_micro_batch_size_per_gpu|zero_optimization)[\"']\s*:", text):
            return 60
        if re.search(r"[\"']train_batch_size[\"']\s*:", text):
            return 60 if _OWN_KEYS.search(text) or _is_mostly_known(text) else 40
        return 0
    return max((launch_score(job, launch) for launch in job.launches), default=0)


def _initializes(code: str) -> bool:
    # Every Python file of a repository comes here, and a plain search is far quicker than a pattern.
    return "deepspeed" in code and occurs(_INITIALIZE, code)


def _is_mostly_known(text: str) -> bool:
    from cfgx.schemas.keys import schema

    known = {part for key in schema("deepspeed") for part in key.name.split(".")}
    names = set(re.findall(r"(?<![\w-])([\w-]+)[\"']\s*:", text))
    return len(names - known) <= len(names & known)


def launch_score(job: Job, launch: Launch) -> int:
    if launch.script.shown.endswith("torchrun_hosts.py"):  # the codemod's launcher, for a job that has left
        return 0
    if config_word(launch) is not None:
        return 85
    if launch.launcher == "deepspeed" or any(word.shown == "--deepspeed" for word in launch.arguments):
        return 70
    script = job.script(launch)
    return 45 if script is not None and _initializes(script.text) else 0


def config_word(launch: Launch) -> Word | None:
    """The argument that names the launch's DeepSpeed config."""
    return launch.argument(*_CONFIG_FLAGS)
