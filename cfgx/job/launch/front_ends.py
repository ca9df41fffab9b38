"""How each front end is recognised, and how many ranks its own command starts."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from cfgx.job.launch.counts import Counts
    from cfgx.job.launch.ranks import Ranks
    from cfgx.job.launch.results import Launch


class FrontEndSigns(NamedTuple):
    """What tells a front end's job from others. Detection reads it, so it needs no table."""

    name: str
    """Names its module and its table."""
    programs: tuple[str, ...]
    """Its commands. The first is the `launcher` of a Launch, whose `script` is the subcommand."""
    subcommands: tuple[str, ...]
    """Those that train."""
    count: Callable[[Ranks], Counts]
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


LLAMAFACTORY = FrontEndSigns(
    "llamafactory",
    ("llamafactory-cli", "lmf"),
    ("train",),
    variables_or_gpus,
)

TRL = FrontEndSigns("trl", ("trl",), ("sft", "dpo", "grpo", "kto", "reward", "rloo"), variables_or_gpus)

FRONT_ENDS = (
    LLAMAFACTORY,
    TRL,
)
COMMANDS: Mapping[str, FrontEndSigns] = {name: each for each in FRONT_ENDS for name in each.programs}


def front_end_started(launch: Launch, code: str = "") -> FrontEndSigns | None:
    """The front end that a launch starts. `code` is the text of its script, where that is found."""
    if launch.launcher in COMMANDS:
        return COMMANDS[launch.launcher]
    for each in FRONT_ENDS:
        if each.entry and re.search(rf"(?:^|[/.])(?:{each.entry})$", launch.script.shown):
            return each
    return front_end_called(code)


def front_end_called(code: str) -> FrontEndSigns | None:
    return next((each for each in FRONT_ENDS if code and each.code and re.search(each.code, code)), None)


def front_end_owning(names: Collection[str]) -> FrontEndSigns | None:
    return next((each for each in FRONT_ENDS if each.owns(names)), None)
