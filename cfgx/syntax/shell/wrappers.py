"""Programs that only start the command that follows their own options."""

import re

MPI = frozenset({"mpirun", "mpiexec", "mpiexec.hydra", "horovodrun"})
SCHEDULERS = frozenset({"srun", "sbatch", "jsrun"})
PLAIN_WRAPPERS = frozenset(
    {
        *("env", "nohup", "time", "numactl", "taskset", "sudo", "timeout", "stdbuf", "setsid"),
        *("nsys", "ncu"),
        *("singularity", "apptainer", "docker", "podman", "enroot"),
        *("uv", "conda", "poetry"),
    }
)
"""These start it once."""
WRAPPERS = PLAIN_WRAPPERS | SCHEDULERS | MPI

SETTING = re.compile(r"(?:--env=|--export=(?:ALL,)?)?([A-Za-z_]\w*)=", re.A)
"""A wrapper's word that sets a variable for the command."""
