"""Starts a program, by default of this folder, in the frameworks' interpreter, which then forks the ranks."""

import os
import subprocess
from pathlib import Path

from cfgx.runtime.environment import kernels_folder


def run_on_folders(python, program, root, folders):
    script = Path(__file__).parent / program
    variables = {
        "PYTHONPATH": str(script.parents[3]),
        "PATH": os.pathsep.join([str(python.parent), os.environ["PATH"]]),
        "OMP_NUM_THREADS": "1",
        "TORCHDYNAMO_DISABLE": "1",
        "CFGX_KERNELS": str(kernels_folder()),
        "CFGX_RUN_FOLDER": str(root),
    }
    subprocess.run([python, script, *folders], env=os.environ | variables, check=True, timeout=600)
