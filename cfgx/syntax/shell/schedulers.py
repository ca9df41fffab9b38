"""The variables that a scheduler or an MPI launcher always sets, to values that a script does not state."""

from __future__ import annotations

import re
from collections.abc import Mapping

from cfgx.syntax.shell.results import Directive, Hole
from cfgx.syntax.shell.text import Text, flat
from cfgx.syntax.shell.variables import ShellVariables

_SLURM = """SLURM_JOB_ID SLURM_JOBID SLURM_JOB_NAME SLURM_JOB_NODELIST SLURM_NODELIST SLURM_SUBMIT_DIR
SLURM_SUBMIT_HOST SLURM_JOB_PARTITION SLURM_CLUSTER_NAME SLURM_CPUS_ON_NODE SLURM_JOB_CPUS_PER_NODE
SLURM_NODEID SLURM_PROCID SLURM_LOCALID SLURM_TASKS_PER_NODE SLURMD_NODENAME SLURM_NNODES
SLURM_JOB_NUM_NODES"""
_ALWAYS = {
    "sbatch": _SLURM,
    "srun": f"{_SLURM} SLURM_NTASKS SLURM_NPROCS SLURM_STEP_ID",
    "PBS": "PBS_JOBID PBS_JOBNAME PBS_NODEFILE PBS_QUEUE PBS_ENVIRONMENT PBS_O_*",
    "LSF": "LSB_JOBID LSB_JOBNAME LSB_QUEUE LSB_MCPU_HOSTS LS_SUBCWD",
}
_PERHAPS = {
    "PBS": "PBS_* NCPUS",
    "LSF": "LSB_*",
    "mpirun": "OMPI_COMM_WORLD_* PMI_* PMIX_*",
    "mpiexec": "OMPI_COMM_WORLD_* PMI_* PMIX_* PALS_*",
}
_WITH_OPTION = {
    "array": "SLURM_ARRAY_*",
    "ntasks-per-node": "SLURM_NTASKS",
    "gres": "SLURM_GPUS_ON_NODE",
    "gpus": "SLURM_GPUS_ON_NODE",
    "gpus-per-task": "SLURM_GPUS_ON_NODE SLURM_GPUS_PER_TASK",
}


def enter_job(shell: ShellVariables, script: Text, sbatch: Mapping[str, Directive]) -> None:
    """A script with a scheduler's directives is read as that scheduler runs it."""
    if sbatch:
        enter(shell, "sbatch")
        for option in sbatch.keys() & _WITH_OPTION.keys():
            _add(shell, _WITH_OPTION[option], "Slurm", True)
    for scheduler, mark in (("PBS", "PBS"), ("LSF", "BSUB")):
        if re.search(rf"(?m)^#{mark}\s+-", flat(script)):
            enter(shell, scheduler)


def enter(shell: ShellVariables, program: str) -> None:
    setter = "Slurm" if program in ("sbatch", "srun") else program
    _add(shell, _PERHAPS.get(program, ""), setter, False)
    _add(shell, _ALWAYS.get(program, ""), setter, True)


def _add(shell: ShellVariables, names: str, setter: str, filled: bool) -> None:
    hole = Hole(f"{setter} sets it when the job runs", shell.position, filled=filled)
    shell.state.unseen = tuple((dict.fromkeys(names.split(), hole) | dict(shell.state.unseen)).items())
