"""How each front end is recognised, and how many ranks its own command starts."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import TYPE_CHECKING, NamedTuple

from cfgx.base.patterns import occurs
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.schemas.front_ends import TRL_CONFIGS, front_end_table

if TYPE_CHECKING:
    from cfgx.job.launch.counts import Counts
    from cfgx.job.launch.ranks import Ranks
    from cfgx.job.launch.results import Launch
    from cfgx.syntax.shell import Word

_COUNTING = (
    *("nnodes", "nproc_per_node", "num_processes", "num_machines", "config_file", "gpu_ids"),
    *("multi_gpu", "use_deepspeed", "use_fsdp"),
)


class FrontEndSigns(NamedTuple):
    """What tells a front end's job from others. Detection reads it, so it needs no table."""

    name: str
    """Names its module and its table."""
    programs: tuple[str, ...]
    """Its commands. The first is the `launcher` of a Launch, whose `script` is the subcommand."""
    subcommands: tuple[str, ...]
    """Those that train."""
    count_ranks: Callable[[Ranks], Counts]
    """The ranks that its command starts."""
    entry: str = ""
    """A pattern for the end of its entry script's path or module name, under another launcher."""
    code: str = ""
    """A pattern for the text of a script that hands its arguments to it."""
    owns: Callable[[Collection[str]], bool] = lambda names: False
    """Whether a file with these top-level keys, or a command with these flags, is surely its own."""
    dialect: str = "huggingface"


def variables_or_gpus(ranks: Ranks) -> Counts:
    """NNODES x NPROC_PER_NODE, which are one node and every visible GPU where they are not set."""
    from cfgx.job.launch.counts import product

    nodes = ranks.variable("NNODES") or ranks.default(1)
    return product(nodes, ranks.variable("NPROC_PER_NODE") or ranks.gpus())


def is_enabled(environment: Mapping[str, Word], name: str) -> bool | Unknown:
    """A switch in the environment, as LLaMA-Factory reads one."""
    word = environment.get(name)
    if word is None:
        return False
    value = word.value if word.condition is None else word.condition
    return value if isinstance(value, Unknown) else value.lower() in ("true", "y", "1")


def _llamafactory_ranks(ranks: Ranks) -> Counts:
    """It starts torchrun if it sees several GPUs, or is told to. Only then do the variables count."""
    from cfgx.job.launch.counts import product

    def switch(*names: str) -> bool | Unknown:
        values = [is_enabled(ranks.environment, name) for name in names]
        return any(values) if (doubt := first_unknown(values)) is None else doubt

    counts, one = variables_or_gpus(ranks), ranks.default(1)
    least, most = (ranks.variable(name) for name in ("MIN_NNODES", "MAX_NNODES"))
    if "RDZV_ID" in ranks.environment and least and most:
        nodes = least if least.value == most.value else ranks.unknown("the job is elastic")
        counts = product(nodes, counts[1])
    is_forced = switch("FORCE_TORCHRUN", "USE_MCA", "USE_MEGATRON_BRIDGE")
    if is_forced is True:
        return counts
    if switch("USE_RAY") is not False:
        return product(*[ranks.unknown("Ray starts the ranks")] * 2)
    if counts[2].value == 1 or (ranks.gpus().value != 1 and switch("USE_KT") is False):
        return counts
    is_sure = is_forced is False and isinstance(switch("USE_KT"), bool)
    return product(one, one if is_sure else ranks.unknown("cannot determine whether it starts torchrun"))


def _is_of_llamafactory(names: Collection[str]) -> bool:
    if "train_dataset" in names and "model" in names:  # under USE_V1
        return any(name in names for name in ("dist_config", "kernel_config", "cutoff_len"))
    has_own = "finetuning_type" in names or (
        "template" in names and ("stage" in names or "cutoff_len" in names)
    )
    has_work = any(name in names for name in ("dataset", "eval_dataset", "do_train"))
    return has_own and has_work and "model_name_or_path" in names


