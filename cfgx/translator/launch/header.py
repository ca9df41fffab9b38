"""The source's `#SBATCH` or `#PBS` lines, for the written job's nodes."""

from __future__ import annotations

import shlex
from collections.abc import Iterator

from cfgx.base.patterns import lazy_pattern
from cfgx.base.values import Position
from cfgx.syntax.shell import Directive, Word, slurm
from cfgx.syntax.shell.text import HOLE, Text, flat, split_lines
from cfgx.translator.launch.allocation import ONE_TASK, Change, Shape, pbs_resources, slurm_changes
from cfgx.translator.launch.carrying import Carrying

SLURM, PBS = "#SBATCH", "#PBS"
_OTHER_SCHEDULERS = ("#BSUB", "#COBALT", "#$ ", "#flux:")
_TOKEN = lazy_pattern(r"""(?:"[^"]*"|'[^']*'|[^\s#])+|#.*""")
_PBS_LOG = lazy_pattern(r"#PBS\s+-[oe]\s*(?!/dev/null)\S*[^/\s]\s*(?:#.*)?")
_SHELL_OPTIONS = "lex"
_NOT_IN_A_HEADER = ("parsable", "wait", "W", "test-only")


class Header:
    def __init__(self, carrying: Carrying) -> None:
        self.carrying = carrying
        self.submission = next((each for each in carrying.wrappers if each.program == "sbatch"), None)
        self.script = script = carrying.source.tracer.submitted[-1 if self.submission else 0]
        self.directives = list(self._directives(script))
        kinds = {line.split()[0] for line, _ in self.directives} | ({SLURM} if self.submission else set())
        self.scheduler = next((kind for kind in (SLURM, PBS) if kind in kinds), None)
        self.stated = carrying.source.tracer.sbatch if self.submission else slurm.directives(script)

    def lines(self, shape: Shape, spreads: bool) -> list[str]:
        changes = slurm_changes(self.stated, shape, spreads) if self.scheduler == SLURM else {}
        for name in ("output", "error"):
            if name in self.stated and self.carrying.is_in_checkpoints(self.stated[name].value):
                changes[name] = Change(None, "it is inside the source's checkpoint folder")
        if spreads and "cpus-per-task" not in self.stated and (cpus := self.cpus_of_task(shape)):
            changes["cpus-per-task"] = Change(str(cpus), ONE_TASK)
        if "signal" in self.stated and not self._handles(self.stated["signal"].value):
            note = "the handler of this signal is not carried over, so the signal would kill the job"
            changes["signal"] = Change(None, note, "manual")
        lines = []
        for line, position in [*self.directives, *self._from_command_line()]:
            if HOLE in line or not line.replace("\t", " ").isprintable():
                note = "a header cannot hold its value, so give it when you submit the job"
                self.carrying.row(line.replace(HOLE, "?"), position, "manual", note)
            elif line.startswith(SLURM):
                lines += self._slurm(line, position, changes)
            else:
                lines += self._pbs(line, position, shape)
        return lines + [
            f"{SLURM} --{name}={new.value}" for name, new in changes.items() if name not in self.stated
        ]

    def shell_options(self) -> str:
        """Those of the script's first line that launch.sh can have too, as letters."""
        first = next(iter(split_lines(self.script)), ())
        line = flat(first).strip()
        if not line.startswith("#!"):
            return ""
        options = [each for each in line.replace("--login", "-l").split() if each[0] == "-" and each != "-S"]
        letters = "".join(each[1:] for each in options if not each.startswith("--"))
        if set(letters) - set(_SHELL_OPTIONS) or any(each.startswith("--") for each in options):
            note = "of its options, launch.sh has only -l, -e and -x"
            self.carrying.row(line, first[0].position, "manual", note)
        return "".join(each for each in _SHELL_OPTIONS if each in letters)

    def _handles(self, signal: str) -> bool:
        """Whether the written job answers `--signal` as the source did. With `B:`, the script gets it."""
        source, output = self.carrying.source, self.carrying.output
        if "B" in signal.rpartition(":")[0]:
            return not any(step.shown.startswith("trap ") for step in source.steps)
        is_passed_on = source.launch.launcher == "torchrun" or signal.removeprefix("SIG").startswith(
            ("TERM", "15")
        )
        return is_passed_on and output.target == output.reading.dialect

    def cpus_of_task(self, shape: Shape) -> int | None:
        """Those of all the source's tasks on a node, where the header states or implies them."""
        if cpus := slurm.count(self.stated.get("cpus-per-task")):
            return cpus * shape.source_tasks
        is_implied = self.scheduler == SLURM and not self.stated.keys() & {"cpus-per-gpu", "exclusive"}
        return shape.source_tasks if is_implied and shape.source_tasks > 1 else None

    def _directives(self, script: Text) -> Iterator[tuple[str, Position]]:
        in_header = True
        for pieces in split_lines(script):
            line, position = flat(pieces).strip(), pieces[0].position
            in_header = in_header and line[:1] in ("", "#")
            if line.split()[:1] in ([SLURM], [PBS]) and in_header and flat(pieces).startswith("#"):
                yield line, position
            elif line.split()[:1] in ([SLURM], [PBS]):
                self.carrying.row(line, position, "inert", "the scheduler does not read it there")
            elif line.startswith(_OTHER_SCHEDULERS) and in_header:
                self.carrying.row(line, position, "manual", "only Slurm's and PBS's headers are carried over")

    def _from_command_line(self) -> Iterator[tuple[str, Position]]:
        """The options of the `sbatch` that submits the job. They come last, and so they win."""
        fields = self.submission.fields[1:] if self.submission else []
        for group in option_groups([flat(field) for field in fields]):
            if directive_of(group).name not in _NOT_IN_A_HEADER:
                yield f"{SLURM} {shlex.join(group)}", fields[0][0].position

    def _slurm(self, line: str, position: Position, changes: dict[str, Change]) -> list[str]:
        tokens = [token for token in _TOKEN.findall(line.removeprefix(SLURM)) if not token.startswith("#")]
        groups = [(directive_of(group).name, " ".join(group)) for group in option_groups(tokens)]
        if not any(name in changes for name, _ in groups):
            return [line]
        written = []
        for name, text in groups:
            if name not in changes:
                written.append(text)
                continue
            value, why, fate = changes[name]
            target = None if value is None else f"--{name}={value}"
            self.carrying.row(f"{SLURM} {text}", position, fate, why, target)
            written += [target] if target else []
        return [" ".join([SLURM, *written])] if written else []

    def _pbs(self, line: str, position: Position, shape: Shape) -> list[str]:
        if _PBS_LOG.fullmatch(line):
            self.carrying.row(line, position, "equivalent", "it would overwrite the source's log")
            return []
        new = pbs_resources(line, shape)
        if new is None:
            self.carrying.row(line, position, "manual", f"ask for {shape.nodes.number} nodes")
        elif new != line:
            self.carrying.row(line, position, "equivalent", ONE_TASK, new)
        return [new] if new else []


def option_groups(texts: list[str]) -> list[list[str]]:
    """Each option with its value. A word that belongs to none starts a last group, which holds the rest."""
    groups: list[list[str]] = []
    for text in texts:
        last = groups[-1] if groups else ["-", ""]
        takes_value = (
            len(last) == 1 and "=" not in last[0] and (last[0].startswith("--") or len(last[0]) == 2)
        )
        if not last[0].startswith("-") or (takes_value and not text.startswith("-")):
            last.append(text)
        else:
            groups.append([text])
    return groups


def directive_of(group: list[str]) -> Directive:
    """One without a name for a group that is no option."""
    nowhere = Position("")
    words = [Word((text.strip("\"'"),), nowhere) for text in group[:2] if group[0].startswith("-")]
    return next(iter(slurm.options(words).values()), Directive("", "", nowhere))
