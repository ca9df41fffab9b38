"""Megatron's command line, split and filtered with Megatron's own parser as the dictionary."""

import argparse
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from megatron.training import arguments

_add_arguments = arguments.add_megatron_arguments


class Flag(NamedTuple):
    """One option with its values. `dest` and `group` are empty where Megatron does not know it."""

    name: str
    dest: str
    group: str
    words: tuple[str, ...]

    @property
    def value(self) -> str:
        return self.words[-1].removeprefix(self.name + "=")


@functools.cache
def parser() -> argparse.ArgumentParser:
    """Megatron's parser. Building it reads Megatron's source, so it is built once, before any fork."""
    built = _add_arguments(argparse.ArgumentParser(prog="pretrain_gpt.py", allow_abbrev=False))
    arguments.add_megatron_arguments = lambda _empty: built
    return built


@functools.cache
def _options() -> dict[str, tuple[str, str]]:
    return {
        name: (action.dest, group.title or "")
        for group in parser()._action_groups
        for action in group._group_actions
        for name in action.option_strings
    }


def split(argv: Sequence[str]) -> list[Flag]:
    flags: list[Flag] = []
    for word in argv:
        if word.startswith("--") or not flags:
            name = word.partition("=")[0]
            dest, group = _options().get(name, ("", ""))
            flags.append(Flag(name, dest, group, (word,)))
        else:
            flags[-1] = flags[-1]._replace(words=(*flags[-1].words, word))
    return flags


def join(flags: Iterable[Flag]) -> list[str]:
    return [word for flag in flags for word in flag.words]


def names(flags: Iterable[Flag]) -> str:
    return ", ".join(dict.fromkeys(flag.name for flag in flags))


def integer(flags: Sequence[Flag], dest: str, default: int = 1) -> int:
    """The last positive value given for `dest`. Anything else is left for Megatron to refuse."""
    values = [flag.value for flag in flags if flag.dest == dest]
    return int(values[-1]) if values and values[-1].isdecimal() and int(values[-1]) else default


def has(flags: Iterable[Flag], *dests: str) -> bool:
    return any(flag.dest in dests for flag in flags)
