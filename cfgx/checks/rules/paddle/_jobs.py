"""What the Paddle rules share: the parsed arguments, and small launches for their examples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.checks.rule import Example
from cfgx.checks.subjects import Subject
from cfgx.translator.paddle.job import PaddleJob

if TYPE_CHECKING:
    from cfgx.translator.paddle.arguments import PaddleArguments

_LAUNCH = "python -m paddle.distributed.launch --gpus {gpus} {program} \\\n    {flags}\n"


def paddle_job(subject: Subject) -> PaddleJob:
    return subject.reading.as_job(PaddleJob)


def arguments(subject: Subject) -> PaddleArguments:
    return paddle_job(subject).arguments


def pretraining(
    bad: str, good: str, *, gpus: str = "0", model: str = "ernie", static: bool = True
) -> Example:
    name = "run_pretrain_static.py" if static else "run_pretrain.py"
    return _example(bad, good, gpus, f"{name} --model_type {model} --micro_batch_size 32 --max_lr 1e-4")


def trainer(bad: str, good: str, *, gpus: str = "0,1,2,3") -> Example:
    return _example(bad, good, gpus, "run_finetune.py --per_device_train_batch_size 4 --max_steps 1000")


def _example(bad: str, good: str, gpus: str, program: str) -> Example:
    before, after = (_LAUNCH.format(gpus=gpus, program=program, flags=flags) for flags in (bad, good))
    return Example("run.sh", before, after)
