"""Reads a Trainer job from its launch script, its file of arguments, its code, or an Accelerate YAML."""

from __future__ import annotations

import math
import os
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table, Unknown
from cfgx.job.job import LAUNCH_FILE, Job
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.shell.results import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.huggingface import (
    SCHEMA,
    entry_code,
    is_accelerate_config,
    launch_score,
    read_torch,
    read_training,
    stated,
)
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import TrainerArguments, truth
from cfgx.translator.huggingface.front_end import TrainerFrontEnd, front_end_named
from cfgx.translator.huggingface.gathering import gather_arguments
from cfgx.translator.huggingface.job import EngineKind, TrainerJob
from cfgx.translator.huggingface.launches import file_named, front_end_of
from cfgx.translator.huggingface.native import DriverArguments, launcher_input, stated_steps
from cfgx.translator.huggingface.own_arguments import (
    read_early_stopping,
    read_loaded_dtype,
    read_own_arguments,
    read_own_recompute,
)
from cfgx.translator.huggingface.program import RESUME
from cfgx.translator.huggingface.read_reporting import read_reporting
from cfgx.translator.huggingface.schedules import read_schedule
from cfgx.translator.pytorch.native import encode
from cfgx.translator.reading import Setting
from cfgx.translator.starting_weights import mark_start
from cfgx.translator.unread import LOOP, SCRIPT, mark_loop_code
from cfgx.translator.written_trainer import is_written_program

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.translator.huggingface.read_deepspeed import TrainerDeepSpeed

_MESH: dict[str, PlanKey] = {
    "parallelism_config_tp_size": "parallel.tensor",
    "parallelism_config_cp_size": "parallel.context",
    "parallelism_config_sp_size": "parallel.context",
    "tp_size": "parallel.tensor",
}
_MEGATRON: dict[str, PlanKey] = {
    "tp_degree": "parallel.tensor",
    "pp_degree": "parallel.pipeline",
    "context_parallel_size": "parallel.context",
    "expert_model_parallel_size": "parallel.expert",
    "num_micro_batches": "batch.accumulation",
    "gradient_clipping": "optimizer.clip_norm",
}
_FILLED_WHEN_PARSED: dict[str, PlanKey] = {
    "learning_rate": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    **{name: key for key, name in read_training.ADAM_ARGUMENTS.items()},
}


class _ChosenEngine(NamedTuple):
    """What runs the job, and what was read of its config."""

    kind: EngineKind
    deepspeed: TrainerDeepSpeed | None = None
    fsdp_config: dict[str, Setting] | None = None
    fsdp_version: int | None = None


def read(job: Job, draft: Draft) -> TrainerJob:
    launch, entry = _launch(job, draft)
    launcher = Accelerate(draft)
    if launch is not None and launch.launcher == "accelerate":
        launcher.read_launch(job, launch)
    elif job.kind in ("yaml", "json") and is_accelerate_config(job.source.text):
        launcher.read_table(stated.load_document(job.source))
    front = _front_end(job, draft, launch)
    if front is not None:
        front.read_launcher(launcher)
    program = job.script(launch) if launch else None
    program = program if is_written_program(program) else None
    args = gather_arguments(job, draft, launch, launcher, front)
    front = args.front_end
    _read_world(draft, launch, launcher)
    _find_model(job, launch, args)
    if program is not None and launch is not None:
        from cfgx.translator.huggingface.read_program import read_program

        read_program(job, args, program, launch)
    if front is None:
        read_own_arguments(args)
    else:
        _read_front_end(front)
    read_training.read_length(args)
    read_reporting(args, launch)
    tables: dict[str, Any] = {}
    accelerator = _section(job, launch, args, "accelerator_config", tables)
    if entry is not None:
        entry.read_choices(draft)
    kind, engine, fsdp_config, fsdp_version = _read_engine(job, launch, args, launcher, tables)
    steps = launcher.options.get("gradient_accumulation_steps")
    if args.hidden is not None and kind != "deepspeed" and steps and isinstance(steps.value, int):
        draft.take("batch.accumulation", steps)
    read_training.read_batch(
        args, accelerator, counted=kind == "megatron" and draft.has("batch.accumulation")
    )
    read_training.read_loss(args)
    read_training.read_recompute(args)
    read_own_recompute(args)
    unseen = _read_updates(args, engine, entry) if kind != "unseen" else ["optimizer", "schedule"]
    _read_script_changes(args, engine)
    if front is not None:
        front.finish(kind)
        _doubt_unseen_defaults(front)
    if engine is not None:
        engine.close()
    launcher.close({"deepspeed": "DEEPSPEED", "fsdp": "FSDP", "megatron": "MEGATRON_LM"}.get(kind, ""))
    _close(args, launcher)

    own = DriverArguments(args, tables)
    sizes = [launcher.options[name].value for name in _MESH if name in launcher.options]
    shared_ranks = math.prod(size for size in sizes if isinstance(size, int) and size > 0)
    if kind == "megatron":
        own.gaps.append("Accelerate's Megatron-LM engine was not run")
    if shared_ranks > 1:
        own.gaps.append("its tensor or context parallelism was not run")
    return TrainerJob(
        driver_input={
            "flags": own.flags,
            "fields": own.fields,
            "upgrades": own.upgrades,
            "gaps": own.gaps,
            "unknown": own.unknown + unseen,
            "shared_ranks": shared_ranks,
            "driver": "huggingface",
            "deepspeed": encode(engine.filling.original) if engine and not engine.is_generated else None,
            "deepspeed_from_launcher": not args.is_set("deepspeed"),
            "accelerate": launcher_input(launcher),
            "entry": entry.source.path if entry else None,
            "written_program": program.path if program else None,
            "fsdp_version": fsdp_version,
            "steps": stated_steps(args),
        },
        front_end=front,
        arguments=args,
        accelerate=launcher,
        engine=kind,
        deepspeed=engine,
        deepspeed_config=engine.config if engine else None,
        fsdp_config=fsdp_config or {},
        program=program,
    )


