"""A script that calls `colossalai.launch_from_torch` is started with plain `python`.

That function reads the rank and the address from the variables that `torchrun` and `colossalai run` set, and
raises an error without them, even on one GPU. Start the script with one of these launchers.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_SCRIPT = """\
import colossalai
from colossalai.booster import Booster

colossalai.launch_from_torch()
booster = Booster()
"""
_START = "torchrun --nproc_per_node 1 train.py\n"


@job_rule("error", Example("run.sh", "python train.py\n", _START, beside={"train.py": _SCRIPT}))
def check(subject: Subject) -> Iterator[Problem]:
    if not subject.reading.dialect.startswith("colossalai"):
        return
    from cfgx.translator.colossalai_job import LaunchedColossalJob

    job = subject.reading.dialect_job
    if not isinstance(job, LaunchedColossalJob) or job.launch is None or job.launch.launcher != "python":
        return
    calls = [call for call in job.calls if call.method == "launch_from_torch"]
    files = subject.job.files
    texts = [source.text for source in map(files.read, sorted(files.opened)) if source]
    # A scheduler or the script itself may set the variables, or start the ranks.
    provided = r"""(?m)RANK|MASTER_ADDR|spawn|elastic|^\s*(?:source|\.) """
    if calls and not calls[0].guards and not any(re.search(provided, text) for text in texts):
        message = "launch_from_torch needs RANK and WORLD_SIZE, which plain python does not set"
        yield Problem(message, job.launch.position, "Start the script with torchrun or colossalai run.")
