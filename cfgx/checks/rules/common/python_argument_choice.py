"""An argument's value is not among the choices that the training script declares for it.

argparse stops the script with an error before training starts. Use one of the declared choices.
"""

from collections.abc import Iterator

from cfgx.checks.rule import Example, Problem, job_rule
from cfgx.checks.subjects import Subject

_SCRIPT = """\
import argparse
import deepspeed

parser = argparse.ArgumentParser()
parser.add_argument("--stage", type=int, choices=[1, 2])
config = {"train_batch_size": 8, "zero_optimization": {"stage": parser.parse_args().stage}}
deepspeed.initialize(model=model, optimizer=optimizer, config=config)
"""
_LAUNCH = "torchrun --nproc_per_node 2 train.py --stage {}\n"
EXAMPLE = Example("run.sh", _LAUNCH.format(3), _LAUNCH.format(2), beside={"train.py": _SCRIPT})


@job_rule("warning", EXAMPLE)
def check(subject: Subject) -> Iterator[Problem]:
    return subject.reported("python-argument-choice")
