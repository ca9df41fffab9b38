"""Reads back what `train_code` wrote into train.py: its intervals, its length and its starting weights."""

from __future__ import annotations

import ast
import math
from typing import Any

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.codegen.template import defined_name
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.python_parser import parse_file_or_empty
from cfgx.translator.draft import Draft
from cfgx.translator.reading import Setting
from cfgx.translator.starting_weights import MODEL_INPUT, mark_start

_KEYS: dict[str, PlanKey] = {
    "LOG_INTERVAL": "run.log_interval",
    "EVAL_INTERVAL": "run.eval_interval",
    "EVAL_STEPS": "run.eval_steps",
    "SAVE_INTERVAL": "checkpoint.save_interval",
    "TENSORBOARD": "run.tensorboard",
    "WANDB_PROJECT": "run.wandb_project",
    "WANDB_NAME": "run.wandb_name",
}


class Constants:
    """The last top-level assignment to each name in a file."""

    def __init__(self, draft: Draft, source: Source) -> None:
        self._draft, self._path = draft, source.path
        body = parse_file_or_empty(source).body
        self._statements = {defined_name(each): each for each in body if isinstance(each, ast.Assign)}

    def value(self, name: str) -> Any:
        """None where it is missing, or is no literal."""
        try:
            return ast.literal_eval(self._statements[name].value)
        except (KeyError, ValueError, TypeError, SyntaxError, RecursionError):
            return None

    def state(self, name: str) -> Setting | None:
        if name not in self._statements:
            return None
        position, value = Position(self._path, self._statements[name].lineno), self.value(name)
        unknown = Unknown(f"{name} is computed when the job starts", position)
        return self._draft.state(name, unknown if value is None else value, position)


def read_written_run(draft: Draft, program: Source) -> None:
    constants = Constants(draft, program)
    for name, key in _KEYS.items():
        if constants.value(name) is not None and (setting := constants.state(name)):
            draft.take(key, setting)
    if not draft.has("run.eval_interval"):
        draft.put("run.eval_steps", 0, how="train.py does not evaluate")
    folders = constants.value("SOURCE_FOLDERS")
    if folders and isinstance(folders, list) and (setting := constants.state("SOURCE_FOLDERS")):
        draft.put("checkpoint.folder", folders[0], setting)  # so that a further conversion spares it too
    _read_length(draft, constants)
    read_written_start(draft, program)


def _read_length(draft: Draft, constants: Constants) -> None:
    """These are required inputs as they are written, and state the length once they are filled in."""
    is_overriding = constants.value("TRAIN_STEPS") is not None or draft.plan.run.steps is not None
    if is_overriding and (steps := constants.state("TRAIN_STEPS")):
        draft.take("run.steps", steps)
    per_epoch, epochs = constants.value("STEPS_PER_EPOCH"), draft.plan.run.epochs
    if isinstance(per_epoch, int) and epochs is not None and (setting := constants.state("STEPS_PER_EPOCH")):
        draft.put("run.steps", math.ceil(epochs * per_epoch), setting)


def read_written_start(draft: Draft, source: Source) -> None:
    """The trained weights that a written file's `build_model` loads."""
    if f'"{MODEL_INPUT}"' in source.text:
        position = Position(source.path)
        required = Unknown(f"{MODEL_INPUT} is given when the job starts", position)
        setting = Constants(draft, source).state(MODEL_INPUT) or draft.state(MODEL_INPUT, required, position)
        mark_start(draft, setting)
