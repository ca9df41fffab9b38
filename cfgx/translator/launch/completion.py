"""Puts the parts that are carried from the source around the writer's part of launch.sh."""

from __future__ import annotations

import os

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Unknown
from cfgx.codegen.comments import comment
from cfgx.codegen.launcher import Torchrun
from cfgx.codegen.shell import ShellScript, word
from cfgx.syntax.shell import slurm
from cfgx.syntax.shell.nodes import Simple
from cfgx.syntax.shell.results import Hole
from cfgx.syntax.shell.text import flat
from cfgx.syntax.shell.usage import ARGUMENTS, plain_words
from cfgx.translator.launch import opening
from cfgx.translator.launch.allocation import Shape
from cfgx.translator.launch.carrying import Carrying
from cfgx.translator.launch.checks import Checks
from cfgx.translator.launch.command import MOUNT_BY_HAND, CommandWriter
from cfgx.translator.launch.effects import SOURCING
from cfgx.translator.launch.environment import Environment, deepspeed_exports
from cfgx.translator.launch.guards import Guard, Guards, functions_for
from cfgx.translator.launch.header import PBS, SLURM, Header
from cfgx.translator.launch.meeting import meeting_lines, on_free_port
from cfgx.translator.launch.spelling import Spelt
from cfgx.translator.launch.variables import ARRAY_TASKS, FIXED, GIVEN_OUTPUT, PER_RUN, SAVED, is_ambient
from cfgx.translator.launch.wrappers import added_srun
from cfgx.translator.ledger import Row
from cfgx.translator.output import Output
from cfgx.translator.resuming import START

EVERY_NODE = "# Run it on every node, with NODE_RANK and MASTER_ADDR set."
_EXPORT = lazy_pattern(r"export (\w+)=")
_SUBMITTERS = {SLURM: "sbatch", PBS: "qsub", None: "bash"}
# Keys whose required input has the unit of the source's own flag.
_AS_STATED = ("optimizer.lr", "optimizer.weight_decay", "optimizer.eps", "run.seed")


