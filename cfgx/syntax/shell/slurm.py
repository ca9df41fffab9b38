"""`#SBATCH` directives, and the variables that Slurm sets from them."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from cfgx.base.values import Position
from cfgx.syntax.shell.results import Directive, Word
from cfgx.syntax.shell.text import Indexed, Text, flat, literal
from cfgx.syntax.shell.variables import ShellVariables

_SHORT = {
    "N": "nodes",
    "n": "ntasks",
    "G": "gpus",
    "c": "cpus-per-task",
    "J": "job-name",
    "p": "partition",
    "t": "time",
    "A": "account",
    "o": "output",
    "e": "error",
    "D": "chdir",
}
_ALIASES = {"tasks-per-node": "ntasks-per-node", "node": "nodes"}


def options(words: Sequence[Word]) -> dict[str, Directive]:
    """The options of `sbatch` or `srun`. A value keeps `${NAME}` where it is unknown."""
    found = {}
    for index, word in enumerate(words):
        if match := re.fullmatch(r"--([\w-]+)(?:=(.*))?|-([A-Za-z])=?(.+)?", word.shown, re.S):
            name = _ALIASES.get(match[1], match[1]) or _SHORT.get(match[3], match[3])
            following = words[index + 1].shown if index + 1 < len(words) else "-"
            value = match[2] or match[4] or ("" if following.startswith("-") else following)
            found[name] = Directive(name, value, word.position)
    return found


def directives(script: Text) -> dict[str, Directive]:
    """Like `sbatch`, stop at the first command."""
    found: dict[str, Directive] = {}
    whole = Indexed(script)
    for match in re.finditer(r"\S.*", whole.string):
        if not match[0].startswith("#"):
            break
        if match[0].startswith("#SBATCH"):
            position = whole.at(match.start()).position
            line = match[0].removeprefix("#SBATCH").partition("#")[0]
            found |= options([Word((item.strip("\"'"),), position) for item in line.split()[:20]])
    return found


def count(directive: Directive | None) -> int | None:
    """The number in `4`, `4-4`, `a100:4` or `gpu:a100:4`."""
    if directive is None:
        return None
    value = directive.value
    if directive.name == "gres":
        value = next((item for item in value.split(",") if item.startswith("gpu")), "")
    match = re.fullmatch(r"(?:[\w.-]+:){0,2}([0-9]{1,9})(?:-\1)?", value)
    return int(match[1]) if match else None


def allocation(stated: Mapping[str, Directive]) -> dict[str, tuple[int, Position]]:
    """`nodes`, `tasks`, `tasks_per_node` and `gpus_per_node`, as far as the options state or imply them."""
    found: dict[str, tuple[int, Position]] = {}
    names = {"nodes": "nodes", "ntasks": "tasks", "ntasks-per-node": "tasks_per_node", "gpus": "gpus"}
    for option, name in (names | {"gres": "gpus_per_node", "gpus-per-node": "gpus_per_node"}).items():
        if number := count(stated.get(option)):
            found[name] = (number, stated[option].position)
    for total, share in (("tasks", "tasks_per_node"), ("gpus", "gpus_per_node")):
        if total in found and share in found and "nodes" not in stated:
            found.setdefault("nodes", (-(-found[total][0] // found[share][0]), found[total][1]))
        if "nodes" in found and share in found and (total != "tasks" or "ntasks" not in stated):
            found.setdefault(total, (found["nodes"][0] * found[share][0], found["nodes"][1]))
        if "nodes" in found and total in found and found[total][0] % found["nodes"][0] == 0:
            found.setdefault(share, (found[total][0] // found["nodes"][0], found[total][1]))
    if (each := count(stated.get("gpus-per-task"))) and "tasks_per_node" in found:
        found.setdefault("gpus_per_node", (each * found["tasks_per_node"][0], found["tasks_per_node"][1]))
    return found


def export(shell: ShellVariables, stated: Mapping[str, Directive]) -> None:
    stated = dict(stated)
    for name in ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"):
        if name in shell.given:
            shell.used.add(name)
            stated["nodes"] = Directive("nodes", shell.given[name], Position(shell.path))
    values = {
        variable: literal(str(number), position)
        for name, (number, position) in allocation(stated).items()
        for variable in _VARIABLES[name]
    }
    for option in ("job-name", "cpus-per-task", "gpus-per-node"):
        if option in stated:
            values["SLURM_" + option.upper().replace("-", "_")] = literal(*stated[option][1:])
    for variable, value in values.items():
        if variable not in shell.given and "${" not in flat(value):
            shell.store(variable, value)
            shell.export(variable)


_VARIABLES = {
    "nodes": ("SLURM_NNODES", "SLURM_JOB_NUM_NODES"),
    "tasks": ("SLURM_NTASKS", "SLURM_NPROCS"),
    "tasks_per_node": ("SLURM_NTASKS_PER_NODE",),
    "gpus": ("SLURM_GPUS",),
    "gpus_per_node": ("SLURM_GPUS_ON_NODE",),
}
