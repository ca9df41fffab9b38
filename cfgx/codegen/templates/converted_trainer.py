"""Lets a Trainer resume from a converted checkpoint."""

import transformers
from torch.optim.lr_scheduler import LambdaLR

from .converted_engine import load_into_engine


class When:
    on_deepspeed: bool
    has_scheduler_section: bool


def last_saved_step(folder):
    """That of the newest whole checkpoint, or 0. The Trainer writes trainer_state.json last."""
    saved = (path.parent for path in folder.glob("checkpoint-*/trainer_state.json"))
    numbers = (path.name.removeprefix("checkpoint-") for path in saved if not (path / "unfinished").exists())
    return max((int(number) for number in numbers if number.isdigit()), default=0)


class SetRate(transformers.TrainerCallback):
    """Loading leaves the optimizer with another rate than this job's schedule has after `done` steps."""

    def __init__(self, done):
        self.done = done

    def on_train_begin(self, args, state, control, lr_scheduler, **kwargs):
        scheduler = getattr(lr_scheduler, "scheduler", lr_scheduler)
        if When.has_scheduler_section:
            for _ in range(self.done):
                scheduler.step()
        else:
            if not isinstance(scheduler, LambdaLR):
                return  # it goes on from the saved rate
            scheduler.last_epoch, scheduler._step_count = self.done - 1, 0
            scheduler.step()


def take_over(trainer, folder, progress):
    """Call it before the Trainer resumes from `folder`. `progress` is that folder's progress.json."""
    if not (folder / "trainer_state.json").is_file():
        raise SystemExit(f"{folder} is no Trainer checkpoint: convert it for this job, with its optimizer")
    trainer.add_callback(SetRate(progress["schedule_step"] or 0))
    if When.on_deepspeed:
        if not hasattr(transformers.trainer, "deepspeed_load_checkpoint"):
            raise SystemExit("this release of Transformers loads DeepSpeed otherwise; see requirements.txt")
        transformers.trainer.deepspeed_load_checkpoint = lambda engine, *_, **__: load_into_engine(
            engine, folder
        )
