"""Finds the arguments of a Trainer job: on its launch line, in its file of arguments, or in its code."""

from __future__ import annotations

import re
import shlex
from typing import TYPE_CHECKING

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.syntax.shell.results import Word
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.draft import Draft
from cfgx.translator.huggingface import (
    CONSTRUCTS,
    SURE,
    launch_score,
    loops_on_accelerate,
    stated,
)
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.argument_files import with_argument_files
from cfgx.translator.huggingface.arguments import TrainerArguments, key_of
from cfgx.translator.huggingface.front_end import TrainerFrontEnd
from cfgx.translator.huggingface.launches import argument_file
from cfgx.translator.huggingface.program import TrainerProgram
from cfgx.translator.written_trainer import is_written_program, users_part

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

ARGUMENTS_INPUT = "arguments"


def gather_arguments(
    job: Job, draft: Draft, launch: Launch | None, launcher: Accelerate, front: TrainerFrontEnd | None
) -> TrainerArguments:
    script = users_part(job.script(launch)) if launch else None
    if launch is not None and launch.is_module and front is None:
        script = job.module(launch)
    source = job.source if job.kind == "python" else script
    program = TrainerProgram(job.files, source, launch.launcher if launch else "")
    found: list[stated.StatedArgument] = []
    hidden: Unknown | None = None
    run = None
    parses = launch is not None and re.search(r"\b(?:HfArgument|Trl)Parser\(", program.text)
    if source is not None and CONSTRUCTS.search(source.text) and not parses:
        found, hidden, run = stated.from_python(job, source, launch)
    elif launch is not None:
        found, hidden = _from_launch(job, front.own_launch(launch) if front else launch, program)
    elif job.kind == "flags":
        found = list(stated.from_flags(_bare_words(job)))
    elif not launcher.is_used and job.kind != "python":
        found = list(stated.from_table(stated.load_document(job.source)))
        hidden = job.form.unseen if job.form else None
    else:
        hidden = Unknown("cannot find the Trainer's arguments", Position(job.source.path))
    # An edit to a written train.py is found by comparing it with what was written.
    if not (launch and is_written_program(job.script(launch))) and program.may_change_training():
        from cfgx.translator.huggingface.changes import read_changes

        read_changes(job, launch, program, found, run, is_partial=hidden is not None)
    if front is not None:
        front = front.variant(found)
        found, hidden = front.gather(found, hidden)
        front.hidden = hidden
    args = TrainerArguments(draft, found, program, hidden, front)
    for word in args.loose:
        hint = (
            f"Give --set {word.inputs[0]}=VALUE."
            if word.inputs
            else "Write those arguments directly in the command."
        )
        draft.assume(
            "cfgx assumes that a part of the command that it cannot determine adds no argument: "
            f"{word.reason}",
            word.position,
            hint,
            about=keys_suggested_by(word.reason),
        )
    return args


def _from_launch(
    job: Job, launch: Launch, program: TrainerProgram
) -> tuple[list[stated.StatedArgument], Unknown | None]:
    words, unread = with_argument_files(job, launch, program)
    flags = list(stated.from_flags(words))
    named = argument_file(job, launch)
    if named is not None:
        word, source = named
        if given := job.files.read(job.given.get(ARGUMENTS_INPUT, "")):
            job.used.add(ARGUMENTS_INPUT)
        flags = [each for each in flags if each.name not in ("config", "config_file")]
        if (source := given or source) is None:
            reason = f"the file of arguments {word.shown} {launch.why_unread(word)}"
            return flags, Unknown(reason, word.position, (ARGUMENTS_INPUT,))
        written = launch.written_file(word)
        flags[:0] = stated.from_table(stated.load_document(source, written.holes if written else None))
    is_accelerated = launch.launcher == "accelerate" or loops_on_accelerate(program.text)
    if is_accelerated and launch_score(job, launch) < SURE:
        # A loop of the script's own may mean something else by the same names.
        return [], Unknown(
            "cannot confirm that the script uses the Trainer, so this depends on its own code",
            launch.position,
        )
    if named is None and program.ignores_command_line():
        reason = "the train script takes the Trainer's arguments from a file or a dict, not from its flags"
        return [], Unknown(reason, launch.position)
    first = launch.arguments[0].value if launch.arguments and named is None else None
    if isinstance(first, Unknown) and not any(key_of(each.name) for each in flags):
        return flags, first
    return flags, unread


def _bare_words(job: Job) -> list[Word]:
    words = []
    for number, line in enumerate(job.source.text.split("\n"), 1):
        position = Position(job.source.path, number)
        try:
            words += [
                Word((text,), position) for text in shlex.split(line.rstrip().rstrip("\\"), comments=True)
            ]
        except ValueError as error:
            raise CfgxError("shell-syntax", str(error).lower(), position, "Close the quote.") from None
    return words
