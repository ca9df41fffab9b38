"""Slurm's and PBS's options for a job that runs torchrun once on each of its nodes."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cfgx.codegen.launcher import Nodes
from cfgx.syntax.shell import Directive, slurm
from cfgx.translator.output import Fate

ONE_TASK = "torchrun runs once on each node, and starts the ranks itself"
_OTHER_NODES = "the written job has another number of nodes or ranks"
_OF_ONE_RANK = (
    *("ntasks-per-gpu", "ntasks-per-socket", "ntasks-per-core", "gpu-bind", "cpu-bind", "cpu_bind"),
    *("mem-bind", "accel-bind", "tres-per-task", "tres-bind"),
)
_UNIQUE_NAME = ("%j", "%J", "%A", "/dev/null")


class Change(NamedTuple):
    value: str | None
    """None leaves the option out."""
    why: str
    fate: Fate = "equivalent"


class Shape(NamedTuple):
    nodes: Nodes
    source_nodes: int | None
    source_ranks: int | None
    """On each node."""
    source_tasks: int
    """On each node."""


def slurm_changes(stated: Mapping[str, Directive], shape: Shape, spreads: bool) -> dict[str, Change]:
    """The options to change, add or leave out. `spreads` is whether srun or mpirun starts the launcher."""
    number, each = shape.nodes
    counts = {name: slurm.count(directive) for name, directive in stated.items()}
    changes: dict[str, Change] = {}

    def settle(name: str, value: int, why: str) -> None:
        if counts.get(name) != value:
            changes[name] = Change(re.sub(r"[^:]*$", str(value), stated[name].value, count=1), why)

    if "nodes" in stated:
        settle("nodes", number, _OTHER_NODES)
    elif number > 1 or (spreads and "ntasks" in stated):
        changes["nodes"] = Change(str(number), ONE_TASK)
    if spreads or "nodes" in changes:
        for name, value in (("ntasks", number), ("ntasks-per-node", 1), ("gpus-per-task", each)):
            if name in stated:
                settle(name, value, ONE_TASK)
        changes |= _for_fewer_tasks(stated, counts.get("cpus-per-task"), shape.source_tasks)
    for name in ("gres", "gpus-per-node"):
        if (count := counts.get(name)) and count != each and (count < each or count == shape.source_ranks):
            gpus = re.sub(r"(gpu[^,]*:|^[\w.-]+:|^)\d+(?=,|$)", rf"\g<1>{each}", stated[name].value, count=1)
            changes[name] = Change(gpus, _OTHER_NODES)
    if counts.get("gpus") and (shape.source_nodes, shape.source_ranks) != shape.nodes:
        settle("gpus", number * each, _OTHER_NODES)
    if shape.source_nodes not in (None, number):
        changes |= {name: Change(None, _OTHER_NODES) for name in ("nodelist", "w") if name in stated}
    for name in ("output", "error"):
        if name in stated and not any(mark in stated[name].value for mark in _UNIQUE_NAME):
            changes[name] = Change(None, "it would overwrite the source's log")
    return changes


def _for_fewer_tasks(stated: Mapping[str, Directive], cpus: int | None, tasks: int) -> dict[str, Change]:
    """One task gets what a node's tasks had."""
    if tasks == 1:
        return {}
    changes = {name: Change(None, ONE_TASK) for name in _OF_ONE_RANK if name in stated}
    if cpus:
        changes["cpus-per-task"] = Change(str(cpus * tasks), ONE_TASK)
    return changes


def pbs_resources(line: str, shape: Shape) -> str | None:
    """A `#PBS` line with the job's counts, or None if it lists different kinds of nodes."""
    number, each = shape.nodes
    found = re.search(r"\b(select|nodes)=(\S+)", line)
    if found is None:
        return line
    if "+" in found[2] or not found[2][0].isdecimal():
        return line if (shape.source_nodes, shape.source_ranks) == shape.nodes else None
    resources = re.sub(r"^\d+", str(number), found[2])
    resources = re.sub(r"\bmpiprocs=\d+", "mpiprocs=1", resources)
    if shape.source_ranks != each:
        resources = re.sub(r"\b(n?gpus)=\d+", rf"\g<1>={each}", resources)
    return line[: found.start(2)] + resources + line[found.end(2) :]