LLAMAFACTORY = FrontEndSigns(
    "llamafactory",
    ("llamafactory-cli", "lmf"),
    ("train", "sft", "dpo", "rm"),
    _llamafactory_ranks,
    entry=r"llamafactory[/.]launcher(?:\.py)?",
    code=r"(?m)^\s*from (?:llamafactory|llmtuner)[\w.]* import .*\brun_exp\b",
    owns=_is_of_llamafactory,
)


def by_its_launcher(ranks: Ranks, in_files: Mapping[str, Word] | None = None) -> Counts:
    """For a command that hands the options which are not its own to Accelerate, or to `--launcher`."""
    from cfgx.job.launch.launchers import options_among

    options, ranks.hidden = options_among(ranks.command.words)
    options = {**(in_files or {}), **options}
    launcher = "torchrun" if "nproc_per_node" in options else "accelerate"
    if "launcher" in options and options["launcher"].shown in ("torchrun", "python"):
        launcher = options["launcher"].shown
    ranks.options = {name: word for name, word in options.items() if name in _COUNTING}
    return ranks.count(launcher)


def _of_trl(ranks: Ranks) -> Counts:
    """The launcher's options may also stand in the file of arguments, or in one of TRL's presets."""
    from cfgx.job.launch.launchers import options_among

    options = options_among(ranks.command.words)[0]
    found = ranks.read(options["config"]) if "config" in options else None
    stated = {}
    for number, line in enumerate(found.text.split("\n") if found else (), 1):
        if found and (match := re.match(r"""(\w+): *["']?([^\s"'#]+)""", line)):
            position = Position(found.path, number)
            stated[match[1]] = options["config"]._replace(parts=(match[2],), position=position)
    if config := options.get("accelerate_config") or stated.get("accelerate_config"):
        preset = front_end_table("trl").presets["accelerate_config"].get(config.shown)
        if preset is None:
            stated["config_file"] = config
        else:
            stated.setdefault("num_processes", config._replace(parts=(str(preset["num_processes"]),)))
    return by_its_launcher(ranks, stated)


def _is_axolotls(names: Collection[str]) -> bool:
    own = ("sequence_len", "num_epochs", "lr_scheduler", "sample_packing", "adapter", "val_set_size")
    has_data = "datasets" in names or "pretraining_dataset" in names
    return "base_model" in names and has_data and any(name in names for name in (*own, "micro_batch_size"))


def _is_trls(names: Collection[str]) -> bool:
    own = (
        r"dataset_(?:text_field|train_split)|num_generations|max_(?:completion|prompt)_length|accelerate_config"
        r"|(?:assistant|completion)_only_loss|use_peft"
    )
    others = r"stage|finetuning_type|template|sharding|\w+_parallel_degree|num_warmup_steps|max_train_steps"
    has_own, has_others = (any(re.fullmatch(kind, name) for name in names) for kind in (own, others))
    return "model_name_or_path" in names and has_own and not has_others


AXOLOTL = FrontEndSigns(
    "axolotl",
    ("axolotl",),
    ("train",),
    by_its_launcher,
    entry=r"axolotl[/.]cli[/.]train(?:\.py)?",
    owns=_is_axolotls,
)

_TRL_COMMANDS = ("sft", "dpo", "grpo", "kto", "reward", "rloo")
TRL = FrontEndSigns(
    "trl",
    ("trl",),
    _TRL_COMMANDS,
    _of_trl,
    entry=rf"trl[/.]scripts[/.](?:{'|'.join(_TRL_COMMANDS)})(?:\.py)?",
    code=(
        r"(?ms)\A(?=.*^[ \t]*(?:from trl[ .]|import trl\b))"
        rf".*(?:\b(?:{'|'.join(TRL_CONFIGS)}|PPOConfig)\b"
        r"|from trl\.experimental\.[\w.]+ import \(?[\w\s,]*Config\b)"
    ),
    owns=_is_trls,
)


