"""The counts of a front end's own command, which starts the ranks itself."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING

from cfgx.base.edits import TextEdit
from cfgx.base.findings import Finding
from cfgx.editing import shell_text
from cfgx.editing.changes import CannotEdit
from cfgx.editing.editor import Editor
from cfgx.editing.tracing import Proposal
from cfgx.job.launch.front_ends import COMMANDS
from cfgx.rescaling.limits import visible_devices
from cfgx.rescaling.shapes import NodeShape

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

BY_ACCELERATE = ("axolotl", "trl")
"""These hand their counts to Accelerate. The others take them from variables."""
_VARIABLES = {"ranks_per_node": "NPROC_PER_NODE", "nodes": "NNODES"}
_FLAGS = {"world": "--num_processes", "nodes": "--num_machines"}


def front_end_name(launch: Launch | None) -> str:
    """Empty unless the launcher is a front end's command."""
    return COMMANDS[launch.launcher].name if launch and launch.launcher in COMMANDS else ""


def added_counts(editor: Editor, field: str, wanted: int) -> Iterator[Proposal]:
    """For a count that the command leaves to its default."""
    name = front_end_name(editor.reading.job.chosen)
    if name in BY_ACCELERATE:
        yield from _appended(editor, f"{_FLAGS[field]} {wanted}") if field in _FLAGS else ()
    elif name and field in _VARIABLES:
        yield from _prefixed(editor, f"{_VARIABLES[field]}={wanted}")


def with_count_of_its_file(editor: Editor, world: int) -> Editor:
    """A count that the launcher does not show: Ray's workers, or that of Accelerate's config in TRL's."""
    origin = editor.reading.origins["parallel.world"]
    with suppress(CannotEdit):
        if (
            origin.setting
            and (found := editor.set(origin.setting, world)).reading.plan.parallel.world == world
        ):
            return found
    added = added_counts(editor, "world", world)
    return editor.first(added, lambda tried, _: tried.reading.plan.parallel.world == world) or editor


def with_torchrun_forced(editor: Editor) -> Editor:
    """On one GPU LLaMA-Factory starts no torchrun unless it is told to, and DeepSpeed needs one."""
    launch = editor.reading.job.chosen
    is_alone = front_end_name(launch) == "llamafactory" and editor.reading.plan.parallel.world == 1
    if (
        not is_alone
        or _is_forced(editor)
        or not any(name.lstrip("-") == "deepspeed" for name in editor.stated)
    ):
        return editor
    return editor.first(_prefixed(editor, "FORCE_TORCHRUN=1"), lambda tried, _: _is_forced(tried)) or editor


def spare_devices(original: Editor, editor: Editor, old: NodeShape, new: NodeShape) -> Iterator[Finding]:
    """ms-swift spreads each rank's model over the GPUs that no rank takes."""
    launch = editor.reading.job.chosen
    before, after = old.ranks_per_node, new.ranks_per_node
    if launch is None or front_end_name(launch) != "ms_swift" or not before or not after:
        return
    gpus = visible_devices(editor)
    is_split = (visible_devices(original) or before) >= 2 * before
    if (gpus or before) >= 2 * after and not is_split:
        message = "where ms-swift sees two or more GPUs for each rank, it splits the model over them"
        hint = f"On a machine with more than {after} GPUs, name that many in CUDA_VISIBLE_DEVICES."
        yield Finding("manual-step", "error" if gpus else "warning", message, launch.position, hint)


def _is_forced(editor: Editor) -> bool:
    launch = editor.reading.job.chosen
    return launch is not None and "FORCE_TORCHRUN" in launch.environment


def _commands(editor: Editor, rest: str = "") -> Iterator[tuple[str, re.Match[str]]]:
    launch = editor.reading.job.chosen
    assert launch is not None
    programs = "|".join(map(re.escape, COMMANDS[launch.launcher].programs))
    pattern = rf"(?<![\w./-])(?:{programs})(?:\s|\\\n)+{re.escape(launch.script.shown)}\b{rest}"
    for path in editor.texts.paths("shell"):
        yield from ((path, match) for match in shell_text.in_code(editor.texts.text[path], pattern))


def _prefixed(editor: Editor, assignment: str) -> Iterator[Proposal]:
    for path, match in _commands(editor):
        text = editor.texts.text[path]
        start = len(re.sub(r"(?:\b(?:nohup|exec|time|srun|uv run) +)+\Z", "", text[: match.start()]))
        yield Proposal([TextEdit(path, start, start, f"{assignment} ")])


def _appended(editor: Editor, flag: str) -> Iterator[Proposal]:
    """axolotl takes the launcher's options after `--`."""
    for path, match in _commands(editor, r"(?:(?!\d>)[^\n\\;&|>#]|\\\n)*"):
        end = match.start() + len(match[0].rstrip())
        is_open = front_end_name(editor.reading.job.chosen) == "trl" or re.search(r"\s--\s", match[0])
        yield Proposal([TextEdit(path, end, end, f" {flag}" if is_open else f" -- {flag}")])
