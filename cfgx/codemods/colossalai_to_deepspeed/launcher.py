"""`colossalai run` becomes `torchrun`, which it wraps. DeepSpeed runs under that as it is."""

from __future__ import annotations

import re
from functools import lru_cache

from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram
from cfgx.codemods.engine.launches import Start

_SAME_OPTIONS = frozenset({"nproc_per_node", "master_port", "master_addr", "m"})
_COMMAND = re.compile(r"(?m)^[^#\n]*?\b(colossalai[ \t]+run)\b")


def rewrite_launchers(job: BoostedProgram) -> None:
    for start in job.starts:
        launch = start.launch
        if launch.launcher != "colossalai":
            continue
        if not _SAME_OPTIONS.issuperset(launch.options):
            message = "this launch names its hosts in ColossalAI's way, and still needs its launcher"
            hint = "Use `deepspeed --no_local_rank --hostfile FILE`, with `slots=N` after each host in FILE."
            job.change.todo(launch.position, "launcher", message, hint)
        elif not _replace_command(job, start):
            message = "the place where this launcher is named was not found"
            job.change.todo(launch.position, "launcher", message, "Write torchrun for `colossalai run`.")


@lru_cache(maxsize=4)  # every launch of a script asks again
def _commands(text: str) -> dict[int, re.Match[str]]:
    """By their line."""
    return {text.count("\n", 0, match.start(1)) + 1: match for match in _COMMAND.finditer(text)}


def _replace_command(job: BoostedProgram, start: Start) -> bool:
    """In the command's own lines, or in a variable that no other command can share."""
    launch = start.launch
    path = launch.position.path
    text = job.change.text(path) if path in job.project else ""
    found = _commands(text)
    lines = range(launch.position.line, max(launch.position.line, launch.script.position.line) + 1)
    own = [found[line] for line in lines if line in found][:1]
    others = (each for each in start.job.launches if each.launcher == "colossalai")
    if not own and all(each.script.shown == launch.script.shown for each in others) and len(found) == 1:
        own = list(found.values())
    for match in own:
        job.change.replace_text(path, *match.span(1), "torchrun")
    return bool(own)