def _launch(job: Job, draft: Draft) -> tuple[Launch | None, entry_code.TrainerEntry | None]:
    if job.kind != "shell":
        return None, None
    scored = [(launch_score(job, launch), launch) for launch in job.launches]
    if not scored:
        hint = "Give the script that starts the Trainer, or the file of its arguments."
        raise CfgxError("no-launch", "the script starts no Python program", Position(job.source.path), hint)
    best = max(score for score, _ in scored)
    launch = job.choose([launch for score, launch in scored if score == best])
    script = job.script(launch)
    if script is not None and is_written_program(script) and entry_code.is_imported_by(script):
        entry = job.beside(entry_code.FILE)
        return launch, entry_code.TrainerEntry(job, entry) if entry else None
    if script is None or not entry_code.is_entry(script) or not launch.arguments:
        return launch, None
    inner = launch._replace(script=launch.arguments[0], arguments=launch.arguments[1:])
    return inner, entry_code.TrainerEntry(job, script)


def _front_end(job: Job, draft: Draft, launch: Launch | None) -> TrainerFrontEnd | None:
    signs = front_end_of(job, launch)
    if signs is None or signs.dialect != SCHEMA:
        return None
    return front_end_named(signs.name)(job, draft, launch)


def _read_front_end(front: TrainerFrontEnd) -> None:
    if model := front.own.get(front.model_argument):
        front.draft.mark(model, "outside", topic="weights")
        if not front.starts_anew:
            mark_start(front.draft, model)
    if front.sequence_argument and front.value(front.sequence_argument) is not None:
        front.draft.take("model.sequence", front.use(front.sequence_argument))
    front.read_own()


def _doubt_unseen_defaults(front: TrainerFrontEnd) -> None:
    """Where its arguments are not found, neither the launcher's default nor the Trainer's need hold."""
    keys: tuple[PlanKey, ...] = ("precision.dtype", "recompute.mode")
    for key in keys if front.hidden is not None else ():
        if not front.draft.has(key) or front.draft.origins[key].kind == "default":
            front.draft.put(key, front.hidden)


def _read_world(draft: Draft, launch: Launch | None, launcher: Accelerate) -> None:
    counts = [launcher.options.get(name) for name in ("num_processes", "num_machines")]
    if counts[0] is not None and (
        launch is None
        or launch.world == counts[0].value
        or (
            isinstance(launch.world, Unknown)
            and (isinstance(counts[0].value, Unknown) or not launcher.is_counted)
        )
    ):
        ranks, nodes = counts[0], counts[1].value if counts[1] else 1
        each = compute(
            lambda world, machines: world // machines if world % machines == 0 else None, ranks.value, nodes
        )
    elif launch is not None:
        ranks, each = (
            draft.state(f"{launch.launcher} ranks", launch.world, launch.world_position),
            launch.ranks_per_node,
        )
    else:
        return
    draft.take("parallel.world", ranks)
    draft.link("parallel.world", *filter(None, counts))
    if isinstance(each, int) and each > 0 and ranks.value == draft.plan.parallel.world:
        draft.put("parallel.ranks_per_node", each, ranks)
    for name, key in _MESH.items():
        if name in launcher.options and (launcher.value(name) != 1 or not draft.has(key)):
            draft.take(key, launcher.options[name])


