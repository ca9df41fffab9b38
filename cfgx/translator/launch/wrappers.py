"""The programs around a source's launcher: srun, mpirun, containers and their like."""

import posixpath
from typing import NamedTuple

from cfgx.syntax.shell.text import Text, flat, literal
from cfgx.syntax.shell.wrappers import REMOTE_SHELLS, WRAPPERS
from cfgx.translator.launch.source import SourceScript

DOCKER = ("docker", "podman")
APPTAINER = ("apptainer", "singularity")
CONTAINERS = (*DOCKER, *APPTAINER, "enroot")
MPI = ("mpirun", "mpiexec", "mpiexec.hydra")
SUBMITS = "its options are in the header"
_REFUSALS = {
    **dict.fromkeys(("nsys", "ncu"), "a profiler writes files"),
    **dict.fromkeys(("nohup", "setsid", "tmux"), "put it before launch.sh itself"),
    **dict.fromkeys(("ssh", "pdsh", "ds_ssh", "jsrun", "horovodrun"), "start launch.sh once on each node"),
    "sbatch": SUBMITS,
}
_BINDS = ("numactl", "taskset")


class Wrapper(NamedTuple):
    program: str
    fields: list[Text]
    """The program, and its words up to the next wrapper."""
    level: int
    refusal: str
    """Why it is not carried."""

    @property
    def spreads(self) -> bool:
        """Whether it starts its command on each node."""
        return self.program in ("srun", *MPI)

    @property
    def texts(self) -> list[str]:
        return [flat(field) for field in self.fields]


def find_wrappers(source: SourceScript) -> list[Wrapper]:
    found: list[Wrapper] = []
    for level, fields in enumerate(source.wrapping):
        groups: list[list[Text]] = []
        for field in fields:
            is_value = bool(groups) and flat(groups[-1][-1]) in ("-n", "--name", "-J", "--job-name", "-p")
            if not groups or (_program(field) in WRAPPERS | REMOTE_SHELLS and not is_value):
                groups.append([])
            groups[-1].append(field)
        for group in groups:
            program = _program(group[0])
            found.append(Wrapper(program, group, level, _refusal(program, found, source)))
    return found


def added_srun(source: SourceScript) -> Wrapper:
    return Wrapper("srun", [literal("srun", source.launch.position)], -1, "")


def _program(field: Text) -> str:
    return posixpath.basename(flat(field))


def _refusal(program: str, before: list[Wrapper], source: SourceScript) -> str:
    if program in _BINDS and source.launch.launcher in ("srun", "mpirun"):
        return "it binds one rank, and would now bind all ranks of a node"
    if program not in WRAPPERS | REMOTE_SHELLS:
        return "cfgx does not know what this program does with the command"
    if program in ("srun", *MPI) and any(each.spreads for each in before):
        return "the job is spread over its nodes already"
    return _REFUSALS.get(program, "")
