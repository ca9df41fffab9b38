"""What a written train.py states beside the Trainer's arguments: its data, its loss and its evaluation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from cfgx.base.files import Source
from cfgx.base.values import Position
from cfgx.translator.huggingface import entry_code
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.pytorch.read_data import read_written_data
from cfgx.translator.pytorch.read_train import Constants

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

_WEIGHTS = "model_name_or_path"
_SCALES = "scale_new_weights("


def read_program(job: Job, args: TrainerArguments, program: Source, launch: Launch) -> None:
    """An edit to its code is not followed here. It keeps any comparison from calling the job the same."""
    draft = args.draft
    read_written_data(draft, program, launch.arguments)
    constants = Constants(draft, program)
    if constants.value("EVAL_STEPS") is not None and (steps := constants.state("EVAL_STEPS")):
        draft.take("run.eval_steps", steps)
    if "self.model_accepts_loss_kwargs = False" in program.text:
        draft.put(
            "batch.loss_mean", "micro-batch", how="JobTrainer turns off the Trainer's own loss averaging"
        )
    weights = args.foreign.get(_WEIGHTS)
    if weights is not None and f"args.{_WEIGHTS}" not in program.text:
        draft.mark(draft.settings[weights.spelling], "inert", "train.py does not load it")
    entry = job.beside(entry_code.FILE)
    if entry is not None and _leaves_out(program, entry, draws_weights=weights is None):
        setting = draft.state(f"{entry_code.FILE} (left out)", True, Position(program.path))
        draft.mark(setting, "unread", "train.py does not use all that this file adds", topic="model")


def _leaves_out(program: Source, entry: Source, *, draws_weights: bool) -> bool:
    """With such a line removed it is still a file that cfgx writes, but for another job."""
    lacks_scaling = draws_weights and _SCALES in entry.text and _SCALES not in program.text
    return lacks_scaling or not entry_code.is_imported_by(program)
