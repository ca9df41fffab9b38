"""What asks for the machines around the launcher: #SBATCH lines, srun's options and WORLD_SIZE."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from cfgx.base.edits import splice_files
from cfgx.base.findings import Finding
from cfgx.base.values import Position
from cfgx.editing.editor import Editor
from cfgx.editing.shell_text import word_end
from cfgx.editing.spans import Span, line_offsets
from cfgx.editing.tracing import proposals
from cfgx.rescaling.shapes import NodeShape, shape_of
from cfgx.translator.read import TRAIN_PROGRAM

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.syntax.shell import Directive, Word

_BY_RANK = ("srun", "mpirun")
"""These start each rank themselves. With any other launcher, Slurm starts one of it on each node."""
_SHORT = {"nodes": "N", "ntasks": "n", "gpus": "G"}
_ROOM = {"nodes": "nodes", "gpus": "world", "gres": "ranks_per_node", "gpus-per-node": "ranks_per_node"}


def edit_directives(editor: Editor, launch: Launch, old: NodeShape, new: NodeShape) -> Editor:
    """Before the launcher's counts, which may be computed from what Slurm sets."""
    edits = []
    for directive in editor.reading.job.shell.sbatch.values():
        if (counts := _counts(directive, launch, old, new)) is not None:
            for span in _written(editor, directive)[:1]:
                value = re.sub(rf"(?<![\w.]){counts[0]}(?![\w.:])", str(counts[1]), editor.texts.of(span))
                edits.append(span.replaced_by(value))
    return editor.having(splice_files(editor.texts.text, edits))


def edit_copies(
    original: Editor, editor: Editor, old: NodeShape, new: NodeShape
) -> tuple[Editor, list[Finding]]:
    """The counts that stand beside the launcher's and have not followed them. One that stays is an error."""
    launch = original.reading.job.chosen
    assert launch is not None
    findings = []
    for name, directive in _srun(original).items():
        if (counts := _counts(directive, launch, old, new)) is not None:
            uses = _written(editor, _srun(editor).get(name, directive))
            found = _follow(editor, partial(_srun_count, name), uses, counts[1])
            findings += [] if found else [_stale(f"srun's --{name}", counts[1], directive.position)]
            editor = found or editor
    # Other launchers set it for their ranks, and some clusters count nodes with it.
    if launch.launcher in _BY_RANK and new.world and _world_size(original) == (old.world or 0):
        uses = list(editor.texts.definitions("WORLD_SIZE", Span(editor.reading.path, 0, 0, "shell")))
        found = _follow(editor, _world_size, uses, new.world)
        findings += [] if found else [_stale("WORLD_SIZE", new.world, launch.position)]
        editor = found or editor
    return _with_program_count(editor, new), findings


def _with_program_count(editor: Editor, new: NodeShape) -> Editor:
    """The train.py that is written for Megatron refuses any other rank count than its WORLD_SIZE."""
    if editor.reading.dialect != "megatron" or not new.world:
        return editor
    texts = editor.texts
    programs = (
        texts.python(path) for path in texts.paths("python") if os.path.basename(path) == TRAIN_PROGRAM
    )
    spans = (span for program in programs for span in program.definitions.get("WORLD_SIZE", ()))
    edits = [span.replaced_by(str(new.world)) for span in spans if texts.of(span).isdecimal()]
    return editor.having(splice_files(texts.text, edits)) if edits else editor


def is_scheduled(editor: Editor) -> bool:
    """Whether Slurm, as the script asks it to, starts the launcher on each node."""
    return bool({"nodes", "ntasks"} & {*editor.reading.job.shell.sbatch, *_srun(editor)})


def _counts(directive: Directive, launch: Launch, old: NodeShape, new: NodeShape) -> tuple[int, int] | None:
    """The number in a Slurm option and what it has to become, where it counts nodes, ranks or their GPUs."""
    from cfgx.syntax.shell import slurm

    stated = slurm.count(directive)
    for field in _meanings(directive.name, launch, old):
        before, after = getattr(old, field), getattr(new, field)
        # An allocation may be larger than the job, until the job outgrows it.
        is_outgrown = directive.name in _ROOM and stated and before and after and before < stated < after
        if stated and after and (stated == before or is_outgrown):
            return stated, after
    return None


def _meanings(name: str, launch: Launch, old: NodeShape) -> Iterator[str]:
    by_rank = launch.launcher in _BY_RANK
    if name in _ROOM:
        yield _ROOM[name]
    elif name == "ntasks":
        yield from ("world",) if by_rank else ("nodes", "world")
    elif (name == "ntasks-per-node" and (by_rank or old.ranks_per_node != 1)) or (
        name == "gpus-per-task" and not by_rank
    ):
        yield "ranks_per_node"


def _written(editor: Editor, directive: Directive) -> list[Span]:
    """Where an option's value stands on its line."""
    path, name = directive.position.path, directive.name
    if path not in editor.texts.text:
        return []
    text = editor.texts.text[path]
    start, end = line_offsets(text)[directive.position.line - 1 :][:2]
    long = {"nodes": "nodes?", "ntasks-per-node": "n?tasks-per-node"}.get(name, name)
    option = rf"(?<![\w-])(?:--{long}(?:=| +)" + (rf"|-{_SHORT[name]}=? *)" if name in _SHORT else ")")
    found = re.compile(option).finditer(text, start, end)
    return [Span(path, each.end(), word_end(text, each.end()), "shell") for each in found]


def _srun(editor: Editor) -> dict[str, Directive]:
    """The options of the srun that starts the launcher, or the ranks."""
    from cfgx.job.launch.launchers import program, read_options
    from cfgx.syntax.shell import slurm

    words = launch_words(editor)
    for after in (words[at + 1 :] for at, word in enumerate(words) if program(word) == "srun"):
        return slurm.options(after[: read_options(after, 0)[1]])
    return {}


def launch_words(editor: Editor) -> list[Word]:
    """The words of the job's command up to its train script, with those of the commands that wrap it."""
    job = editor.reading.job
    for command in job.shell.commands:
        for at, word in enumerate(command.words):
            if job.chosen and word is job.chosen.script:
                return [*command.outer, *command.words[: at + 1]]
    return []


def _srun_count(name: str, editor: Editor) -> int | None:
    from cfgx.syntax.shell import slurm

    return slurm.count(_srun(editor).get(name))


def _world_size(editor: Editor) -> int | None:
    launch = editor.reading.job.chosen
    word = launch.environment.get("WORLD_SIZE") if launch else None
    return int(word.shown) if word and re.fullmatch(r"[0-9]{1,9}", word.shown) else None


def _follow(
    editor: Editor, count: Callable[[Editor], int | None], uses: list[Span], wanted: int
) -> Editor | None:
    if count(editor) == wanted:
        return editor
    kept = {name: each.value for name, each in editor.stated.items() if each.keys}

    def accepts(tried: Editor, _: object) -> bool:
        is_alone = all(name in tried.stated and tried.stated[name].value == v for name, v in kept.items())
        return count(tried) == wanted and is_alone and shape_of(tried.reading) == shape_of(editor.reading)

    return editor.first(proposals(editor.texts, uses, count(editor), wanted), accepts)


def _stale(what: str, wanted: int, position: Position) -> Finding:
    message = f"{what} must match the new number of GPUs, but cfgx cannot edit it safely"
    return Finding("manual-step", "error", message, position, f"Set it to {wanted}.")
