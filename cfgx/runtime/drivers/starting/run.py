"""One rank's start of a written job: its own files run, with small values for some of their constants."""

from __future__ import annotations

import ast
import os
import random
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any
from unittest import mock

import numpy
import torch

from .. import trainee, verdict
from ..protocol import CannotRun, RankLog, StartedStep, Task
from . import corpus
from .watching import Watch, samples_of

EVALUATED_AFTER = 3
"""The step. It is after the stop, so that the resumed run evaluates too."""


class JobRun:
    """What a driver's `start` and `draw` are given."""

    def __init__(self, task: Task, device: str) -> None:
        assert task.start is not None and task.mini is not None and task.facts is not None
        self.native, self.mini, self.facts, self.device = task.native, task.mini, task.facts, device
        self.output, self.last_step, self.cut = task.start.output, task.start.last_step, task.start.cut
        self.folder = Path(task.start.folder)
        self.program = Path(self.native["job"]["program"] or "")
        self.log = RankLog()
        self.data_words = corpus.placed(self.native["job"]["places"], self.folder)
        corpus.shrink_builder(self.log.asked, self.folder / "cache")
        if self.output:
            self.watch = Watch(self.log)
            os.environ["OUTPUT_DIR"] = self.output
            sys.modules["wandb"] = mock.MagicMock(__spec__=None)  # nothing is sent anywhere

    def small_model(self) -> Path:
        """The folder that stands for `model`, and for any trained weights that the job starts from."""
        folder = self.folder / f"model-{os.getpid()}"
        trainee.current().save(folder)
        os.environ["PRETRAINED_MODEL"] = str(folder)
        if self.native["model_config"].get("vocab_size", 0) is None:
            verdict.left_out("the start at full size, which needs vocab_size in model/config.json")
        return folder

    def load(self, name: str, **constants: Any) -> Any:
        """Import a file of the job, if it has that one."""
        path = self.program.with_name(f"{name}.py")
        return _execute(path, name, constants) if path.exists() else None

    def load_data(self) -> Any:
        data = self.load("data", ORDER_CUT=tuple(self.cut), WORKERS=0)
        data.build_tokenizer = lambda *args, **kwargs: corpus.Tokenizer()
        return data

    def run_program(self, words: list[str], **constants: Any) -> None:
        """As `python train.py WORDS --stop-at-step N`, in a process that nobody has seeded."""
        if self.native["job"]["edited"]:
            sys.path.insert(0, str(self.program.parent))
            sys.dont_write_bytecode = True
        sys.argv = [str(self.program), *words, "--stop-at-step", str(self.last_step)]
        random.seed()
        numpy.random.seed()
        torch.seed()
        try:
            _execute(self.program, "__main__", constants)
        except SystemExit as stop:
            if stop.code:
                raise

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
        self.load_data()
        intervals = {"EVAL_INTERVAL": EVALUATED_AFTER, "EVAL_STEPS": 1}
        self.run_program(self.data_words, **intervals, TENSORBOARD="tensorboard", UNKNOWN_IN_CONFIG=[])


def draw_from_data_file(run: JobRun) -> None:
    """Through the job's data.py, as its train.py would."""
    import argparse

    data, parser = run.load_data(), argparse.ArgumentParser()
    data.add_data_arguments(parser)
    torch.distributed.init_process_group("gloo")
    steps, batch = run.facts.steps or run.last_step, run.facts.global_batch or 1
    train, _ = data.build_datasets(parser.parse_args(run.data_words), steps * batch, 0)
    batches = data.micro_batches(train, 0, run.mini.global_batch, 0, 1)
    run.log.steps += [StartedStep(samples_of(next(batches))) for _ in range(run.last_step)]


def _execute(path: Path, name: str, constants: dict[str, Any]) -> ModuleType:
    """The constants are replaced where they are assigned, so that what is derived from them follows."""
    tree = ast.parse(path.read_bytes(), str(path))
    for statement in tree.body:
        if isinstance(statement, ast.Assign) and (key := ast.unparse(statement.targets[0])) in constants:
            small = ast.parse(f"__small__[{key!r}]", mode="eval").body
            statement.value = ast.copy_location(small, statement.value)
    module = sys.modules[name] = ModuleType(name)
    vars(module).update(__file__=str(path), __small__=constants)
    try:
        exec(compile(tree, path, "exec"), vars(module))
    except KeyError as error:
        missing = str(error.args[0])
        if not missing.isupper() or missing in os.environ or missing not in path.read_text():
            raise
        raise CannotRun(f"{path.name} needs the environment variable {missing}") from error
    return module
