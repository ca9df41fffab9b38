"""The `deepspeed` launcher passes `--local_rank`, but the script's parser does not declare it.

argparse then stops with "unrecognized arguments". `deepspeed.add_config_arguments` does not add the flag.
Declare it, or launch with `--no_local_rank`.
"""

from __future__ import annotations

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.rules.deepspeed._config import is_mentioned
from cfgx.checks.rules.deepspeed._examples import ADAMW, START, script
from cfgx.checks.subjects import Subject
from cfgx.translator.deepspeed.job import DeepSpeedJob

_LAUNCH = "deepspeed --num_gpus 2 {}train.py\n"
_TRAIN = script(ADAMW, "args = argparse.ArgumentParser().parse_args()\n" + START)


@job_rule(
    "error",
    Example(
        "run.sh",
        _LAUNCH.format(""),
        _LAUNCH.format("--no_local_rank "),
        beside={"train.py": "import argparse\n" + _TRAIN},
    ),
)
def check(subject: Subject) -> Iterator[Problem]:
    job = subject.reading.dialect_job
    if not isinstance(job, DeepSpeedJob):
        return
    script, launch = job.script, job.launch
    if (
        script is None
        or launch is None
        or launch.launcher != "deepspeed"
        or "no_local_rank" in subject.job.source.text
    ):
        return
    parsed = script.run.arguments
    if (
        len(parsed) != 1
        or is_mentioned(subject, "--local", "parse_known_args", "sys.argv")
        or not is_mentioned(subject, ".parse_args()")
    ):
        return
    # A function out of sight that is handed the parser may declare it.
    handed = [
        call
        for call in script.run.calls
        if any(getattr(value, "kind", "").endswith("Parser") for value in (*call.args, *call.kwargs.values()))
    ]
    if "local_rank" not in parsed[0].attributes and all(
        call.method == "add_config_arguments" for call in handed
    ):
        message = f"the deepspeed launcher passes --local_rank, which {script.source.path} does not declare"
        yield Problem(
            message, launch.position, 'Add parser.add_argument("--local_rank", type=int, default=-1).'
        )
