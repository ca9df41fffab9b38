"""What the Trainer does with the checkpoint that it resumes from."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from cfgx.base.findings import Finding
from cfgx.checks.resuming.places import Place, find, newest, own_checkpoint
from cfgx.frameworks import transformers
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import loaded_checkpoint

if TYPE_CHECKING:
    from cfgx.checks.resuming.resume import Resume

_OPTIMIZERS = ("optimizer.pt", "optimizer.bin", "optimizer_0")
_SCHEDULER, _STATE = "scheduler.pt", "trainer_state.json"


def check_loading(reading: Reading) -> Iterator[Finding]:
    place, engine = own_checkpoint(reading) or _named(reading), reading.as_job(TrainerJob).engine
    if place is None or not place.path.is_dir() or engine in ("megatron", "unseen"):
        return
    from cfgx.checks.resuming.resume import Resume

    resume = Resume(reading, place)
    found = resume.format_of(place.path)
    if found is None:
        return
    if found != "huggingface":
        yield resume.refused(f"it is a {found} checkpoint", resume.to_convert())
    elif not (place.path / _STATE).is_file() and (step := newest(place.path, "checkpoint-")):
        yield resume.refused("it is a directory of checkpoints", f"Name {step}.", is_sure=False)
    elif not (place.path / _STATE).is_file():
        yield resume.refused(f"it has no {_STATE}", "Name a checkpoint-N that the Trainer has finished.")
    else:
        yield from _on_deepspeed(resume) if engine == "deepspeed" else _on_torch(resume, engine)
        yield from _batch_size(resume)


def _named(reading: Reading) -> Place | None:
    setting, checkpoint = loaded_checkpoint(reading), reading.plan.checkpoint
    if setting is None or setting.loads not in ("own", "run"):
        return None
    if setting.loads == "run":
        return find(reading, setting.value, setting.position)
    place = find(reading, checkpoint.folder, setting.position)
    step = newest(place.path, "checkpoint-") if place else None
    return place._replace(path=step) if place and step else None


def _on_deepspeed(resume: Resume) -> Iterator[Finding]:
    from cfgx.checks.resuming.engine import compare_engine, tagged

    folder = resume.place.path
    if not any(folder.glob("global_step*")):
        yield resume.refused("it was saved without DeepSpeed", _for_this_job(resume))
    elif not isinstance(step := tagged(resume), Path):
        yield from filter(None, [step])
    elif failure := resume.open(folder):
        yield failure
    else:
        yield from compare_engine(resume, step)


def _on_torch(resume: Resume, engine: str) -> Iterator[Finding]:
    folder = resume.place.path
    is_sharded = any(folder.glob("pytorch_model_fsdp*"))
    has_optimizer = any((folder / name).exists() for name in _OPTIMIZERS)
    if is_sharded and engine != "fsdp":
        yield resume.refused("it was saved with FSDP", _for_this_job(resume))
    elif not (has_optimizer and (folder / _SCHEDULER).is_file()):
        lack = f"it has no {_SCHEDULER if has_optimizer else _OPTIMIZERS[0]}"
        is_zero = any(folder.glob("global_step*"))
        hint = _for_this_job(resume) if is_zero else "Resume from a checkpoint that has both files."
        yield resume.loses(
            f"{lack}, so the optimizer and the schedule silently start from the beginning", hint
        )
    elif engine == "fsdp" and not is_sharded:
        yield resume.refused("it was saved without FSDP", _for_this_job(resume), is_sure=False)
    elif failure := resume.open(folder):
        yield failure
    else:
        yield from resume.compare_model()
        yield from resume.compare_settings()


def _for_this_job(resume: Resume) -> str:
    return f"Convert it with `cfgx checkpoint convert --to huggingface --job {resume.reading.path}`."


def _batch_size(resume: Resume) -> Iterator[Finding]:
    micro, saved = resume.plan.batch.micro, None
    with suppress(OSError, ValueError, AttributeError):
        saved = json.loads((resume.place.path / _STATE).read_bytes()).get("train_batch_size")
    if (
        micro
        and saved not in (None, micro)
        and transformers.RESUMES_BATCH_SIZE.holds_in(resume.reading.release)
    ):
        what = f"batch.micro is {micro} in the job and {saved} in the checkpoint"
        yield resume.overrides(what, f"Set train_batch_size in its {_STATE}.", resume.where("batch.micro"))
