"""The Trainer's arguments, with the DeepSpeed config where the job has one."""

from __future__ import annotations

import math
from collections.abc import Iterator

from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing.changes import CannotEdit, Remove, Set
from cfgx.editing.editor import Editor
from cfgx.editing.literals import number, same
from cfgx.frameworks import transformers
from cfgx.rescaling.dialects import ds_config
from cfgx.rescaling.settings import behind, named
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.comparison import spelled
from cfgx.translator.huggingface.job import TrainerJob
from cfgx.translator.reading import Reading, Setting
from cfgx.translator.resuming import loaded_checkpoint

_RECOMPUTE = "--gradient_checkpointing"


def spell(reading: Reading, key: PlanKey, plan: Plan) -> list[Set | Remove] | None:
    if key == "recompute.mode":
        switch = named(reading, _RECOMPUTE, _RECOMPUTE[2:])
        return [Set(switch.name if switch else _RECOMPUTE, True)]
    if key == "parallel.data":
        return [
            *(
                Set(each.name, plan.parallel.data)
                for each in behind(reading, key)
                if same(each.value, reading.plan.parallel.data)
            ),
            *_mesh(reading, plan),
            *_generations(reading, plan),
        ]
    is_swift = getattr(reading.as_job(TrainerJob).front_end, "name", "") == "ms_swift"
    if key == "batch.accumulation" and is_swift and not behind(reading, key):
        # ms-swift's default follows the ranks and the micro batch, so even the old value is written out.
        return [Set(reading.origins[key].setting or "--gradient_accumulation_steps", plan.batch.accumulation)]
    if not key.startswith(("sharding.", "offload.")):
        return None
    if not ds_config.has_config(reading):
        raise CannotEdit("this needs a DeepSpeed or FSDP config, which also changes how the model is saved")
    return ds_config.spell_zero(reading, key, plan)


def _mesh(reading: Reading, plan: Plan) -> list[Set]:
    """The sizes of a device mesh have to multiply to the ranks. The groups that shard stay, if they can."""
    shard, replicate = (_spelled(reading, f"dp_{name}_size") for name in ("shard", "replicate"))
    data, size = plan.parallel.data or 1, number(shard.value) if shard else None
    if shard and replicate and isinstance(size, int) and size > 0:
        size = math.gcd(size, data)
        return [Set(shard.name, size), Set(replicate.name, data // size)]
    return [
        Set(each.name, data)
        for each in (shard, replicate)
        if each and same(each.value, reading.plan.parallel.data)
    ]


def _generations(reading: Reading, plan: Plan) -> list[Set]:
    """GRPO samples completions for `steps_per_generation` micro-batches at a time. Their number stays."""
    setting, old = _spelled(reading, "steps_per_generation"), reading.plan
    steps = number(setting.value) if setting else None
    if not (setting and isinstance(steps, int) and old.batch.accumulation and plan.batch.accumulation):
        return []
    scaled, rest = divmod(steps * plan.batch.accumulation, old.batch.accumulation)
    if rest:
        raise CannotEdit(
            f"no value of {setting.name} keeps the number of completions that are sampled at a time"
        )
    return [Set(setting.name, scaled)]


def _spelled(reading: Reading, name: str) -> Setting | None:
    return next((each for each in reading.settings if each.stated and spelled(each).endswith(name)), None)


def resuming(before: Reading, plan: Plan) -> tuple[str, str] | None:
    return ds_config.resuming(before, plan) if ds_config.has_config(before) else None


def caveats(original: Editor, edited: Editor) -> Iterator[Finding]:
    before, after = original.reading, edited.reading
    yield from _restored_micro_batch(before, after)
    old, new = before.plan.batch.accumulation, after.plan.batch.accumulation
    divides_twice = transformers.DIVIDES_LOSS_AGAIN_ON_DEEPSPEED.holds_in(before.release)
    if old and new and old != new and divides_twice and before.as_job(TrainerJob).engine == "deepspeed":
        message = (
            f"on DeepSpeed, Transformers {before.release} divides the loss by the gradient accumulation "
            f"steps twice, so the gradients are scaled by {old / new:g}, and gradient clipping acts "
            "differently"
        )
        yield Finding(
            "follows-ranks", "warning", message, Position(before.path), "Use Transformers 4.49 or later."
        )


def _restored_micro_batch(before: Reading, after: Reading) -> Iterator[Finding]:
    old, new, loaded = before.plan.batch.micro, after.plan.batch.micro, loaded_checkpoint(after)
    finds = named(before, "--auto_find_batch_size", "auto_find_batch_size")
    is_restored = transformers.RESUMES_BATCH_SIZE.holds_in(before.release) or (finds and finds.value is True)
    if old == new or not is_restored:
        return
    calls = (call for run in before.job.runs for call in run.calls if call.method == "train")
    in_code = next(
        (call for call in calls if call.argument(0, "resume_from_checkpoint", None) is not None), None
    )
    if (loaded is None or loaded.loads not in ("own", "run")) and in_code is None:
        return
    message = (
        f"when it resumes, this release of Transformers takes the micro batch {old} from the checkpoint "
        f"instead of the new {new}, so the global batch would change"
    )
    hint = (
        "Give --checkpoint DIR, which converts the checkpoint. Or apply the diff yourself, and set "
        f"train_batch_size to {new} in the checkpoint's trainer_state.json."
    )
    # Code that may resume does so only if it finds a checkpoint.
    position = loaded.position if loaded else in_code.position if in_code else None
    yield Finding("checkpoint-layout", "error" if loaded else "warning", message, position, hint)
