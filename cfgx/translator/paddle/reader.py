"""A Paddle job as it will really run."""

from __future__ import annotations

from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.job.pins import find_pin
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.draft import Draft
from cfgx.translator.objective import KIND, ORDER, kind_named_by, read_task_arguments
from cfgx.translator.paddle.arguments import PaddleArguments
from cfgx.translator.paddle.command_line import find_command_line
from cfgx.translator.paddle.driver_input import PaddleInput
from cfgx.translator.paddle.job import PaddleJob
from cfgx.translator.paddle.programs import TITLES, PaddleProgram, choose_program, release_of
from cfgx.translator.paddle.script import PaddleScript

_STAND_INS: dict[str, PlanKey] = {"optimizer": "optimizer.name", "schedule": "schedule.decay"}


def read(job: Job, draft: Draft) -> PaddleJob:
    line = find_command_line(job)
    script = PaddleScript(line.script, job.files)
    pinned = job.release or ("formers" if find_pin(job.files, job.folder, "paddleformers") else None)
    program = choose_program(line, script, pinned)
    draft.release = release_of(program, pinned)
    args = PaddleArguments(draft, line, script, draft.release)
    if program != "formers-cli" and (program != "trainer" or not script.text):
        where = line.launch.script.position if line.launch else None
        draft.assume(f"the arguments are read as {TITLES[program]} reads them", where)
    if line.launch and script.source and "gradient_merge" in script.text:
        setting = draft.state("train script", line.launch.script.shown, Position(script.source.path))
        draft.mark(setting, "outside", "you must port its code yourself")
    for word in line.loose:
        if isinstance(word.value, Unknown):
            may_set_batch = "batch" in word.shown.lower()  # as in $BATCH_ARGS
            about: tuple[PlanKey, ...] = ("batch.global",) if may_set_batch else ()
            draft.assume(f"cfgx assumes that {word.shown:.60} adds no argument", word.position, about=about)
    shortfall = unknown_scheduler = None
    if program.startswith(("ernie", "gpt")):
        from cfgx.translator.paddle.pretraining import read_pretraining

        shortfall = read_pretraining(args, program)
    else:
        from cfgx.translator.paddle.trainer import read_trainer

        unknown_scheduler = read_trainer(args, program)
    _read_objective(args, program)
    return PaddleJob(
        driver_input=_driver_input(args, program),
        program=program,
        arguments=args,
        batch_shortfall=shortfall,
        unknown_scheduler=unknown_scheduler,
    )


def _read_objective(args: PaddleArguments, program: PaddleProgram) -> None:
    draft = args.draft
    named = {name: args.setting(name) for name in args.stated}
    for setting in args.settings("model_name_or_path", "config_name", "model_type", "continue_training"):
        if not setting.keys:
            draft.mark(setting, "outside", "names the model that you give the output", topic="weights")
    if program.startswith("ernie") or (program == "trainer-encoder" and draft.plan.model.family == "bert"):
        draft.put(KIND, "masked-lm", how="set by the program")
        draft.put(ORDER, args.value("binary_head") is not False, args.setting("binary_head"))
    elif program.startswith("gpt") or program == "trainer-pretraining":
        draft.put(KIND, "next-token", how="set by the program")
    elif args.line.launch and (kind := kind_named_by(args.line.launch.script.shown)):
        draft.put(KIND, kind, how="set by the program")
    read_task_arguments(draft, named)


def _driver_input(args: PaddleArguments, program: PaddleProgram) -> PaddleInput:
    draft = args.draft
    unread = [each.name for each in draft.settings.values() if each.keys and isinstance(each.value, Unknown)]
    return {
        "driver": "paddle",
        "program": program,
        "arguments": args.texts(),
        "steps": draft.get("run.steps") if draft.origins["run.steps"].kind == "given" else None,
        "updates_every_pass": args.script.updates_every_pass,
        "unknown": [part for part, key in _STAND_INS.items() if isinstance(draft.get(key), Unknown)],
        "gaps": [f"these values are not known, so defaults ran: {', '.join(unread)}"] if unread else [],
    }
