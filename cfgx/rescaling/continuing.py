"""Edits a rescaled job so that it goes on from the checkpoint that was converted for it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checkpoints.opening import locate_checkpoint
from cfgx.checks.resuming.places import find, is_written, newest, own_checkpoint
from cfgx.editing.changes import CannotEdit, Set
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_FILE
from cfgx.translator.launch.opening import OUTPUT_LINES, start_lines
from cfgx.translator.own_code import own_source
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import START, is_same_folder, loaded_checkpoint, takes_converted

UNIVERSAL = "checkpoint.load_universal"
_LOADS = re.compile(r"load(?!er)|resume", re.I)
_SUFFIX = re.compile(r"-step\d+-ranks\d+$")
_PASSED = 'OUTPUT_DIR="$OUTPUT_DIR"'


class Move(NamedTuple):
    """Where a run's checkpoint goes."""

    saved: Path
    """The folder that the run saves into. It is never written to."""
    step: Path
    converted: Path


def move_for(reading: Reading, saved: Path, step: Path, suffix: str) -> Move:
    """Into a written job's folder, which its containers mount. Else beside the old checkpoints."""
    if is_written(reading):
        return Move(saved, step, Path(reading.job.folder, f"checkpoint{suffix}"))
    named = saved if saved.name not in ("", "..") else saved.resolve()
    return Move(saved, step, named.with_name(_SUFFIX.sub("", named.name) + suffix))


