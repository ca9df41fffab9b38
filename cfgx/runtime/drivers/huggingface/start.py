"""Starting a job that was written for the Trainer."""

from __future__ import annotations

import sys
from argparse import Namespace
from typing import Any

import torch.distributed as dist
from transformers import HfArgumentParser, Trainer
from transformers.trainer_callback import CallbackHandler

from ..starting.run import EVALUATED_AFTER, JobRun
from ..starting.run import draw_from_program as draw
from ..starting.watching import Watch, samples_of
from .jobs import TrainerSetup

__all__ = ["draw", "start"]


def start(run: JobRun) -> None:
    job, model = TrainerSetup(run.native), run.small_model()
    if job.entry:
        sys.modules["entry"] = job.entry
    dist.init_process_group("nccl" if run.device == "cuda" else "gloo")

    def parse_and_shrink(parser: Any, *_: object, **__: object) -> tuple[Any, Namespace]:
        """train.py's own parser reads the words, and the arguments are then cut as for a miniature."""
        weights = ["--model_name_or_path", str(model)] * ("--model_name_or_path" in parser.format_usage())
        parsed = vars(parser.parse_args([*sys.argv[1:], *weights]))
        names = {action.dest for action in HfArgumentParser(parser.dataclass_types)._actions}
        job.fields |= {
            name: parsed[name] for name in (*parser._defaults, "logging_strategy", "save_strategy")
        }
        job.fields["eval_steps"] = EVALUATED_AFTER
        return job.arguments(run.mini), Namespace(**{name: parsed[name] for name in parsed.keys() - names})

    HfArgumentParser.parse_args_into_dataclasses = parse_and_shrink
    _watch_steps(run.watch)
    words = [*run.native["flags"], *run.data_words]
    run.run_program(words, MODEL_FOLDER=model, GLOBAL_BATCH=run.mini.global_batch)


def _watch_steps(watch: Watch) -> None:
    begin, end, training_step = (
        CallbackHandler.on_step_begin,
        CallbackHandler.on_step_end,
        Trainer.training_step,
    )

    def on_step_begin(*args: Any, **kwargs: Any) -> Any:
        watch.begin()
        return begin(*args, **kwargs)

    def on_step_end(*args: Any, **kwargs: Any) -> Any:
        watch.end()
        return end(*args, **kwargs)

    def watched(trainer: Any, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        watch.drew(samples_of(inputs))
        return training_step(trainer, model, inputs, *args, **kwargs)

    CallbackHandler.on_step_begin, CallbackHandler.on_step_end = on_step_begin, on_step_end
    Trainer.training_step = watched
