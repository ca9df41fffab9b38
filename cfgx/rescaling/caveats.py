"""What the user should know about a rescaled job, though it trains the same."""

from __future__ import annotations

import re
from collections.abc import Iterator

from cfgx.base.findings import Finding, Severity
from cfgx.base.values import Position
from cfgx.checkpoints.formats import FORMATS
from cfgx.editing.editor import Editor
from cfgx.editing.literals import number, same
from cfgx.editing.stated import UNKNOWN
from cfgx.editing.tracing import names, sources
from cfgx.rescaling.followers import changed_in, is_text
from cfgx.rescaling.layouts import DEGREES
from cfgx.rescaling.spelling import dialect_caveats, resuming
from cfgx.schemas.plan import Plan
from cfgx.schemas.plan_keys import weight
from cfgx.translator.comparison import recut_note
from cfgx.translator.reading import Reading

_COUNTS_RANKS = re.compile(r"world_?size|n(um)?_?(gpus|nodes)|(dp|data_parallel)_size|device_count", re.I)
_CHECKPOINTS = re.compile(r"load|save|resume|ckpt|checkpoint|output", re.I)
_LAYOUT = re.compile(r"batch|bsz|bs\b|acc|gas|gpu|node|world|proc|rank|size|parallel|[tpdm]p\b", re.I)
_NEAR = 2


def layout_caveats(before: Reading, plan: Plan) -> Iterator[Finding]:
    """Those that follow from the two Plans alone."""
    old, at = before.plan, Position(before.path)
    moved = [key for key in DEGREES if old.get(key) and plan.get(key) and old.get(key) != plan.get(key)]
    if moved:
        said = " and ".join(
            f"{key.partition('.')[2]} goes from {old.get(key)} to {plan.get(key)}" for key in moved
        )
        hint = "Speed and memory use will differ. Give --gpu to check that the job fits."
        yield Finding(
            "degree-changed", "warning", f"the job's parallel sizes do not work here, so {said}", at, hint
        )
    if old.model.vocab != plan.model.vocab:
        message = (
            f"the vocabulary is padded to {plan.model.vocab} instead of {old.model.vocab} at this tensor size"
        )
        yield Finding("padding-changed", "warning", message, at, "The extra rows are padding, not tokens.")
    if old.batch.micro and plan.batch.micro and plan.batch.micro > old.batch.micro:
        message = (
            f"the micro batch grows from {old.batch.micro} to {plan.batch.micro}, so activations need more "
            "memory"
        )
        hint = "Gradient accumulation cannot compensate in this job. Give --gpu to check that it fits."
        yield Finding("micro-batch-grows", "warning", message, at, hint)


def caveats(original: Editor, edited: Editor) -> Iterator[Finding]:
    before, after = original.reading, edited.reading
    yield from layout_caveats(before, after.plan)
    if obstacle := resuming(before, after.plan):
        message = f"a checkpoint of the original will not resume: {obstacle[0]}"
        hint = "With --checkpoint DIR, cfgx converts it. Otherwise: " * _is_convertible(before) + obstacle[1]
        yield Finding("checkpoint-layout", "warning", message, Position(before.path), hint)
    yield from filter(None, [recut_note(before, after)])
    yield from _given(original, edited)
    yield from _moved_checkpoints(original, edited)
    yield from _followers(original, edited)
    yield from _unknown_followers(original)
    yield from _uncounted(original, after)
    yield from dialect_caveats(original, edited)


def _is_convertible(reading: Reading) -> bool:
    is_fork = reading.dialect == "megatron" and bool(reading.dialect_job.embedded)
    return reading.dialect in FORMATS and not is_fork


def _given(original: Editor, edited: Editor) -> Iterator[Finding]:
    for name, value in edited.request["given"].items():
        if (old := original.request["given"].get(name)) != value:
            message = f"{name} is set outside these files, and must change from {old} to {value}"
            hint = f"Launch the job with {f'argument {name} = ' if name.isdigit() else f'{name}='}{value}."
            yield Finding("manual-step", "warning", message, Position(original.reading.path), hint)


def _moved_checkpoints(original: Editor, edited: Editor) -> Iterator[Finding]:
    for each in changed_in(original, edited):
        if each.old and each.new and is_text(each.new.shown) and _CHECKPOINTS.search(each.name):
            message = (
                f"the name of {each.name} depends on the parallel layout, so it now points to a different "
                "path"
            )
            hint = "To resume, move the checkpoint there, or write the old path explicitly."
            yield Finding("checkpoint-moves", "warning", message, each.position, hint)


def _followers(original: Editor, edited: Editor) -> Iterator[Finding]:
    """Settings that the proof does not hold, and that the script computes from what was edited."""
    layout = [edited.reading.plan.get(key) for key in edited.reading.origins if weight(key) == "layout"]
    for name, was in original.stated.items():
        now = edited.stated.get(name)
        is_proved = any(weight(key) != "reporting" for key in was.keys)
        if now is None or is_proved or was.role in ("inert", "default") or same(was.value, now.value):
            continue
        if isinstance(now.value, str) and number(now.value) is None:
            continue
        if was.role in ("argument", "unknown") and not (
            _LAYOUT.search(name) and any(same(now.value, value) for value in layout)
        ):
            message = f"{name} goes from {was.value} to {now.value} with the layout"
            yield Finding(
                "follows-ranks", "warning", message, was.position, "Check that training stays the same."
            )


def _unknown_followers(original: Editor) -> Iterator[Finding]:
    for name, setting in original.stated.items():
        keys = [key for key in setting.keys if weight(key) == "training"]
        in_code = setting.position is not None and setting.position.path.endswith(".py")
        # In code, a count of steps nearly always goes back to a sampler's rank count, and rightly.
        if setting.value == UNKNOWN and keys and (not in_code or "optimizer.lr" in keys):
            found = sources(original.texts, original.places(name).uses())
            used = (
                n for s in found if s.depth <= _NEAR or not in_code for n in names(original.texts, s.span)
            )
            if count := next(filter(_COUNTS_RANKS.search, used), None):
                message = f"{name} is not known and is computed from {count}, so {keys[0]} may change"
                hint = "Give its inputs with --set, so that it can be kept."
                yield Finding("follows-ranks", "warning", message, setting.position, hint)


def _uncounted(original: Editor, after: Reading) -> Iterator[Finding]:
    before = original.reading
    old, new = before.plan.batch.accumulation, after.plan.batch.accumulation
    is_open = before.unknown_keys("schedule.") or (
        before.is_unknown("run.steps") and not before.plan.run.epochs
    )
    by_flags = any(
        name.startswith("-") and "batch.micro" in each.keys for name, each in original.stated.items()
    )
    if old not in (None, new) and is_open and not by_flags and before.plan.parallel.pipeline == 1:
        message = (
            f"gradient accumulation goes from {old} to {new}, and cfgx cannot determine the run's length "
            "or schedule"
        )
        hint = "Check that the script counts them in optimizer steps, not in the loader's batches."
        severity: Severity = "warning" if original.texts.paths("python") else "info"
        yield Finding("steps-unseen", severity, message, Position(before.path), hint)