def swift_ranks(ranks: Ranks) -> Counts:
    """NNODES x NPROC_PER_NODE, from the environment or else from `ENV` in the file of arguments.

    Without them ms-swift starts one process, however many GPUs it sees.
    """
    from cfgx.job.launch.counts import number, product

    words = ranks.command.words
    named = (word for before, word in pairwise(words) if before.shown in _SWIFT_TASKS)
    file = next((word for word in named if word.shown.endswith((".yaml", ".yml", ".json"))), None)
    source = ranks.read(file) if file else None
    text = source.text if source else ""
    if re.search(r"(?mi)^[^#\n]*use_ray\b(?!\W+false)", "\n".join((text, " ".join(w.shown for w in words)))):
        return product(ranks.default(1), ranks.unknown("Ray places the ranks"))
    counts = []
    for name in ("NNODES", "NPROC_PER_NODE"):
        word = ranks.environment.get(name)
        if (
            word is None
            and file
            and (stated := re.search(rf'(?m)^[^#\n]*\b{name}"?: *\W?([\w${{}}]+)', text))
        ):
            word = file._replace(parts=(stated[1].rstrip("}"),))
        if word is not None:
            counts.append(ranks.gpus() if word.shown in ("gpu", "auto") else number(word))
        elif file and source is None and not ranks.variable("NPROC_PER_NODE"):
            counts.append(ranks.unknown(f"{file.shown} is not found, and may set {name}"))
        else:
            counts.append(ranks.default(1))
    return product(*counts)


def _is_swifts(names: Collection[str]) -> bool:
    own = {"tuner_type", "train_type", "rlhf_type", "split_dataset_ratio", "attn_impl", "ENV"}
    return "model" in names and "dataset" in names and not own.isdisjoint(names)


def _is_megatron_swifts(names: Collection[str]) -> bool:
    own = {
        "train_iters",
        "lr_warmup_fraction",
        "min_lr",
        "tensor_model_parallel_size",
        "recompute_granularity",
    }
    has_batch = not {"micro_batch_size", "global_batch_size"}.isdisjoint(names)
    has_model = "dataset" in names and not {"model", "mcore_model"}.isdisjoint(names)
    return has_model and has_batch and (_is_swifts(names) or not own.isdisjoint(names))


_SWIFT_TASKS = ("sft", "pt", "rlhf")
MS_SWIFT_MEGATRON = FrontEndSigns(
    "ms_swift_megatron",
    ("megatron",),
    _SWIFT_TASKS,
    swift_ranks,
    entry=r"swift[/.]cli[/.]_megatron[/.](?:sft|pt|rlhf)(?:\.py)?",
    code=r"\bmegatron_(?:sft|pretrain|rlhf)_main\(\)",
    owns=_is_megatron_swifts,
    dialect="megatron",
)
MS_SWIFT = FrontEndSigns(
    "ms_swift",
    ("swift",),
    _SWIFT_TASKS,
    swift_ranks,
    entry=r"swift[/.]cli[/.](?:sft|pt|rlhf)(?:\.py)?",
    code=r"from swift\b[\s\S]*\b(?:sft|pretrain|rlhf)_main\(\)",
    owns=_is_swifts,
)

FRONT_ENDS = (
    MS_SWIFT_MEGATRON,
    MS_SWIFT,
    LLAMAFACTORY,
    AXOLOTL,
    TRL,
)
COMMANDS: Mapping[str, FrontEndSigns] = {name: each for each in FRONT_ENDS for name in each.programs}
COMMAND_MODULES = {"llamafactory.cli": "llamafactory-cli", "axolotl.cli.main": "axolotl"}
"""`python -m MODULE` does the same as the command."""


def front_end_started(launch: Launch, code: str = "") -> FrontEndSigns | None:
    """The front end that a launch starts. `code` is the text of its script, where that is found."""
    if signs := COMMANDS.get(launch.launcher):
        return signs if launch.script.shown in signs.subcommands else None
    for each in FRONT_ENDS:
        if each.entry and re.search(rf"(?:^|[/.])(?:{each.entry})$", launch.script.shown):
            return each
    return front_end_called(code)


def front_end_called(code: str) -> FrontEndSigns | None:
    return next((each for each in FRONT_ENDS if code and each.code and occurs(each.code, code)), None)


def front_end_owning(names: Collection[str]) -> FrontEndSigns | None:
    return next((each for each in FRONT_ENDS if each.owns(names)), None)
