"""How many ranks a launch has. WORLD_SIZE is no rank count: many clusters count nodes with it."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.launch.front_ends import COMMANDS
from cfgx.job.launch.launchers import TORCH, program, read_options
from cfgx.syntax.shell import Command, Directive, ShellRun, Word, find_written, slurm
from cfgx.syntax.shell.wrappers import MPI


class Count(NamedTuple):
    """A number of nodes or ranks, and where it is stated."""

    value: int | Unknown
    position: Position


Counts = tuple[Count, Count, Count]
"""Nodes, ranks on each, and all ranks."""


class Ranks:
    """Counts the ranks of one command, by the rules of its launcher."""

    def __init__(
        self,
        run: ShellRun,
        command: Command,
        environment: Mapping[str, Word],
        wrappers: list[Word],
        options: Mapping[str, Word],
        hidden: Unknown | None,
    ) -> None:
        self.run = run
        self.command = command
        self.environment = environment
        self.wrappers = wrappers
        self.options = options
        self.hidden = hidden

    def count(self, launcher: str) -> Counts:
        if launcher in COMMANDS:
            return COMMANDS[launcher].count(self)
        if launcher in TORCH:
            return self.torch()
        if launcher in ("deepspeed", "colossalai"):
            return self.by_hosts(launcher)
        if launcher == "accelerate":
            return self.accelerate()
        if launcher == "paddle":
            return self.paddle()
        if launcher == "paddleformers-cli":
            return _product(self.variable("NNODES") or self.default(1), self.gpus())
        if launcher == "srun":
            return self.srun()
        if launcher in MPI:
            return self.mpi(launcher)
        if launcher == "python":
            return self.python()
        nodes = self.option("nnodes", "num_nodes") or self.unknown(
            f"`{launcher}` does not state its node count"
        )
        each = self.option("nproc_per_node", "num_gpus") or self.unknown(
            f"`{launcher}` is not a known launcher"
        )
        return _product(nodes, each)

    def unknown(self, reason: str) -> Count:
        position = self.command.position
        return Count(Unknown(reason, position) if self.hidden is None else self.hidden, position)

    def default(self, value: int) -> Count:
        """What holds if an option is absent, which an unknown word among the options leaves open."""
        return Count(value if self.hidden is None else self.hidden, self.command.position)

    def option(self, *names: str) -> Count | None:
        return next((_number(self.options[name]) for name in names if name in self.options), None)

    def variable(self, name: str) -> Count | None:
        return _number(self.environment[name]) if name in self.environment else None

    def gpus(self) -> Count:
        """The GPUs of one node."""
        if visible := self.environment.get("CUDA_VISIBLE_DEVICES"):
            value = visible.value
            count = value if isinstance(value, Unknown) else len(re.findall(r"[^,\s]+", value))
            if count != 0:
                return Count(count, visible.position)
        return self.variable("SLURM_GPUS_ON_NODE") or self.unknown(
            "the launcher uses every GPU that it finds"
        )

    def torch(self) -> Counts:
        nodes = self.option("nnodes", "nnode") or self.variable("PET_NNODES") or self.default(1)
        # torchrun takes any unambiguous start of an option's name.
        name = next((name for name in self.options if name.startswith("npro")), None)
        if name and self.options[name].shown in ("gpu", "auto"):
            return _product(nodes, self.gpus())
        return _product(
            nodes, self.option(name or "") or self.variable("PET_NPROC_PER_NODE") or self.default(1)
        )

    def paddle(self) -> Counts:
        """`--gpus` lists device ids, so `--gpus 4` is one rank."""
        nodes = self.option("nnodes") or self.listed("ips") or self.variable("PADDLE_NNODES")
        devices = self.listed("devices", "gpus", "xpus", "npus", "mlus", "selected_gpus", "selected_xpus")
        return _product(nodes or self.default(1), self.option("nproc_per_node") or devices or self.gpus())

    def listed(self, *names: str) -> Count | None:
        """The length of a list with commas."""
        for word in (self.options[name] for name in names if name in self.options):
            doubt = first_unknown((word.value, word.condition))
            if doubt is not None or word.shown:
                return Count(len(word.shown.split(",")) if doubt is None else doubt, word.position)
        return None

    def accelerate(self) -> Counts:
        world, nodes = self.option("num_processes"), self.option("num_machines")
        config = self.options.get("config_file")
        if config and (found := self.read(config)):
            text, position = found
            stated = {
                match[1]: Count(
                    int(match[2]), Position(position.path, text.count("\n", 0, match.start()) + 1)
                )
                for match in re.finditer(
                    r"^(num_processes|num_machines): *([1-9]\d{0,8}) *(?:#|$)", text, re.M
                )
            }
            if self.hidden is None:
                world, nodes = world or stated.get("num_processes"), nodes or stated.get("num_machines")
        unstated = self.unknown("accelerate takes the number of processes from its saved configuration")
        return _quotient(nodes or (self.default(1) if world else unstated), world or unstated)

    def read(self, name: Word) -> tuple[str, Position] | None:
        if written := find_written(self.command.written, name, self.command.folder):
            if written.holes or written.condition is not None:
                return None
            return written.source.text, Position(written.source.path)
        path = self.run.locate(name, self.command.folder) if isinstance(name.value, str) else None
        source = self.run.files.read(path) if path else None
        return (source.text, Position(source.path)) if source else None

    def by_hosts(self, launcher: str) -> Counts:
        """`deepspeed` and `colossalai run`: a host file, narrowed by the other options."""
        options = self.options
        nodes, each = self.option("num_nodes"), self.option("num_gpus", "nproc_per_node", "num_accelerators")
        nodes, each = (None if count and count.value == -1 else count for count in (nodes, each))
        hostfile = options.get("hostfile") or options.get("H")
        listed = options.get("host") or options.get("hosts")
        include, exclude = (options.get(name) or options.get(name[0]) for name in ("include", "exclude"))
        stated = include or exclude or listed or hostfile
        position = stated.position if stated else self.command.position
        filters = [word for word in (include, exclude, listed) if word]
        doubt = first_unknown(
            [self.hidden, *(word.value for word in filters), *(word.condition for word in filters)]
        )
        if doubt is not None:
            return _product(nodes or Count(doubt, position), each or Count(doubt, position))
        hosts: dict[str, int | None] | None = None
        if listed:
            hosts = dict.fromkeys(listed.shown.split(","))
        elif hostfile:
            hosts = self.hosts(hostfile)
        elif not (nodes and nodes.value != 1):
            hosts = {"localhost": None}
        if include:
            wanted = _selection(include.shown, launcher)
            hosts = {host: slots or (hosts or {}).get(host) for host, slots in wanted.items()}
        if exclude and hosts:
            for host, slots in _selection(exclude.shown, launcher).items():
                if slots is None:
                    hosts.pop(host, None)
                elif hosts.get(host):
                    hosts[host] = max((hosts[host] or 0) - slots, 0)
        missing = self.unknown(
            f"the host file {hostfile.shown} is not here" if hostfile else "no host file is named"
        )
        if not hosts:
            return _product(nodes or missing, each or missing)
        counts = list(hosts.values())[: nodes.value if nodes and isinstance(nodes.value, int) else None]
        nodes = nodes or Count(len(counts), position)
        if each or None in counts:
            unlisted = self.unknown("the GPUs of each host are not stated")
            return _product(
                nodes, each or (unlisted if hostfile or exclude or len(counts) > 1 else self.gpus())
            )
        if len(set(counts)) == 1:
            return _product(nodes, Count(counts[0] or 0, position))
        uneven = Count(Unknown("the hosts have different numbers of GPUs", position), position)
        return (
            nodes,
            uneven,
            Count(sum(filter(None, counts)), position) if isinstance(nodes.value, int) else nodes,
        )

    def hosts(self, hostfile: Word) -> dict[str, int | None] | None:
        found = self.read(hostfile)
        rows = re.finditer(r"^[ \t]*+([^\s#]++)(?:[ \t]++slots=(\d{1,6}))?", found[0] if found else "", re.M)
        return {row[1]: int(row[2]) if row[2] else None for row in rows} or None

    def after(self, wrapper: str) -> list[Word]:
        names = [program(word) for word in self.wrappers]
        return self.wrappers[len(names) - names[::-1].index(wrapper) :]

    def srun(self) -> Counts:
        words = self.after("srun")
        own = slurm.options(words[: read_options(words, 0)[1]])
        counted = ("nodes", "ntasks", "ntasks-per-node")
        stated = {name: directive for name, directive in self.run.sbatch.items() if name in counted}
        for name, variable in zip(
            counted, ("SLURM_NNODES", "SLURM_NTASKS", "SLURM_NTASKS_PER_NODE"), strict=True
        ):
            word = self.environment.get(variable)
            if word and not word.position.line:  # Given with --set.
                stated[name] = Directive(name, word.shown, word.position)
        if "ntasks-per-node" in own or "nodes" in own:
            stated.pop("ntasks", None)
        stated |= own
        found = {name: Count(*value) for name, value in slurm.allocation(stated).items()}
        if any(name in stated and slurm.count(stated[name]) is None for name in counted):
            spelt = " ".join(stated[name].value for name in counted if name in stated)
            parts = (part for word in words for part in word.parts if isinstance(part, Unknown))
            doubt = first_unknown(part for part in parts if Word((part,), words[0].position).shown in spelt)
            unstated = (
                self.unknown("the Slurm options give no fixed count")
                if doubt is None
                else Count(doubt, words[0].position)
            )
            return (
                found.get("nodes", unstated),
                unstated,
                unstated if "ntasks" not in own else found.get("tasks", unstated),
            )
        unstated = self.unknown("the number of Slurm tasks is not stated")
        return (
            found.get("nodes", unstated),
            found.get("tasks_per_node", unstated),
            found.get("tasks", unstated),
        )

    def mpi(self, launcher: str) -> Counts:
        words = self.after(launcher)
        options: dict[str, Word] = {}
        index = 0
        while index < len(words):  # `-mca KEY VALUE` leaves words that are no options.
            found, index = read_options(words, index)
            options, index = found | options, index + 1
        self.options = options
        world = self.option("np", "n", "c", "num_proc") or self.unknown(
            f"{launcher} is given no process count"
        )
        each = self.option("npernode", "N", "ppn") or self.unknown(
            f"{launcher} is given no count for each node"
        )
        nodes = _quotient(each, world)[1]
        return nodes, each, world

    def python(self) -> Counts:
        """One process, but a Trainer or a framework may spread over GPUs by itself."""
        hidden = first_unknown(word.value for word in self.wrappers[:1])
        gpus = self.gpus()
        stated = self.run.variables.get("WORLD_SIZE")
        if stated and stated.value == "1":  # One node or one rank: with no launcher, it comes to the same.
            gpus = Count(1, stated.position)
        if gpus.value == 1 and hidden is None:
            return _product(Count(1, gpus.position), gpus)
        self.hidden = hidden
        unstated = self.unknown("no launcher states the number of ranks")
        return unstated, unstated, unstated


def _number(word: Word) -> Count:
    value = word.value
    if word.condition is not None or isinstance(value, Unknown):
        doubt = first_unknown((value, word.condition))
        assert doubt is not None
        return Count(doubt, word.position)
    if match := re.fullmatch(r"\s*(-1|0*[1-9][0-9]{0,8})(?::\1)?\s*", value):
        return Count(int(match[1]), word.position)
    return Count(Unknown(f"`{value}` is not a fixed count", word.position), word.position)


def _selection(spelt: str, launcher: str) -> dict[str, int | None]:
    """`host:0,1@other` for deepspeed, `host,other` for colossalai: how many GPUs of each host."""
    items = (item.partition(":") for item in spelt.split("@" if launcher == "deepspeed" else ","))
    return {host: len(slots.split(",")) if slots else None for host, _, slots in items}


def _product(nodes: Count, each: Count) -> Counts:
    position = nodes.position if nodes.value != 1 else each.position
    if isinstance(nodes.value, int) and isinstance(each.value, int):
        if min(nodes.value, each.value) < 1:
            return nodes, each, Count(Unknown("the launcher is given no ranks", position), position)
        return nodes, each, Count(nodes.value * each.value, position)
    doubt = first_unknown((nodes.value, each.value))
    assert doubt is not None
    return nodes, each, Count(doubt, position)


def _quotient(nodes: Count, world: Count) -> Counts:
    if isinstance(nodes.value, int) and isinstance(world.value, int) and world.value % nodes.value == 0:
        return nodes, Count(world.value // nodes.value, world.position), world
    doubt = first_unknown((nodes.value, world.value))
    uneven = Unknown("the ranks do not divide evenly among the nodes", world.position)
    return nodes, Count(uneven if doubt is None else doubt, world.position), world
