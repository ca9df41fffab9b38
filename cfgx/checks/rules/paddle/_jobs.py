"""What the Paddle rules share: the parsed arguments, and small launches for their examples."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.checks.rule import Example
from cfgx.checks.subjects import Subject

if TYPE_CHECKING:
    from cfgx.translator.paddle.arguments import Arguments

_LAUNCH = "python -m paddle.distributed.launch --gpus {gpus} {program} \\\n    {flags}\n"


def arguments(subject: Subject) -> Arguments:
    args: Arguments = subject.parts["arguments"]
    return args


def on_trainer(subject: Subject) -> bool:
    return bool(subject.parts["program"].startswith(("trainer", "formers")))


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
