"""What DeepSpeed's `load_checkpoint` does, whichever dialect's job calls it."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from cfgx.base.findings import Finding
from cfgx.checkpoints.formats.deepspeed.files import LATEST, LATEST_UNIVERSAL, UNIVERSAL
from cfgx.checkpoints.notes import PROGRESS
from cfgx.checks.resuming.drift import GROUP_KEYS
from cfgx.checks.resuming.resume import TO_RESHARD, Resume
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.reading import Reading

_SWITCH = "checkpoint.load_universal"


def loads_universal(reading: Reading) -> bool:
    return any(each.schema_key == _SWITCH and each.stated and each.value for each in reading.settings)


def tagged(resume: Resume) -> Path | Finding | None:
    """The folder that `latest` names, or what comes of its absence."""
    root, is_universal = resume.place.path, loads_universal(resume.reading)
    name, other = (LATEST_UNIVERSAL, LATEST) if is_universal else (LATEST, LATEST_UNIVERSAL)
    if (root / name).is_file():
        step = root / (root / name).read_text(errors="replace").strip()
        hint = "Name a step that exists."
        return step if step.is_dir() else resume.refused(f"`{name}` names {step}, which is missing", hint)
    found = resume.format_of(root)
    if found is None:
        return None
    if (root / other).is_file():
        hint = f"Set {_SWITCH} to {str(not is_universal).lower()}."
    elif found == "deepspeed":
        hint = "Name the directory that contains the tag directories, or pass the tag."
    else:
        hint = resume.to_convert()
    if is_universal or resume.reading.dialect == "huggingface":
        return resume.refused(f"it has no file `{name}`", hint)
    return resume.loses(f"it has no file `{name}`, so DeepSpeed loads nothing and only warns", hint)


def compare_engine(resume: Resume, step: Path, loads_optimizer: bool = True) -> Iterator[Finding]:
    """`step` is the tag's folder, which `resume` has opened."""
    is_universal, stage = (step / UNIVERSAL).is_dir(), resume.plan.sharding.stage
    if is_universal != loads_universal(resume.reading):
        kind = "a universal checkpoint" if is_universal else "not a universal checkpoint"
        yield resume.refused(f"it is {kind}", f"Set {_SWITCH} to {str(is_universal).lower()}.")
        return
    yield from resume.compare_model()
    if obstacle := _unreadable_form(resume, step) or (not is_universal and _layout(resume, loads_optimizer)):
        yield obstacle
    elif is_universal and (step.parent / PROGRESS).is_file():  # a converted one has no settings
        yield from resume.compare_settings(replaced=())
    elif loads_optimizer:
        clipping: tuple[PlanKey, ...] = ("optimizer.clip_norm",) if stage in (1, 2) else ()
        yield from resume.compare_settings((*GROUP_KEYS, *clipping))
        decays = {group.settings.get("weight_decay") for group in resume.state.groups}
        if is_universal and stage == 3 and len(decays) > 1:
            message = "at stage 3, a universal checkpoint gives every group the first group's weight decay"
            hint = (
                "Use `cfgx checkpoint convert --to deepspeed` to write a checkpoint that keeps the job's "
                "settings."
            )
            yield Finding("resume-overrides", "warning", message, resume.place.position, hint)


def _unreadable_form(resume: Resume, step: Path) -> Finding | None:
    """Stage 3 looks for files of another name than the lower stages do."""
    stage = resume.plan.sharding.stage
    has_own = any(step.glob(f"{'zero_pp_rank_*_' * (stage == 3)}mp_rank_*_model_states.pt"))
    if stage is None or has_own:
        return None
    why = f"it was saved at {'a lower stage' if stage == 3 else 'stage 3'}, and the job has stage {stage}"
    return resume.refused(why, TO_RESHARD, resume.where("sharding.stage"))


def _layout(resume: Resume, loads_optimizer: bool) -> Finding | None:
    saved, plan, stage = resume.state.layout, resume.plan, resume.plan.sharding.stage
    sizes: dict[PlanKey, int | None] = {"parallel.tensor": saved.tensor}
    if loads_optimizer:
        sizes["parallel.pipeline"] = saved.pipeline
    for key, size in sizes.items():
        origin = resume.reading.origins.get(key)
        if size and plan.get(key) not in (None, size):
            if origin is None or origin.kind == "default":
                return None  # the script splits its model in a way that was not read
            why = f"{key} is {plan.get(key)} in the job and {size} in the checkpoint"
            return resume.refused(why, TO_RESHARD, resume.where(key))
    if stage is None or saved.zero_stage is None or not (loads_optimizer or stage == 3):
        return None
    if stage and saved.zero_stage and saved.data and plan.parallel.data not in (None, saved.data):
        why = f"ZeRO saved it on {saved.data} data-parallel ranks, and the job has {plan.parallel.data}"
        return resume.other_ranks(why, "parallel.world")
    if bool(stage) != bool(saved.zero_stage):
        why = f"its optimizer state was saved at ZeRO stage {saved.zero_stage}, and the job has stage {stage}"
        return resume.refused(why, TO_RESHARD, resume.where("sharding.stage"), is_sure=False)
    return None
