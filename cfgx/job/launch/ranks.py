"""How many ranks a launch has. WORLD_SIZE is no rank count: many clusters count nodes with it."""

import re
from collections.abc import Mapping

from cfgx.base.files import Source
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.launch import accelerate, hosts
from cfgx.job.launch.counts import Count, Counts, all_unknown, number, product, quotient
from cfgx.job.launch.front_ends import COMMANDS
from cfgx.job.launch.launchers import TORCH, program, read_options
from cfgx.job.launch.options import table_of
from cfgx.job.launch.results import Complaint, LaunchRefused
from cfgx.syntax.shell import Command, Directive, ShellRun, Word, find_written, slurm
from cfgx.syntax.shell.wrappers import MPI

_COUNTS = ("nnodes", "nproc_per_node", "num_nodes", "num_gpus", "num_processes", "num_machines")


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
        self.complaints: list[Complaint] = []

    def count(self, launcher: str) -> Counts:
        """A launch that its launcher refuses has no count."""
        try:
            self._check_numbers(launcher)
            return self._count(launcher)
        except LaunchRefused as refusal:
            complaint = refusal.complaint
            self.complaints.append(complaint)
            return all_unknown(Unknown(complaint.message, complaint.position), self.command.position)

    def warn(self, message: str, position: Position, hint: str) -> None:
        self.complaints.append(Complaint(message, position, hint, is_certain=False))

    def _check_numbers(self, launcher: str) -> None:
        """People give a list of GPUs where a count belongs. Other text may be a template's placeholder."""
        for name in self.options.keys() & _COUNTS if table_of(launcher) else ():
            word = self.options[name]
            is_named = word.shown in ("auto", "gpu", "all") and launcher not in TORCH
            if word.condition is None and (is_named or re.fullmatch(r"\d+(?:[,.]\d*)+", word.shown)):
                message = f"--{name} takes a whole number, not {word.shown}"
                raise LaunchRefused(message, word.position, "Give the count, such as 2 for the GPUs 0,1.")

    def _count(self, launcher: str) -> Counts:
        if launcher in COMMANDS:
            return COMMANDS[launcher].count_ranks(self)
        if launcher in TORCH:
            return self.torch()
        if launcher == "deepspeed":
            return hosts.deepspeed(self)
        if launcher == "colossalai":
            return hosts.colossalai(self)
        if launcher == "accelerate":
            return accelerate.count(self)
        if launcher == "paddle":
            return self.paddle()
        if launcher == "paddleformers-cli":
            return product(self.variable("NNODES") or self.default(1), self.gpus())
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
        return product(nodes, each)

    def unknown(self, reason: str) -> Count:
        position = self.command.position
        return Count(Unknown(reason, position) if self.hidden is None else self.hidden, position)

    def default(self, value: int) -> Count:
        """What holds if an option is absent, which an unknown word among the options leaves open."""
        return Count(value if self.hidden is None else self.hidden, self.command.position)

    def option(self, *names: str) -> Count | None:
        return next((number(self.options[name]) for name in names if name in self.options), None)

    def variable(self, name: str) -> Count | None:
        return number(self.environment[name]) if name in self.environment else None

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
        nodes = self.option("nnodes") or self.variable("PET_NNODES") or self.default(1)
        each = self.options.get("nproc_per_node") or self.environment.get("PET_NPROC_PER_NODE")
        if each and each.shown in ("gpu", "auto") and each.condition is None:
            return product(nodes, self.gpus())
        return product(nodes, number(each) if each else self.default(1))

    def paddle(self) -> Counts:
        """`--gpus` lists device ids, so `--gpus 4` is one rank."""
        nodes = self.option("nnodes") or self.listed("ips") or self.variable("PADDLE_NNODES")
        devices = self.listed("devices", "gpus", "xpus", "npus", "mlus", "selected_gpus", "selected_xpus")
        return product(nodes or self.default(1), self.option("nproc_per_node") or devices or self.gpus())

    def listed(self, *names: str) -> Count | None:
        """The length of a list with commas."""
        for word in (self.options[name] for name in names if name in self.options):
            doubt = first_unknown((word.value, word.condition))
            if doubt is not None or word.shown:
                return Count(len(word.shown.split(",")) if doubt is None else doubt, word.position)
        return None

    def read(self, name: Word) -> Source | None:
        """The file that an option names. A part of it that is not known shows as `${NAME}`."""
        if name.condition is not None:
            return None
        if written := find_written(self.command.written, name, self.command.folder):
            return written.source if written.condition is None else None
        path = self.run.locate(name, self.command.folder) if isinstance(name.value, str) else None
        return self.run.files.read(path) if path else None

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
            f"{launcher} is not given a number of processes for each node"
        )
        nodes = quotient(each, world)[1]
        return nodes, each, world

    def python(self) -> Counts:
        """One process, but a Trainer or a framework may spread over GPUs by itself."""
        hidden = first_unknown(word.value for word in self.wrappers[:1])
        gpus = self.gpus()
        stated = self.run.variables.get("WORLD_SIZE")
        if stated and stated.value == "1":  # One node or one rank: with no launcher, it comes to the same.
            gpus = Count(1, stated.position)
        elif stated and "WORLD_SIZE" in self.environment:  # Something else starts the other ranks.
            gpus = self.unknown("no launcher states the number of GPUs")
        if gpus.value == 1 and hidden is None:
            return product(Count(1, gpus.position), gpus)
        self.hidden = hidden
        unstated = self.unknown("no launcher states the number of GPUs")
        return unstated, unstated, unstated
