"""Reads a job of ms-swift's `megatron` command, with the parts of Megatron's reader that hold for it."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown
from cfgx.job.job import Job
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax import hjson, yaml
from cfgx.syntax.shell import Word, bare_words
from cfgx.translator.arithmetic import compute
from cfgx.translator.draft import Draft
from cfgx.translator.megatron import read_batch, read_layout, read_training, swift_launches
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.command_line import CommandLine
from cfgx.translator.megatron.flags import convert, split
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.megatron.ms_swift import EPOCHS, MegatronSwift
from cfgx.translator.megatron.program import MegatronProgram
from cfgx.translator.megatron.read_schedule import read_schedule
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.megatron.upgrade import Upgrade
from cfgx.translator.ms_swift.objective import read_loss, read_trained
from cfgx.translator.starting_weights import mark_start

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

_DOCUMENTS = (".yaml", ".yml", ".json")
_ADAPTERS = (
    "adapters",
    "mcore_adapter",
    "adapter_load",
    "ref_adapters",
    "mcore_ref_adapter",
    "ref_adapter_load",
)
_REPORTING: dict[PlanKey, tuple[str, ...]] = {
    "run.log_interval": ("log_interval", "logging_steps"),
    "checkpoint.save_interval": ("save_interval", "save_steps"),
    "checkpoint.folder": ("save", "output_dir"),
}


class _Stated(NamedTuple):
    spelling: str
    value: Any
    position: Position | None


def read(job: Job, draft: Draft) -> MegatronJob:
    launch = job.choose(swift_launches(job)) if job.kind == "shell" else None
    front, draft.release = MegatronSwift(job, draft, launch), LATEST
    words = launch.arguments if launch else []
    words = bare_words(job.source, job.files, job.given) if job.kind == "flags" else words
    loose = _state_arguments(front, words)
    model = front.value("model")
    if job.model is None and isinstance(model, str):
        job.model = _file_named(job, launch, Word((f"{model}/config.json",), Position(job.source.path)))
    read_loss(front)
    tuner = "lora" if front.stated(*_ADAPTERS) and front.tuner() == "full" else front.tuner()
    read_trained(front, tuner, ("adapters",))
    args = front.megatron_arguments(loose)
    read_layout.read_world(args, launch)
    read_layout.read_parallelism(args)
    read_layout.read_recompute(args)
    _read_sequence(front)
    read_batch.read_batch(args)
    clock = read_batch.Clock(args, draft.get("model.sequence"))
    _read_length(front, args, clock)
    read_training.read_optimizer(args)
    read_training.read_fp8(args)
    args.take("run.seed", "--seed")
    read_schedule(args, clock)
    read_training.read_precision(args)
    read_training.read_clipping(args)
    read_layout.read_sharding(args)
    front.link_switches()
    front.mark_negatives()
    _read_reporting(front)
    _read_start(front)
    upgrade = Upgrade(args, draft.plan.parallel.world, None)
    return MegatronJob(
        driver_input={
            "driver": "megatron",
            "argv": upgrade.argv(),
            "upgrades": [],
            "gaps": ["ms-swift was not run, only Megatron with the same recipe", *upgrade.gaps],
            "unknown": list(dict.fromkeys(upgrade.unknown)),
            "entry": None,
            "written_program": None,
            "family": None,
            "environment": {},
        },
        front_end=front,
        arguments=args,
        command_line=CommandLine(words, launch.environment if launch else {}, launch),
        program=MegatronProgram(launch.script if launch else None, None, job.files, job.folder),
        is_wrapped=False,
        has_yaml=False,
    )


def _state_arguments(front: MegatronSwift, words: list[Word]) -> list[Word]:
    """Record the arguments of the command and of its file. Returns the unknown words between them."""
    job, (flags, loose) = front.job, split(words)
    stated = list(_from_file(front, job.source)) if job.kind in ("yaml", "json") else []
    if loose and loose[0].shown.endswith(_DOCUMENTS):
        stated += _from_named_file(front, loose.pop(0))
    elif loose and not flags and isinstance(loose[0].value, Unknown):
        front.hidden = loose[0].value
    for flag in (flag for flag in flags if flag.name != "--config"):
        spare = [word for word in flag.words[1:] if word.parts and isinstance(word.parts[0], Unknown)]
        loose, flag.words = loose + spare, [word for word in flag.words if word not in spare]
        value = convert(flag, None) if flag.condition is None else flag.condition
        stated.append(_Stated(flag.name, value, flag.position))
    for flag in (flag for flag in flags if flag.name == "--config" and flag.words):
        stated += _from_named_file(front, flag.words[0])  # it wins over the flags
    front.identify((each.spelling, each.position) for each in stated)
    for spelling, value, position in stated:
        name, value = front.resolve(spelling, value)
        if (earlier := front.own.get(name)) and earlier.name != spelling:
            earlier.schema = front.name
            front.draft.mark(earlier, "inert", f"{spelling} overrides it")
        front.state(name, spelling, value, position)
    loose = [word for word in loose if isinstance(word.value, Unknown)]
    front.is_open = bool(loose)
    return loose


def _from_named_file(front: MegatronSwift, name: Word) -> Iterator[_Stated]:
    if source := _file_named(front.job, front.launch, name):
        yield from _from_file(front, source)
    else:
        front.hidden = Unknown(f"the file of arguments {name.shown} is not found", name.position)


def _from_file(front: MegatronSwift, source: Source) -> Iterator[_Stated]:
    is_json = source.text.lstrip().startswith("{")
    table = hjson.loads(source.text, source.path) if is_json else yaml.loads(source)
    for name, value in table.items():
        position = table.where(name)
        if name == "ENV":
            front.state_variables(value, position)
        elif isinstance(value, str) and re.search(r"\$\{\w+\}", value):
            yield _Stated(str(name), Unknown(f"`{value}` is a placeholder", position), position)
        elif value is not None:
            yield _Stated(str(name), value, position)


def _file_named(job: Job, launch: Launch | None, name: Word) -> Source | None:
    if launch is None:
        return job.beside(name.shown)
    written = launch.written_file(name)
    return written.source if written else job.files.read(job.shell.locate(name, launch.folder) or "")


def _read_sequence(front: MegatronSwift) -> None:
    names = [name for name in ("seq_length", "packing_length", "max_length") if name in front.own]
    if names:
        front.draft.take("model.sequence", front.use(names[0]))
    else:
        reason = "without --max_length, ms-swift takes the longest sequence that the model allows"
        front.draft.put("model.sequence", Unknown(reason, front.place()))


def _read_length(front: MegatronSwift, args: MegatronArguments, clock: read_batch.Clock) -> None:
    if front.counts_epochs() is not True:
        read_batch.read_length(args, clock, by_epochs=False)
        return
    epochs = front.use(next(name for name in EPOCHS if name in front.own))
    front.draft.put("run.epochs", compute(float, epochs.value), epochs)
    reason = "the job counts epochs, so the number of steps depends on the size of the dataset"
    front.draft.put("run.steps", Unknown(reason, epochs.position))
    front.ignore(f"{epochs.name} overrides it", "train_iters")


def _read_reporting(front: MegatronSwift) -> None:
    for key, names in _REPORTING.items():
        name = next((name for name in names if name in front.own), names[-1])
        by_epoch = key == "checkpoint.save_interval" and front.value("save_strategy") != "steps"
        if front.is_on(name) and not by_epoch:
            front.draft.take(key, front.use(name))


def _read_start(front: MegatronSwift) -> None:
    """A Megatron checkpoint gives the weights in place of the model, and without --finetune a whole run."""
    settings = front.stated("mcore_model", "load", "model")
    for setting in settings:
        front.draft.mark(
            setting, "outside", topic="weights" if setting is front.own.get("model") else "state"
        )
    if front.stated("mcore_model", "load") and front.value("finetune") is not True:
        settings[0].loads = "run"
    elif settings:
        mark_start(front.draft, settings[0])
