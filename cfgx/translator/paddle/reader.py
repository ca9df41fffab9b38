"""A Paddle job as it will really run."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.job.pins import find_pin
from cfgx.translator.draft import Draft
from cfgx.translator.paddle.arguments import Arguments
from cfgx.translator.paddle.command_line import find_command_line
from cfgx.translator.paddle.programs import TITLES, choose_program, release_of
from cfgx.translator.paddle.script import Script


def read(job: Job, draft: Draft) -> dict[str, Any]:
    line = find_command_line(job)
    script = Script(line.script, job.files)
    pinned = job.release or ("formers" if find_pin(job.files, job.folder, "paddleformers") else None)
    program = choose_program(line, script, pinned)
    draft.release = release_of(program, pinned)
    args = Arguments(draft, line, script, draft.release)
    draft.parts |= {"arguments": args, "program": program}
    if program != "formers-cli" and (program != "trainer" or not script.text):
        where = line.launch.script.position if line.launch else None
        draft.assume(f"the arguments are read as {TITLES[program]} reads them", where)
    if line.launch and script.source and "gradient_merge" in script.text:
        setting = draft.state("train script", line.launch.script.shown, Position(script.source.path))
        draft.mark(setting, "outside", "its code is yours to port")
    for word in line.loose:
        if isinstance(word.value, Unknown):
            draft.assume(f"{word.shown:.60} is taken to add no argument", word.position)
    if program.startswith(("ernie", "gpt")):
        from cfgx.translator.paddle.pretraining import read_pretraining

        read_pretraining(args, program)
    else:
        from cfgx.translator.paddle.trainer import read_trainer

        read_trainer(args, program)
    unread = [each.name for each in draft.settings.values() if each.keys and isinstance(each.value, Unknown)]
    gaps = [f"these values are not known, so defaults ran: {', '.join(unread)}"] if unread else []
    own = [part for part in ("optimizer.name", "schedule.decay") if isinstance(draft.get(part), Unknown)]
    steps = draft.get("run.steps") if draft.origins["run.steps"].kind == "given" else None
    return {
        "driver": "paddle",
        "program": program,
        "arguments": args.texts(),
        "steps": steps,
        "updates_every_pass": script.updates_every_pass,
        "unknown": [part.partition(".")[0] for part in own],
        "gaps": gaps,
    }
