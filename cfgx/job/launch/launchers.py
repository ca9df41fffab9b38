"""How each launcher is called."""

from __future__ import annotations

import posixpath
from collections.abc import Sequence

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown, first_unknown
from cfgx.job.launch.front_ends import COMMANDS
from cfgx.syntax.shell import Word

PYTHON = lazy_pattern(r"(?:python|pypy)[\d.]*")
TORCH = frozenset({"torchrun", "torch.distributed.launch", "torch.distributed.run"})
MODULES = {
    "torch.distributed.launch": "torch.distributed.launch",
    "torch.distributed.run": "torch.distributed.run",
    "deepspeed.launcher.runner": "deepspeed",
    "accelerate.commands.launch": "accelerate",
    "paddle.distributed.launch": "paddle",
    "paddle.distributed.fleet.launch": "paddle",
}
PROGRAMS = {
    "torchrun": "torchrun",
    "deepspeed": "deepspeed",
    "ds": "deepspeed",
    "accelerate-launch": "accelerate",
    "fleetrun": "paddle",
}
SUBCOMMANDS = {("accelerate", "launch"), ("colossalai", "run"), ("paddleformers-cli", "train")}
LAUNCHER_PROGRAMS = frozenset(PROGRAMS) | {name for name, _ in SUBCOMMANDS} | set(COMMANDS)

SWITCHES = frozenset(
    [
        "m",
        "module",
        "no_python",
        "standalone",
        "run_path",
        "use_env",
        "no_local_rank",
        "no_ssh",
        "no_ssh_check",
        "force_multi",
        "save_pid",
        "elastic_training",
        "bind_cores_to_rank",
        "multi_gpu",
        "cpu",
        "tpu",
        "use_deepspeed",
        "use_fsdp",
        "use_megatron_lm",
        "same_network",
        "debug",
        "quiet",
        "q",
        "allow_run_as_root",
        "oversubscribe",
        "tag_output",
        "virtual_local_rank",
    ]
)
"""The launchers' options that take no value."""


def program(word: Word) -> str:
    return posixpath.basename(word.shown)


def is_script(word: Word) -> bool:
    return word.shown.endswith(".py") and not word.prefix.startswith("-") and " " not in word.shown


def read_options(words: Sequence[Word], start: int) -> tuple[dict[str, Word], int]:
    """The options from `start` on, and the index of the first word that is neither one nor its value."""
    options: dict[str, Word] = {}
    index = start
    while index < len(words) and (word := words[index]).prefix.startswith("-"):
        spelt, equals, _ = word.prefix.partition("=")
        name = spelt.lstrip("-").replace("-", "_")
        index += 1
        following = words[index] if index < len(words) else None
        if equals:
            value = word.after(len(spelt) + 1)
        elif (
            not name
            or name in SWITCHES
            or not following
            or following.prefix[:1] == "-"
            or is_script(following)
        ):
            value = word._replace(parts=())
        else:
            value = following._replace(
                condition=following.condition if word.condition is None else word.condition
            )
            index += 1
        options[name] = value
    return options, index


def options_among(words: Sequence[Word]) -> tuple[dict[str, Word], Unknown | None]:
    """The options anywhere among `words`, and an unknown word after the first that may hold more."""
    options: dict[str, Word] = {}
    loose: list[Word] = []
    index = 0
    while index < len(words):
        found, index = read_options(words, index)
        options |= found
        loose += [word for word in words[index : index + 1] if options and not word.prefix]
        index += 1
    return options, first_unknown(word.value for word in loose)