def with_same_rows(before: Reading, editor: Editor, rows: int | None) -> Editor:
    """Megatron pads its vocabulary by the tensor size, and the padding rows are part of the trained model."""
    old, new = before.plan.parallel.tensor, editor.reading.plan.parallel.tensor
    if before.dialect != "megatron" or not (rows and old and new) or old == new:
        return editor
    if editor.reading.plan.model.vocab == rows:
        return editor
    multiple = next((each for each in (before.architecture.vocab_multiple * old, rows) if each % new == 0), 0)
    with suppress(CannotEdit):  # the conversion then says what comes of it
        return editor.set("--make-vocab-size-divisible-by", multiple // new) if multiple else editor
    return editor


def pointed_at(editor: Editor, move: Move, is_universal: bool) -> tuple[Editor, list[Finding]]:
    if is_written(editor.reading):
        return _with_start(editor, move.converted.name), []
    changes = _paths(editor, move)
    editor, findings = _with_changes(
        editor, [*changes, *[Set(UNIVERSAL, True)] * is_universal], move.converted
    )
    if not changes:
        findings.append(_no_setting(editor, move.converted))
    return editor, findings


def pointed_at_kept(editor: Editor, move: Move) -> tuple[Editor, list[Finding]] | None:
    """For a checkpoint that is not converted. None where the job cannot be made to load that step."""
    reading = editor.reading
    if is_written(reading):
        own = own_checkpoint(reading)
        return (editor, []) if own and move.step.resolve().is_relative_to(own.path.resolve()) else None
    is_trainer = reading.dialect == "huggingface"
    folder = move.step if is_trainer else move.saved
    if reading.dialect == "megatron" and (folder == move.step or locate_checkpoint(folder)[1] != move.step):
        return None
    if is_trainer and _resumes_from_newest(reading, folder):
        return editor, []
    paths = [each for each in _paths(editor, move._replace(converted=folder)) if each.setting != "--save"]
    if not paths:
        return editor, [_no_setting(editor, folder)]
    stated = {name: each.value for name, each in editor.stated.items()}
    changes = [each for each in paths if not _names(reading, stated.get(each.setting), folder, move.step)]
    return _with_changes(editor, changes, folder)


def _resumes_from_newest(reading: Reading, step: Path) -> bool:
    setting, place = loaded_checkpoint(reading), find(reading, reading.plan.checkpoint.folder, None)
    own = newest(place.path, "checkpoint-") if place and setting and setting.loads == "own" else None
    return own is not None and own.samefile(step)


def _no_setting(editor: Editor, folder: Path) -> Finding:
    message = f"the job has to load {folder}, and cfgx found no setting for that, so it would start at step 0"
    at = Position(editor.reading.path)
    return Finding("manual-step", "warning", message, at, "Make the train script load that checkpoint.")


def _with_changes(editor: Editor, changes: list[Set], folder: Path) -> tuple[Editor, list[Finding]]:
    at, findings = Position(editor.reading.path), []
    if changes and all(change.setting != "--save" for change in changes):
        message = f"the job is set to start from {folder} each time"
        is_universal = any(change.setting == UNIVERSAL for change in changes)
        hint = (
            "After the job has saved its own checkpoint, make it load that one"
            + f", and remove {UNIVERSAL}" * is_universal
        )
        findings.append(Finding("manual-restart", "warning", message, at, f"{hint}."))
    editor = editor.expecting(changes)
    for change in changes:
        try:
            editor = editor.apply(change)
        except CannotEdit as error:
            hint = f"Set {change.setting} to {change.value} yourself."
            findings.append(Finding("manual-step", "warning", f"the job is not yet ready: {error}", at, hint))
    if editor.reading.dialect == "huggingface" and _never_resumes(editor.reading):
        message = "the script calls train() without the checkpoint, so it would start at step 0"
        hint = "Call train(resume_from_checkpoint=args.resume_from_checkpoint)."
        findings.append(Finding("manual-step", "warning", message, at, hint))
    return editor, findings


def _never_resumes(reading: Reading) -> bool:
    """The Trainer does not read that argument by itself."""
    script = own_source(reading.job)
    return script is not None and ".train()" in script.text and "resume_from_checkpoint" not in script.text


def _paths(editor: Editor, move: Move) -> list[Set]:
    reading, converted = editor.reading, _spelt(editor, move)
    if reading.dialect == "megatron":  # it then resumes by itself, and leaves the old checkpoints as they are
        has_torch_format = (
            "--ckpt-format" in editor.stated and editor.stated["--ckpt-format"].value == "torch"
        )
        return [
            Set("--load", converted),
            *([Set("--save", converted)] if _saves_where_it_resumes(editor, move) else []),
            *([Set("--auto-detect-ckpt-format", True)] if has_torch_format else []),
            *(Set(flag, False) for flag in ("--finetune", "--no-load-optim") if flag in editor.stated),
        ]
    if reading.dialect == "huggingface":
        return [Set("--resume_from_checkpoint", converted)]
    return [
        Set(name, converted)
        for name, each in editor.stated.items()
        if _LOADS.search(name) and _names(reading, each.value, move.saved, move.step)
    ]


def _saves_where_it_resumes(editor: Editor, move: Move) -> bool:
    checkpoint = editor.reading.plan.checkpoint
    if "--save" not in editor.stated:
        return False
    is_own = checkpoint.load is None or is_same_folder(checkpoint.load, checkpoint.folder)
    return is_own or _names(editor.reading, checkpoint.folder, move.saved)


def _names(reading: Reading, value: object, *folders: Path) -> bool:
    place = find(reading, value, None)
    return place is not None and any(map(place.path.samefile, folders))


def _spelt(editor: Editor, move: Move) -> str:
    """Beside the job's own spelling of the old folder, since it is not known where the job is started."""
    for each in editor.stated.values():
        if _names(editor.reading, each.value, move.saved) and Path(each.value).name == move.saved.name != "":
            beside = Path(each.value).with_name(move.converted.name)
            if _names(editor.reading, os.fspath(beside.parent), move.converted.parent):
                return os.fspath(beside)
    return os.path.abspath(move.converted)


def _with_start(editor: Editor, name: str) -> Editor:
    job = editor.reading.job
    script = job.beside(LAUNCH_FILE)
    lines = script.text.split("\n") if script else []
    if script is None or not takes_converted(job) or OUTPUT_LINES[0] not in lines:
        message = (
            "this job was written by an older cfgx, or edited, and cannot start from a converted checkpoint"
        )
        hint = "Convert the source again: `cfgx convert` accepts --to-world-size and --checkpoint."
        raise CfgxError("cannot-edit", message, Position(editor.reading.path), hint)
    own = [line for line in OUTPUT_LINES if line in lines]
    lines = [line for line in lines if not line.startswith((f"export {START}=", start_lines(name)[1]))]
    at = lines.index(own[-1]) + 1
    text = "\n".join([*lines[:at], *start_lines(name)[: len(own)], *lines[at:]])
    passed = f'{START}="${START}"'
    if passed not in text:
        text = text.replace(f" {_PASSED}", f" {_PASSED} {passed}")
    return editor.having({script.path: text})
