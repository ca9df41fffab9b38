"""One rank's start of a written job: its own files run, with small values for some of their constants."""

from __future__ import annotations

import argparse
import ast
import functools
import os
import random
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy
import torch

from .. import trainee, verdict
from ..dropout import DropoutWatch
from ..protocol import CannotRun, RankLog, StartedStep, Task
from ..trace import Trace
from . import corpus, hop_samples
from .watching import Watch, samples_of

EVALUATED_AFTER = 3
"""The step. It is after the stop, so that the resumed run evaluates too."""
# Of a written train.py's names: those that need the cluster's files, or are about the full size.
_REPLACED = {
    "EVAL_INTERVAL": EVALUATED_AFTER,
    "EVAL_STEPS": 1,
    "TENSORBOARD": "tensorboard",
    "UNKNOWN_IN_CONFIG": [],
    "load_tokenizer": lambda args: corpus.Tokenizer(),
    "check_length": lambda dataset, needed: None,
    "check_split": lambda prefix, split: None,
}


class JobRun(Trace):
    """What a driver's `start` and `draw` are given."""

    def __init__(self, task: Task, device: str) -> None:
        super().__init__(task, device)
        assert task.start is not None
        self.output, self.last_step, self.cut = task.start.output, task.start.last_step, task.start.cut
        self.folder = Path(task.start.folder)
        self.program = Path(self.native["job"]["program"] or "")
        self.log = RankLog()
        self.data_words = corpus.placed(self.native["job"]["places"], self.folder)
        corpus.shrink_builder(self.log.asked, self.folder / "cache")
        if self.output:
            self.watch = Watch(self.log)
            self.after_creating(torch.amp.GradScaler, self._lower_loss_scale)
            os.environ.update(OUTPUT_DIR=self.output, START_CHECKPOINT=task.start.checkpoint)
        if self.mini.is_hop:
            DropoutWatch(0).turn_off()
        sys.modules["wandb"] = mock.MagicMock(__spec__=ModuleSpec("wandb", None))  # nothing is sent anywhere

    def after_creating(self, kind: Any, change: Callable[[Any], object]) -> None:
        """Have `change` see each new object of that class."""
        create = kind.__init__

        @functools.wraps(create)  # gpc picks a scaler's arguments by its signature
        def create_and_change(made: Any, *args: Any, **kwargs: Any) -> None:
            create(made, *args, **kwargs)
            change(made)

        kind.__init__ = create_and_change

    def _lower_loss_scale(self, scaler: Any) -> None:
        """A real run gets there through its first overflows, which so few steps leave no time for."""
        if scaler.is_enabled():
            scaler._init_scale = min(scaler._init_scale, self.mini.loss_scale)

    def small_model(self) -> Path:
        """The folder that stands for `model`, and for any trained weights that the job starts from."""
        folder = self.folder / f"model-{os.getpid()}"
        trainee.current().save(folder)
        os.environ["PRETRAINED_MODEL"] = str(folder)
        if (self.native["model_config"] or {}).get("vocab_size", 0) is None:
            verdict.left_out("the start at full size, which needs vocab_size in model/config.json")
        return folder

    def load(self, name: str) -> Any:
        """Import a file of the job, which does not start it."""
        return self._execute(self.program.with_name(f"{name}.py"), name, {})

    def run_program(self, words: list[str], **constants: Any) -> None:
        """As `python train.py WORDS --stop-at-step N`, in a process that nobody has seeded."""
        sys.argv = [str(self.program), *words, "--stop-at-step", str(self.last_step)]
        random.seed()
        numpy.random.seed()
        torch.seed()
        try:
            self._execute(self.program, "__main__", constants)
        except SystemExit as stop:
            if stop.code:
                raise

    def _execute(self, path: Path, name: str, constants: dict[str, Any]) -> ModuleType:
        if (
            self.native["job"]["code"] != "written"
        ):  # it runs under --execute, and may import more of its folder
            sys.path.insert(0, str(path.parent))
            sys.dont_write_bytecode = True
        micro, ranks = self.cut
        small = {"SHUFFLE_MICRO_BATCH": micro, "SHUFFLE_RANKS": ranks, **_REPLACED, **constants}
        if self.mini.is_hop:
            small |= hop_samples.REPLACED
        if not self.mini.own_model and self.output:
            small["build_model"] = _stand_in_model
        tree = ast.parse(path.read_bytes(), str(path))
        tree.body = [_replaced(statement, small) for statement in tree.body]
        module = sys.modules[name] = ModuleType(name)
        vars(module).update(__file__=str(path), __small__=small)
        try:
            exec(compile(tree, path, "exec"), vars(module))
        except KeyError as error:
            missing = str(error.args[0])
            if f'os.environ["{missing}"]' not in path.read_text():
                raise
            raise CannotRun(f"{path.name} needs the environment variable {missing}") from error
        return module

    def train_with(self, setup: Any) -> None:
        """Start the train.py that DeepSpeed and ColossalAI share. `setup` is train_setup.py, shrunk."""
        train_step = setup.train_step

        def noting(batches: Iterator[Any]) -> Iterator[Any]:
            for batch in batches:
                self.watch.drew(samples_of(batch))
                yield batch

        def watched(state: Any, batches: Iterator[Any]) -> Any:
            with self.watch.step():
                return train_step(state, noting(batches))

        setup.train_step, setup.MODEL_FOLDER = watched, self.small_model()
        sys.modules["train_setup"] = setup
        self.run_program(self.data_words)


def draw_from_program(run: JobRun) -> None:
    """With the functions for the data that its train.py has, as that would call them."""
    for name in ("train_setup", "config", "entry"):  # these need not load while an input is missing
        sys.modules[name] = mock.MagicMock(__spec__=None)
    data, parser = run.load(run.program.stem), argparse.ArgumentParser()
    data.add_data_arguments(parser)
    assert run.facts is not None
    steps, batch = run.facts.steps or run.last_step, run.facts.global_batch or run.mini.global_batch
    train, _ = data.build_datasets(parser.parse_args(run.data_words), steps * batch, 0)
    batches = data.micro_batches(train, 0, run.mini.global_batch, 0, 1)
    run.log.steps += [StartedStep(samples_of(next(batches))) for _ in range(run.last_step)]


def _stand_in_model(*_: object) -> Any:
    """With new weights, since ZeRO-3 partitions them as they are made."""
    from transformers import AutoConfig, AutoModelForCausalLM

    return AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(os.environ["PRETRAINED_MODEL"]))


def _replaced(statement: ast.stmt, small: dict[str, Any]) -> ast.stmt:
    """A name is replaced where it is defined, so that what is derived from it follows."""
    name = statement.name if isinstance(statement, ast.FunctionDef) else None
    if isinstance(statement, ast.Assign):
        name = ast.unparse(statement.targets[0])
    return ast.parse(f"{name} = __small__[{name!r}]").body[0] if name in small else statement
