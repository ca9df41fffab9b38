"""`colossalai run` becomes `torchrun`, which it wraps, or DeepSpeed's launcher where it names hosts."""

from __future__ import annotations

import re
from functools import lru_cache

from cfgx.codemods.colossalai_to_deepspeed.job import BoostedProgram
from cfgx.codemods.engine.launches import Start

_OF_TORCHRUN = frozenset({"nproc_per_node", "master_port", "master_addr", "module"})
_OF_DEEPSPEED = frozenset({"nproc_per_node", "master_port", "master_addr", "hostfile", "num_nodes"})
_COMMAND = re.compile(r"(?m)^[^#\n]*?\b(colossalai[ \t]+run)\b")
_GAP = r"(?:[ \t]|\\\r?\n)+"
_WORD = r"""(?:"[^"]*"|'[^']*'|\$\([^)]*\)|[^\s\\])+"""
_OPTION = re.compile(rf"{_GAP}--(\w+)(?:=|{_GAP})({_WORD})")
_HOSTS = "hostfile.deepspeed"


def rewrite_launchers(job: BoostedProgram) -> None:
    for start in (each for each in job.starts if each.launch.launcher == "colossalai"):
        launch, command = start.launch, _command(job, start)
        # ColossalAI's launcher also picks its options from among the script's.
        is_mixed = launch.has_late_options
        if command and not is_mixed and _OF_TORCHRUN.issuperset(launch.options):
            job.change.replace_text(launch.position.path, *command.span(1), "torchrun")
        elif is_mixed or not command or not _to_deepspeed(job, start, command):
            message = "this launch still needs ColossalAI's launcher"
            hint = "Use torchrun, or `deepspeed --no_local_rank --hostfile FILE`, with `slots=N` in FILE."
            job.change.todo(launch.position, "launcher", message, hint)


@lru_cache(maxsize=4)  # every launch of a script asks again
def _commands(text: str) -> dict[int, re.Match[str]]:
    """By their line."""
    return {text.count("\n", 0, match.start(1)) + 1: match for match in _COMMAND.finditer(text)}


def _command(job: BoostedProgram, start: Start) -> re.Match[str] | None:
    """In the launch's own lines, or in a variable that no other launch can share."""
    launch = start.launch
    found = _commands(job.change.text(launch.position.path) if launch.position.path in job.project else "")
    lines = range(launch.position.line, max(launch.position.line, launch.script.position.line) + 1)
    own = [found[line] for line in lines if line in found]
    others = (each for each in start.job.launches if each.launcher == "colossalai")
    if not own and all(each.script.shown == launch.script.shown for each in others) and len(found) == 1:
        own = list(found.values())
    return next(iter(own), None)


def _to_deepspeed(job: BoostedProgram, start: Start, command: re.Match[str]) -> bool:
    """Its host file gives the ranks of each host, so a line above the command derives one."""
    text, path, options, end = command.string, start.launch.position.path, {}, command.end(1)
    while option := _OPTION.match(text, end):
        options[option[1]], end = option[2], option.end()
    before = text[command.start() : command.start(1)]
    is_continued = text[: command.start()].rstrip("\r\n").endswith(("\\", "&&", "|"))
    if is_continued or not re.fullmatch(r"\s*(env\s+)?(\w+=[^\s\"']*\s+)*", before):
        return False
    if not {"hostfile", "nproc_per_node"} <= options.keys() == start.launch.options.keys() <= _OF_DEEPSPEED:
        return False
    hosts, ranks = options.pop("hostfile"), options.pop("nproc_per_node")
    options.setdefault("master_addr", f'"$(head -n 1 {hosts})"')
    newline, indent = "\r\n" if "\r\n" in text else "\n", before[: len(before) - len(before.lstrip())]
    derived = f"{indent}awk -v n={ranks} 'NF {{print $1, \"slots=\" n}}' {hosts} > {_HOSTS}{newline}"
    rest = "".join(f" --{name} {value}" for name, value in options.items())
    new = f"{derived}{before}deepspeed --no_local_rank --no_ssh_check --hostfile {_HOSTS}{rest}"
    job.change.replace_text(path, command.start(), end, new)
    message = "DeepSpeed's launcher uses each host's first GPUs, and passes on few environment variables"
    job.change.note(start.launch.position, "launcher", message, "List others in .deepspeed_env.", "warning")
    return True