class Completion:
    def __init__(self, carrying: Carrying, launch: ShellScript, torchrun: Torchrun, folder: str) -> None:
        self.carrying, self.launch, self.folder = carrying, launch, folder
        self.torchrun = on_free_port(carrying, torchrun)
        self.output, self.source, self.top = carrying.output, carrying.source, carrying.top
        self.nodes = torchrun.nodes
        self.header = Header(carrying)
        if self.header.scheduler == SLURM and carrying.spreader is None and self.nodes.number > 1:
            carrying.spreader = added_srun(self.source)
            carrying.wrappers.insert(0, carrying.spreader)
        self.has_srun = carrying.spreader is not None and carrying.spreader.program == "srun"
        self.scheduler = self.header.scheduler or (SLURM if self.has_srun else None)
        self.shape = self._shape()
        self.environment = Environment(carrying, self.nodes.ranks_each)
        self.command = CommandWriter(carrying, self.header, self.shape)

    def complete(self) -> None:
        launch, environment = self.launch, self.environment
        written = "\n".join([*launch.setup, *self.torchrun, *map("\n".join, launch.arrays.definitions())])
        environment.choose(launch.setup)
        late = [*meeting_lines(self.carrying, self.nodes, self.scheduler), *self._inputs_from_variables()]
        late += deepspeed_exports(self.carrying, self.command.drops_variables())
        checks = [
            *self._required(written),
            *keep_checkpoints(self.output, self.carrying, self.command.has_container),
        ]
        own_checks = Checks(environment)
        own_checks.choose()
        environment.add_support([field for each in self.command.wrappers for field in each.fields[1:]])
        launch.command = self._command()
        guards = [*Guards(environment, self.nodes, written).find(), *self._node_guard()]
        self._warn_of_sweep(guards)
        carried = self._carried_lines()
        environment.record()
        own_checks.record()
        after = [each for each in guards if each.name in self.top.parsed_options]
        launch.opening = [
            self._own_paths(guards),
            self._arguments(guards),
            [*functions_for(guards), *(each.line for each in guards if each not in after)],
            carried,
            [*(each.line for each in after), *late],
            checks,
        ]
        if self.command.has_container:
            launch.setup.append('mkdir -p "$OUTPUT_DIR"')
        launch.options = "-e"  # and not -u: the source's words may name variables that are unset
        launch.shell_options = self.header.shell_options()
        self._write_comments()
        self.output.start = self._start()

    def _start(self) -> str:
        """It runs where the source does: in the source's own folder, if its relative paths are only there."""
        job, fields = self.source.job, self.source.starts[-1].fields
        names = {flat(field).removeprefix("./").partition("/")[0] for field in fields} - {"", ".", ".."}
        is_there = any(
            exists(os.path.join(job.folder, name)) and not exists(name)
            for name in names
            for exists in (job.files.is_file, job.files.is_folder)
        )
        moves = any(step.shown.startswith("cd ") for step in self.top.kept)
        place = job.folder if is_there and not moves and not self.source.is_written else ""
        program = _SUBMITTERS[self.header.scheduler]
        if program == "bash" and "l" in self.launch.shell_options:
            program = "bash -l"  # bash takes no options from the first line of a script that it is given
        return opening.start_command(program, self.folder, place)

    def _shape(self) -> Shape:
        launch = self.source.launch
        nodes, ranks = (None if isinstance(n, Unknown) else n for n in (launch.nodes, launch.ranks_per_node))
        allocated = slurm.allocation(self.header.stated)
        tasks = allocated["tasks_per_node"][0] if "tasks_per_node" in allocated else 1
        if launch.launcher in ("srun", "mpirun") and "tasks_per_node" not in allocated:
            tasks = ranks or self.nodes.ranks_each
        return Shape(self.nodes, nodes, ranks, tasks)

    def _command(self) -> list[str]:
        taken = Spelt()
        inner = self.environment.inner.lines(taken)
        taken.names.update(self.command.passed_before())
        self.top.need(sorted(taken.names))
        passed = [self.carrying.speller.renamed(name) for name in sorted(taken.names) if name.isidentifier()]
        passed = [name for name in passed if name != "PWD"]
        passed += [name for name in self.carrying.speller.locations.values() if name in "\n".join(inner)]
        if self.command.drops_variables():
            exports = (match[1] for line in self.launch.setup if (match := _EXPORT.match(line)))
            passed += ["OUTPUT_DIR", *exports, *filter(str.isidentifier, self.output.inputs)]
            passed += [START] if self.output.continues else []
        return self.command.lines(self.torchrun, inner, list(dict.fromkeys(passed)))

    def _carried_lines(self) -> list[str]:
        lines = self.top.lines()
        speller = self.carrying.speller
        places = {name: path for path, name in speller.locations.items()}
        if self.source.is_written:
            own = {"HERE": ".", "OUTPUT_DIR": "output"}
            folder = self.source.job.folder
            places |= {speller.renamed(n): os.path.join(folder, own[n]) for n in own if n in self.top.needed}
        lines[:0] = [f"{name}={opening.beside(path, self.folder)}" for name, path in places.items()]
        if any(self._may_set_anything(step.node) for step in self.top.kept):
            lines = [
                f'{SAVED}=("$HERE" "$OUTPUT_DIR")',
                *lines,
                f"HERE=${{{SAVED}[0]}} OUTPUT_DIR=${{{SAVED}[1]}}",
            ]
        return (
            [f"# From {comment(os.path.basename(self.source.job.source.path))[0][2:]}:", *lines]
            if lines
            else []
        )

    def _may_set_anything(self, node: object) -> bool:
        """Whether it sources a file that was not read."""
        words = plain_words(node) if isinstance(node, Simple) else []
        is_unread = len(words) > 1 and words[0] in SOURCING and id(node) not in self.source.tracer.parsed
        return is_unread and not words[1].endswith(("activate", "conda.sh"))

    def _own_paths(self, guards: list[Guard]) -> list[str]:
        moves = any(step.kind == "environment" for step in self.top.kept)
        count = 2 if moves or self.command.wrappers else 1
        lines = [*opening.OUTPUT_LINES[:count], *opening.start_lines()[: count * self.output.continues]]
        if any(each.function == PER_RUN for each in guards):
            lines = [f"{GIVEN_OUTPUT}=${{OUTPUT_DIR-}}", *lines]
        return [*opening.find_folder(self.scheduler, self.folder, self.source.job.folder), *lines]

    def _arguments(self, guards: list[Guard]) -> list[str]:
        is_read = ARGUMENTS in self.top.needed
        if not is_read and not any(each.name.isdecimal() for each in guards):
            return []
        self.launch.arguments = opening.PASSED_ON
        given = {int(name): value for name, value in self.source.job.given.items() if name.isdecimal()}
        defaults = opening.default_arguments(given) if is_read else []
        return [*opening.split_arguments(bool(self.top.parsed_options)), *defaults]

    def _warn_of_sweep(self, guards: list[Guard]) -> None:
        for each in guards:
            if each.function == FIXED and each.name in ARRAY_TASKS:
                message = f"the array's tasks train differently, and only task {each.detail} can start"
                hint = f"Convert once for each task, with --set {each.name}=NUMBER."
                self.output.report("warning", "one-array-task", message, hint)

    def _node_guard(self) -> list[Guard]:
        """Without it, `sbatch --nodes` would leave nodes idle."""
        spreader = self.carrying.spreader
        if spreader is None or self.header.scheduler != SLURM:
            return []
        return [Guard(FIXED, "SLURM_JOB_NUM_NODES", str(self.nodes.number))]

    def _required(self, written: str) -> list[str]:
        """A path that starts with a variable which the script does not set."""
        names: dict[str, str] = {}
        for option, spelt in self.carrying.handed:
            holes = [field[0].hole for field in option.values if all(each in written for each in spelt.words)]
            for hole in holes:
                if (
                    isinstance(hole, Hole)
                    and hole.unset
                    and not is_ambient(hole.name)
                    and hole not in spelt.missing
                ):
                    names[self.carrying.speller.renamed(hole.name)] = hole.inputs[0]
        lines = []
        for name, given_as in names.items():
            why = f"give it as argument {given_as}" if given_as.isdecimal() else "set it"
            why += ", or set it" if given_as.isdecimal() and name.isidentifier() else ""
            self.output.require(
                name if name.isidentifier() else f"${name}", None, f"the source does not set it; {why}"
            )
            lines.append(f': "${{{name}:?{why}}}"')
        return lines

    def _inputs_from_variables(self) -> list[str]:
        """A required input takes its value from where the source took it."""
        lines = []
        for name, key, _ in list(self.output.inputs.values()):
            origin = self.output.reading.origins.get(key) if key in _AS_STATED else None
            option = self.source.option(origin.setting) if origin and origin.setting else None
            spelt = self.carrying.spelt(option.values) if option and name.isidentifier() else None
            if spelt and len(spelt.words) == 1 and spelt.names - {name} and not spelt.missing:
                lines.append(f"export {name}=${{{name}:-{self.carrying.use(spelt)[0]}}}")
        return lines

    def _write_comments(self) -> None:
        launch, output = self.launch, self.output
        if self.nodes.number > 1 and self.carrying.spreader is None:
            launch.header.append(EVERY_NODE)
            if self.header.scheduler == PBS:
                note = (
                    "PBS runs launch.sh on the first node only; start it on each, as with your site's mpiexec"
                )
                self.carrying.row("#PBS nodes", self.source.launch.position, "manual", note)
        if self.command.has_container or "container-image" in self.header.stated:
            launch.header.append("# The source's container image must have them.")
            if output.target != output.reading.dialect:
                note = "it was made for the source, and must have the packages of requirements.txt"
                self.carrying.row("image", self.source.launch.position, "manual", note)
        if stated := self.header.stated.get("container-image"):
            note = f"all of launch.sh runs in this container, so {MOUNT_BY_HAND}"
            self.carrying.row(f"{SLURM} --container-image={stated.value}", stated.position, "manual", note)
        launch.header[:0] = self.header.lines(self.shape, self.carrying.spreader is not None)
        if left := _left_out(output.launch_rows):
            launch.footer += ["#", *left] if launch.footer else left


