"""Edits a rescaled job so that it goes on from the checkpoint that was converted for it."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from cfgx.base.findings import CfgxError, Finding
from cfgx.base.values import Position
from cfgx.checks.resuming.places import find, is_written
from cfgx.editing.changes import CannotEdit, Set
from cfgx.editing.editor import Editor
from cfgx.job.job import LAUNCH_FILE
from cfgx.translator.launch.opening import OUTPUT_LINES, start_lines
from cfgx.translator.reading import Reading
from cfgx.translator.resuming import START, is_same_folder, takes_converted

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
    at, findings = Position(editor.reading.path), []
    changes = _paths(editor, move)
    if not changes:
        message = f"the job has to load {move.converted}, and cfgx sees no setting for that"
        findings.append(Finding("manual-step", "warning", message, at, "Point the train script at it."))
    if is_universal:
        changes.append(Set(UNIVERSAL, True))
    if changes and all(change.setting != "--save" for change in changes):
        message = "the job is set to start from the converted checkpoint each time"
        hint = "Once it has saved its own, point it at that" + f", and remove {UNIVERSAL}" * is_universal
        findings.append(Finding("manual-restart", "warning", message, at, f"{hint}."))
    editor = editor.expecting(changes)
    for change in changes:
        try:
            editor = editor.apply(change)
        except CannotEdit as error:
            hint = f"Set {change.setting} to {change.value} yourself."
            findings.append(Finding("manual-step", "warning", f"the job is not yet ready: {error}", at, hint))
    return editor, findings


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
        hint = "Write it anew: `cfgx convert` takes --to-world-size and --checkpoint."
        raise CfgxError("cannot-edit", message, Position(editor.reading.path), hint)
    own = [line for line in OUTPUT_LINES if line in lines]
    lines = [line for line in lines if not line.startswith((f"export {START}=", start_lines(name)[1]))]
    at = lines.index(own[-1]) + 1
    text = "\n".join([*lines[:at], *start_lines(name)[: len(own)], *lines[at:]])
    passed = f'{START}="${START}"'
    if passed not in text:
        text = text.replace(f" {_PASSED}", f" {_PASSED} {passed}")
    return editor.having({script.path: text})
