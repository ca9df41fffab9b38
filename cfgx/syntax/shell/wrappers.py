"""Which programs start the command that follows their own options, and which never do."""

import re

from cfgx.base.patterns import lazy_pattern

SHELLS = frozenset({"bash", "sh", "zsh", "dash"})
REMOTE_SHELLS = frozenset({"ssh", "pdsh", "ds_ssh", "tmux"})
MPI = frozenset({"mpirun", "mpiexec", "mpiexec.hydra", "horovodrun"})
SCHEDULERS = frozenset({"srun", "sbatch", "jsrun"})

_PROCESS_TOOLS = frozenset(
    {"env", "nohup", "time", "numactl", "taskset", "sudo", "timeout", "stdbuf", "setsid"}
)
_PROFILERS = frozenset({"nsys", "ncu"})
_CONTAINERS = frozenset({"singularity", "apptainer", "docker", "podman", "enroot"})
_ENVIRONMENT_MANAGERS = frozenset({"uv", "conda", "poetry"})
PLAIN_WRAPPERS = _PROCESS_TOOLS | _PROFILERS | _CONTAINERS | _ENVIRONMENT_MANAGERS
"""These start it once."""
WRAPPERS = PLAIN_WRAPPERS | SCHEDULERS | MPI

NEVER_WRAPS = frozenset(
    {
        "apt",
        "apt-get",
        "chmod",
        "chsh",
        "command",
        "grep",
        "ln",
        "ls",
        "man",
        "mkdir",
        "pkill",
        "rm",
        "type",
        "which",
    }
)
"""Programs that may be given the name of a shell or of Python without starting it."""

_HANDLES_FILES = frozenset(
    {
        "awk",
        "basename",
        "black",
        "cat",
        "chown",
        "cp",
        "curl",
        "diff",
        "dirname",
        "egrep",
        "find",
        "flake8",
        "git",
        "head",
        "isort",
        "kill",
        "killall",
        "less",
        "md5sum",
        "mv",
        "mypy",
        "nano",
        "patch",
        "pgrep",
        "pip",
        "pip3",
        "ps",
        "pytest",
        "rsync",
        "ruff",
        "scp",
        "sed",
        "stat",
        "tail",
        "tar",
        "tee",
        "touch",
        "unzip",
        "vi",
        "vim",
        "wc",
        "wget",
        "xargs",
        "yum",
        "zip",
    }
)
STARTS_NO_PYTHON = NEVER_WRAPS | SHELLS | _HANDLES_FILES
"""Programs that may be given a Python file, or the word `python`, without running it themselves."""

SETTING = lazy_pattern(r"(?:--env=|--export=(?:ALL,)?)?([A-Za-z_]\w*)=", re.A)
"""A wrapper's word that sets a variable for the command."""
