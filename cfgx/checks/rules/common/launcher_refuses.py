"""The launcher rejects its options, or starts a different number of processes than they ask for.

`torchrun`, `deepspeed`, `colossalai run` and `accelerate launch` each have their own options, and some of
those cannot be used together. The finding is a warning if the launcher starts anyway, or if another release
or another machine may accept the command.
"""

from collections.abc import Iterator

from cfgx.checks.guessed_ranks import guessed_count
from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_START = "deepspeed {}--include localhost:0,1 train.py --deepspeed_config ds.json\n"
_CONFIG = '{"train_micro_batch_size_per_gpu": 4, "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}}}\n'
EXAMPLE = Example("run.sh", _START.format("--num_gpus 2 "), _START.format(""), beside={"ds.json": _CONFIG})


@job_rule("error", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    launch = subject.job.chosen
    for complaint in launch.complaints if launch else ():
        # A count that the script only falls back on is there for the caller to set.
        is_certain = complaint.is_certain and guessed_count(subject.reading) is None
        yield Problem(
            complaint.message, complaint.position, complaint.hint, severity=None if is_certain else "warning"
        )