def _left_out(rows: list[Row]) -> list[str]:
    """Comment lines for what the user may have to do."""
    by_note: dict[str, list[str]] = {}
    for row in rows:
        if row.fate == "manual":
            value = "" if row.value is True else f" {row.value}"
            by_note.setdefault(row.note, []).append(comment(row.setting + value, indent="  ")[0])
    return [
        line
        for note, lines in by_note.items()
        for line in (*comment(f"From the source's script: {note}"), *lines)
    ]


def keep_checkpoints(output: Output, carrying: Carrying | None, always: bool = False) -> list[str]:
    """Statements that keep a run out of the source's checkpoint folders, where the written Python cannot."""
    knows_them = any("SOURCE_FOLDERS" in text for text in output.files.values())
    folders = []
    for key in ("checkpoint.folder", "checkpoint.load"):
        origin, value = output.reading.origins.get(key), output.plan.get(key)
        option = carrying.source.option(origin.setting) if carrying and origin and origin.setting else None
        spelt = carrying.spelt(option.values[:1]) if carrying and option else None
        if carrying and option and spelt and not spelt.missing and carrying.is_chosen_per_run(option.values):
            folders += carrying.use(spelt)
        elif value and "${" not in value and (always or not knows_them):
            folders.append(word(value))
    return opening.keep_out_of(list(dict.fromkeys(folders))) if folders else []
