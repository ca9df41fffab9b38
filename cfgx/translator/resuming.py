"""What a job takes from the checkpoint that it loads, and what a target that cannot open it loses."""

from __future__ import annotations

import posixpath
from typing import TYPE_CHECKING

from cfgx.translator.draft import Draft
from cfgx.translator.objective import is_off
from cfgx.translator.reading import Reading, Setting

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

OWN_RUN = "the source resumes from here"
"""In a written train.py, it says that the folder is the one that the source both saves to and loads."""
START, START_FOLDER = "START_CHECKPOINT", "checkpoint"
"""The variable that names a converted checkpoint, and where that lies in a written job."""
TO_CONVERT = "give --checkpoint to continue its run"
_NEWEST = ("true", "latest", "auto", "last")
LOST = {
    "own": "the job resumes from OUTPUT_DIR instead; a checkpoint that the source has saved is converted "
    "only with --checkpoint",
    "saved": "this folder holds a checkpoint, which is not converted: the source would continue its run, and "
    f"the output starts again from step 0; {TO_CONVERT}",
    "weights": "only its weights are carried over: the source also keeps the checkpoint's step and data "
    f"position, and the output starts at step 0; {TO_CONVERT}",
    "run": "the source continues from this checkpoint, which is not converted: its weights, optimizer state, "
    f"step and data position are lost, and the output starts from step 0; {TO_CONVERT}",
}


def is_same_folder(a: str | None, b: str | None) -> bool:
    return a is not None and b is not None and posixpath.normpath(a) == posixpath.normpath(b)


def read_trainer_resume(draft: Draft) -> None:
    """Transformers' and Paddle's Trainers take the path of one checkpoint, or a word for their newest."""
    named = {name.lstrip("-").replace("-", "_"): each for name, each in draft.settings.items() if each.stated}
    setting, saves = named.get("resume_from_checkpoint"), named.get("output_dir")
    if setting is None or setting.role == "inert" or is_off(setting.value):
        return
    checkpoint = draft.plan.checkpoint
    load = checkpoint.load or str(setting.value)
    folder = checkpoint.folder or (str(saves.value) if saves else None)
    setting.loads = "own" if load.lower() in _NEWEST or is_same_folder(load, folder) else "run"


def takes_converted(job: Job) -> bool:
    """Whether it is a written job whose code starts from START_CHECKPOINT."""
    sources = map(job.beside, ("train.py", "entry.py"))
    return any(source and f'environ.get("{START}")' in source.text for source in sources)


def read_converted_start(job: Job, draft: Draft, launch: Launch | None) -> None:
    word = launch.environment.get(START) if launch else None
    if word is not None and word.shown and takes_converted(job):
        setting = draft.state(START, word.value, word.position)
        draft.mark(setting, "outside", topic="state")
        setting.loads = "converted"


def loaded_checkpoint(reading: Reading) -> Setting | None:
    """A converted one comes before the job's own folder."""
    loading = (setting for setting in reading.settings if setting.loads)
    return max(loading, key=lambda setting: setting.loads == "converted", default=None)


def other_run(reading: Reading) -> Setting | None:
    """The setting by which the job goes on from a checkpoint that it did not save itself."""
    setting = loaded_checkpoint(reading)
    return setting if setting is not None and setting.loads in ("weights", "run") else None