def _find_model(job: Job, launch: Launch | None, args: TrainerArguments) -> None:
    """A local model folder's config.json stands in for `--model`."""
    for name in (args.front_end.model_argument,) if args.front_end else ("config_name", "model_name_or_path"):
        each = args.foreign.get(name)
        if job.model is None and each is not None and each.position and isinstance(each.value, str):
            job.model = file_named(job, launch, Word((f"{each.value}/config.json",), each.position))
    if job.model is None and os.path.basename(job.source.path) == LAUNCH_FILE:
        job.model = job.beside("model/config.json")


def _section(
    job: Job, launch: Launch | None, args: TrainerArguments, name: str, tables: dict[str, Any]
) -> dict[str, Setting]:
    """The keys of an argument that is a mapping or names a JSON file. An unread one is under ""."""
    if name not in args.stated or args.value(name) is None:
        return {}
    draft, whole, words = args.draft, args[name], args.stated[name].words
    preset = args.front_end.preset(name, whole.value, whole.position) if args.front_end else None
    table = preset or whole.value
    if not isinstance(table, Table):
        text = table if isinstance(table, Unknown) else str(table)
        word = words[0] if words else Word((text,), whole.position or Position(job.source.path))
        source, written = file_named(job, launch, word), launch.written_file(word) if launch else None
        why = launch.why_unread(word) if launch else "is not found"
        missing = Unknown(f"the file {word.shown} of {whole.name} {why}", whole.position)
        holes = written.holes if written else None
        table = stated.load_document(source, holes) if source else missing
    tables[name] = table
    if isinstance(table, Unknown):
        return {"": draft.default(f"{whole.name} (file)", table)}
    draft.mark(whole, "default", "each of its keys is listed separately")
    found = {}
    for key, value in table.items():
        renames = args.front_end.renames if args.front_end else {}
        known = schema(SCHEMA).get(renames.get(f"{name}.{key}", f"{name}.{key}"))
        setting = draft.state(
            f"{name}.{key}", value, table.where(key), schema_key=known.name if known else ""
        )
        if known is None and name == "fsdp_config":
            draft.mark(setting, "inert", "the Trainer has no such key, and ignores it")
        found[known.dest if known else str(key)] = setting
    return found


def _read_engine(
    job: Job, launch: Launch | None, args: TrainerArguments, launcher: Accelerate, tables: dict[str, Any]
) -> _ChosenEngine:
    draft = args.draft
    kind, chosen = launcher.engine()
    if args.is_set("tp_size"):
        draft.put("parallel.tensor", compute(max, 1, args.value("tp_size")), args["tp_size"])
    may_be_named = args.hidden is not None and "fsdp" not in args.stated and not launcher.is_used
    if args.is_set("deepspeed") or kind == "DEEPSPEED" or isinstance(kind, Unknown) or may_be_named:
        from cfgx.translator.huggingface import read_deepspeed

        draft.link("sharding.stage", *chosen)
        args.ignore("DeepSpeed runs the job", "fsdp", "fsdp_config")
        table: Table | Unknown | None = kind if isinstance(kind, Unknown) else args.hidden
        if args.is_set("deepspeed") or kind == "DEEPSPEED":
            table = read_deepspeed.load_config(job, launch, args, launcher)
        if isinstance(table, Unknown):
            read_deepspeed.read_unseen(args, launcher, table)
            return _ChosenEngine("unseen")
        engine = read_deepspeed.TrainerDeepSpeed(job, args, launcher, table)
        engine.read_layout()
        engine.read_engine()
        return _ChosenEngine("deepspeed", engine)
    on_cpu = read_torch.runs_on_cpu(args, launcher) is not None
    name: EngineKind = "fsdp" if not on_cpu and (args.is_set("fsdp") or kind == "FSDP") else "ddp"
    fsdp_config, fsdp_version = None, None
    if name == "fsdp" and args.is_set("fsdp"):
        draft.link("sharding.stage", *chosen)
        fsdp_config = _section(job, launch, args, "fsdp_config", tables)
        exported = launch.environment.get(read_torch.STRATEGY_VARIABLE) if launch else None
        fsdp_version = read_torch.read_trainer_fsdp(args, fsdp_config, launcher, exported)
    elif name == "fsdp":
        read_torch.read_launcher_fsdp(args, launcher, chosen)
    elif kind == "MEGATRON_LM":
        name = "megatron"
        _read_megatron(draft, launcher, chosen)
    elif args.is_set("sharded_ddp"):
        options = args["sharded_ddp"]
        draft.put(
            "sharding.stage", compute(lambda text: 3 if "zero_dp_3" in text else 2, options.value), options
        )
    else:
        draft.put("sharding.stage", 0, *chosen)
    if not args.is_set("fsdp") or on_cpu:
        names = ("fsdp", "fsdp_config", "fsdp_min_num_params", "fsdp_transformer_layer_cls_to_wrap")
        args.ignore(
            "on a CPU the Trainer runs DDP instead" if on_cpu else "the Trainer's FSDP is off", *names
        )
    read_torch.read_precision(args, launcher, name != "ddp")
    if name == "ddp":
        read_loaded_dtype(args)
    if not draft.has("optimizer.clip_norm") or draft.origins["optimizer.clip_norm"].kind == "given":
        read_torch.read_clipping(args)
    return _ChosenEngine(name, None, fsdp_config, fsdp_version)


