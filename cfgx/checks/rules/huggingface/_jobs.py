"""What the Trainer's rules share: its parsed parts, and the bones of their examples."""

from __future__ import annotations

import ast
import json
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.checks.rule import Example
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.own_code import callee

if TYPE_CHECKING:
    from cfgx.checks.subjects import Subject
    from cfgx.translator.huggingface.accelerate import Accelerate
    from cfgx.translator.huggingface.arguments import TrainerArguments
    from cfgx.translator.huggingface.read_deepspeed import TrainerDeepSpeed

LAUNCH = "torchrun --nproc_per_node 2 train.py --per_device_train_batch_size 4 --max_steps 100 \\\n  {}\n"
BY_ACCELERATE = (
    "accelerate launch --config_file accelerate.yaml train.py \\\n  --per_device_train_batch_size 4 {}\n"
)
_PARSES = """from transformers import AutoModelForCausalLM, HfArgumentParser, Trainer, TrainingArguments

(args,) = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()
"""
_AUTOS = ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps", "gradient_clipping")


def config(without: str = "", **sections: Any) -> str:
    whole = dict.fromkeys(_AUTOS, "auto") | {"zero_optimization": {"stage": 2}} | sections
    return json.dumps({key: value for key, value in whole.items() if key != without}, indent=2) + "\n"


def flags(bad: str, good: str, dialect: str | None = None) -> Example:
    return Example("run.sh", LAUNCH.format(bad), LAUNCH.format(good), dialect)


def on_deepspeed(bad: str, good: str, text: str, dialect: str | None = None) -> Example:
    example = flags(f"--deepspeed ds.json {bad}".strip(), f"--deepspeed ds.json {good}".strip(), dialect)
    return example._replace(beside={"ds.json": text})


def job(subject: Subject) -> TrainerJob:
    return subject.reading.as_job(TrainerJob)


def arguments(subject: Subject) -> TrainerArguments:
    return job(subject).arguments


def launcher(subject: Subject) -> Accelerate:
    return job(subject).accelerate


def engine(subject: Subject) -> TrainerDeepSpeed | None:
    """None unless the job runs on DeepSpeed and its config is found."""
    return job(subject).deepspeed


def known(args: TrainerArguments, name: str) -> Any:
    """The argument's value; None where it is not known."""
    value = args.value(name)
    return None if isinstance(value, Unknown) else value


def sure_calls(subject: Subject, name: str) -> list[ast.Call]:
    """The train script's calls to `name` that run whatever its arguments are."""
    program = arguments(subject).program
    nodes = program.code.sure_nodes if name in program.text else []
    return [node for node in nodes if isinstance(node, ast.Call) and callee(node) == name]


def in_script(bad: str, good: str, code: str, flags: str = "") -> Example:
    """Launches of two train scripts, with `bad` or `good` in the `{}` of `code`."""
    launch = LAUNCH.format(flags)
    scripts = {"train.py": _PARSES + code.format(bad), "fixed.py": _PARSES + code.format(good)}
    return Example("run.sh", launch, launch.replace("train.py", "fixed.py"), beside=scripts)
