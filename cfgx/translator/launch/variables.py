"""The variables that mean something to a launcher, a scheduler or launch.sh itself."""

from cfgx.translator.resuming import START

OWN = frozenset({"HERE", "OUTPUT_DIR", START})
"""launch.sh sets these, so a source's variable of the same name is renamed."""
OPTIONS = "JOB_OPTIONS"
"""The arguments that go on to the job, where the source takes some of its own."""
SAVED = "JOB_PATHS"
"""Holds HERE and OUTPUT_DIR while a file runs that may set them."""
FIXED, UNUSED = "fixed_at", "not_used"
"""The functions with which launch.sh checks a variable that no longer reaches the job."""
PER_RUN, PER_ARRAY_TASK = "output_per_run", "output_per_task"
"""Those with which it gives a run a folder of its own, where the source did."""
CHECKS = (FIXED, UNUSED, PER_RUN, PER_ARRAY_TASK)
GIVEN_OUTPUT = "GIVEN_OUTPUT_DIR"
"""Holds the OUTPUT_DIR that the caller set."""
ARRAY_TASKS = frozenset({"SLURM_ARRAY_TASK_ID", "PBS_ARRAY_INDEX", "PBS_ARRAYID"})
DEFAULT_OUTPUT = "export OUTPUT_DIR=${OUTPUT_DIR:-$HERE/output}"
"""A script with this line is one that cfgx wrote."""

MEETING = frozenset({"MASTER_ADDR", "MASTER_PORT", "NODE_RANK"})
SET_BY_LAUNCHER = MEETING | {"RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "GROUP_RANK"}
VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"
ALWAYS_EXPORTED = frozenset({"PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH", "HOME", "TMPDIR"})
"""An assignment to one of these is taken to reach the job without an `export`."""

PER_RANK = frozenset(
    {
        *("SLURM_PROCID", "SLURM_LOCALID", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK"),
        *("PMI_RANK", "PMI_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_RANKID", "PALS_LOCAL_RANKID"),
    }
)
PER_TASK = PER_RANK | {"SLURM_NODEID", "SLURMD_NODENAME", "HOSTNAME"}


def is_ambient(name: str) -> bool:
    """Whether the system or a scheduler sets it, and not the user for one run."""
    is_scheduler = name.startswith(("SLURM", "PBS_", "OMPI_", "PMI_", "PALS_"))
    return is_scheduler or name in ("HOME", "USER", "PWD", "HOSTNAME", "RANDOM", "BASH_VERSION", "PS1")
