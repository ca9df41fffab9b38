"""A Megatron job as it will really run."""

from __future__ import annotations

import posixpath

from cfgx.base.values import Unknown
from cfgx.job.job import Job
from cfgx.schemas import releases
from cfgx.syntax.shell import Word
from cfgx.translator.assumptions import keys_suggested_by
from cfgx.translator.draft import Draft
from cfgx.translator.megatron import is_ms_swift, read_batch, read_layout, read_model, read_training
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.command_line import CommandLine, find_command_line
from cfgx.translator.megatron.flags import MegatronFlag, split
from cfgx.translator.megatron.idle_flags import mark_idle_flags
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.megatron.own_parser import forget_defaults, own_parser
from cfgx.translator.megatron.program import MegatronProgram
from cfgx.translator.megatron.read_data import read_data
from cfgx.translator.megatron.read_objective import mark_unmodelled_masks, read_objective
from cfgx.translator.megatron.read_reporting import read_reporting
from cfgx.translator.megatron.read_schedule import read_schedule
from cfgx.translator.megatron.release import choose_release
from cfgx.translator.megatron.strangers import report_strangers
from cfgx.translator.megatron.upgrade import Upgrade

ENTRY = "entry.py"
_YAML = "--yaml-cfg"
_STATE_A_MODEL = ("--hidden-size", "--num-attention-heads")


def read(job: Job, draft: Draft) -> MegatronJob:
    if is_ms_swift(job):
        from cfgx.translator.megatron import ms_swift_reader

        return ms_swift_reader.read(job, draft)
    line = find_command_line(job, draft)
    wrapper, script, words = _unwrap(line)
    flags, loose, hidden = _read_flags(job, draft, line, words)
    source = job.script(line.launch._replace(script=script)) if line.launch and script else None
    program = MegatronProgram(script, source, job.files, job.folder)
    name = program.acts_as
    draft.release = choose_release(draft, flags, job.release)
    pinned = job.release is not None and releases.resolve("megatron", job.release) == draft.release
    args = MegatronArguments(
        draft,
        [*program.default_flags(flags), *flags],
        loose,
        draft.release,
        hidden,
        pinned=pinned,
        parser_is_known=pinned and program.uses_common_parser(flags),
    )
    args.form = job.form
    if script:
        draft.state("program", program.name, script.position)
    engine = None
    if args.flag("--deepspeed"):
        from cfgx.translator.megatron.read_engine import MegatronDeepSpeed

        engine = MegatronDeepSpeed(job, args, line)

    read_model.read_model(args, name)
    read_layout.read_world(args, line.launch)
    read_layout.read_parallelism(args)
    read_layout.read_recompute(args)
    read_model.read_vocabulary(args)
    if engine:
        engine.offer_batch()
    read_batch.read_batch(args)
    clock = read_batch.Clock(args, engine.sequence() if engine else draft.get("model.sequence"))
    read_batch.read_length(args, clock, by_epochs=name == "main.py")
    read_training.read_optimizer(args)
    read_training.read_fp8(args)
    args.take("run.seed", "--seed")
    entry = _read_wrapper(job, args, line, wrapper)
    if not draft.has("schedule.decay") or draft.origins["schedule.decay"].kind == "given":
        read_schedule(args, clock)
    if engine:
        engine.count_steps()
        engine.read()
    else:
        read_training.read_precision(args)
        read_training.read_clipping(args)
        read_layout.read_sharding(args)
    mark_idle_flags(args)
    read_objective(args, name)
    read_data(job, args, line, source.text if source else "")
    mark_unmodelled_masks(args)
    read_reporting(args)
    if args.flag("--load"):
        from cfgx.translator.megatron.read_loading import read_loading

        read_loading(job, args, source, line.launch.folder if line.launch else ".")
    if (unknown := own_parser(source, flags)) is not None:
        forget_defaults(draft, unknown)
    program.mark_own_flags(args)
    report_strangers(args, program)

    upgrade = Upgrade(args, draft.plan.parallel.world, engine.as_flags() if engine else None)
    if wrapper is not None and entry is None:
        upgrade.gaps.append(f"{wrapper.shown} was not run")
    if hidden is not None:
        upgrade.gaps.append(hidden.reason)
    environment = {name: word.value for name, word in line.environment.items() if isinstance(word.value, str)}
    return MegatronJob(
        driver_input={
            "driver": "megatron",
            "argv": upgrade.argv(),
            "upgrades": upgrade.upgrades,
            "gaps": upgrade.gaps,
            "unknown": list(dict.fromkeys(upgrade.unknown)),
            "entry": entry,
            "written_program": source.path if source and program.is_written else None,
            "family": draft.plan.model.family if all(map(args.flag, _STATE_A_MODEL)) else None,
            "environment": environment,
        },
        arguments=args,
        command_line=line,
        program=program,
        is_wrapped=wrapper is not None,
        has_yaml=job.kind == "yaml" or _names_yaml(words),
        deepspeed_config=None if engine is None or isinstance(engine.config, Unknown) else engine.config,
    )


def _names_yaml(words: list[Word]) -> bool:
    return any(word.prefix.partition("=")[0] == _YAML for word in words)


def _unwrap(line: CommandLine) -> tuple[Word | None, Word | None, list[Word]]:
    """The program that runs another (if any), the training program, and its arguments."""
    if line.launch is None:
        return None, None, line.words
    if line.words and line.words[0].shown.endswith(".py") and not line.words[0].prefix.startswith("-"):
        return line.launch.script, line.words[0], line.words[1:]
    return None, line.launch.script, line.words


def _read_flags(
    job: Job, draft: Draft, line: CommandLine, words: list[Word]
) -> tuple[list[MegatronFlag], list[Word], Unknown | None]:
    """The flags that count, the loose words, and why nothing is known if that is so."""
    flags, loose = split(words)
    config = next((flag for flag in reversed(flags) if flag.spelling == _YAML and flag.words), None)
    if config is None:
        return flags, loose, None
    for flag in flags:
        setting = draft.state(
            f"{flag.name} (command line)", [word.shown for word in flag.words], flag.position
        )
        draft.mark(setting, "inert", f"the file of {_YAML} replaces the command line")
    name = config.words[0]
    if line.launch is not None:
        written, path = line.launch.written_file(name), job.shell.locate(name, line.launch.folder)
        if written and written.unknown is not None:
            return [], [], written.unknown
        source = written.source if written else job.files.read(path or "")
    else:
        source = job.beside(name.shown)
    if source is None:
        return [], [], Unknown(f"the job is in {name.shown}, which is not found", config.position)
    from cfgx.translator.megatron.yaml_flags import read_yaml

    flags, loose = split(read_yaml(job, draft, source).words)
    return [flag for flag in flags if flag.spelling != _YAML], loose, None


def _read_wrapper(job: Job, args: MegatronArguments, line: CommandLine, wrapper: Word | None) -> str | None:
    """The path of the entry.py that the launch runs, if it is one that can be read."""
    if wrapper is None or line.launch is None:
        return None
    if posixpath.basename(wrapper.shown) != ENTRY:
        args.draft.assume(
            f"cfgx assumes that {wrapper.shown} runs the program unchanged",
            wrapper.position,
            about=keys_suggested_by(wrapper.shown),
        )
        return None
    from cfgx.translator.megatron.read_entry import read_entry

    return read_entry(job, args, line.launch)