def _read_megatron(draft: Draft, launcher: Accelerate, chosen: list[Setting]) -> None:
    options = {name.removeprefix("megatron_lm_"): setting for name, setting in launcher.options.items()}
    for name, key in _MEGATRON.items():
        if name in options:
            draft.take(key, options[name])
    switches: dict[str, tuple[PlanKey, object, object]] = {
        "use_distributed_optimizer": ("sharding.stage", 0, 1),
        "sequence_parallelism": ("parallel.sequence", False, True),
        "recompute_activations": ("recompute.mode", "none", "selective"),
    }
    for name, (key, off, on) in switches.items():
        if name in options:
            value = truth(options[name].value)
            if not isinstance(value, Unknown):
                value = on if value is True else off
            draft.put(key, value, options[name])
    draft.link("parallel.tensor", *chosen)


def _read_updates(
    args: TrainerArguments, engine: TrainerDeepSpeed | None, entry: entry_code.TrainerEntry | None
) -> list[str]:
    """Put the optimizer and the schedule, and return those that the train script builds itself."""
    draft = args.draft
    own = {part: args.program.own_code(part) for part in ("optimizer", "schedule")}
    if engine is not None and engine.read_optimizer():
        own["optimizer"] = None
    else:
        read_training.read_optimizer(args)
        if engine is not None:
            engine.check_offloaded_optimizer()
    if engine is not None and engine.read_scheduler():
        own["schedule"] = None
    elif entry is not None and entry.read_schedule(draft):
        args.ignore(f"{entry_code.FILE} builds the schedule", "lr_scheduler_type", "warmup_steps")
    elif (unknown := own["schedule"]) is not None:
        for key in ("schedule.warmup", "schedule.decay"):
            draft.put(key, unknown)
        args.link(
            "schedule.decay", "lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio"
        )
    else:
        read_schedule(args)
    return [
        part
        for part, unknown in own.items()
        if unknown is not None or (args.hidden is not None and not args.stated)
    ]


def _read_script_changes(args: TrainerArguments, engine: TrainerDeepSpeed | None) -> None:
    draft, program = args.draft, args.program
    read_early_stopping(args)
    for name, (code, position) in program.unread.items():
        note, topic = "the train script may change the Trainer's settings here", LOOP
        if name == RESUME:
            note, topic = "the train script may start from a checkpoint that it did not save", "state"
        mark_loop_code(draft, SCRIPT + name, code, position, note, topic=topic)
    if engine is None or not (engine.config.under("optimizer") or engine.config.under("scheduler")):
        return
    for name, key in _FILLED_WHEN_PARSED.items():
        if each := program.changed.get(name):
            reason = (
                f'the train script changes {name}, and "auto" in the DeepSpeed config may be filled before'
            )
            draft.put(key, Unknown(reason, each.position), args[name])


def _close(args: TrainerArguments, launcher: Accelerate) -> None:
    draft = args.draft
    if all(args.value(name) is True for name in ("fp16", "bf16")) and args.hidden is None and not args.loose:
        draft.consistent = False  # a rule says why, and no --set can settle it
    precision = launcher.options.get("mixed_precision")
    if precision is not None and precision.value == draft.plan.precision.dtype:
        draft.link("precision.dtype", precision)
    elif precision is not None and not precision.keys and precision.role is None:
        draft.mark(precision, "inert", "the Trainer's own precision overrides it")
    for name in ("gradient_accumulation_steps", "gradient_clipping"):
        if (option := launcher.options.get(name)) and not option.keys and option.role is None:
            draft.mark(option, "inert", "the Trainer's own value is used")
    for name in ("group_by_length", "train_sampling_strategy"):
        if args.is_set(name) and name in args.stated and args.value(name) != "random":
            note = "it changes what the model learns, so your data loader must do the same"
            draft.mark(args[name], "data", note, topic="data")
    for setting in (*args.settings.values(), *launcher.options.values()):
        if setting.value is None and not setting.keys and setting.role is None:
            draft.mark(setting, "default", "it has the default value")
