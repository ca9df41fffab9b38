"""A folder in which real bash starts a written launch.sh, with recorders for a cluster's programs."""

import os
import shutil
import subprocess
import textwrap
from pathlib import Path
from typing import NamedTuple

import pytest

import cfgx

FLAGS = (
    "--num-layers 2 --hidden-size 32 --num-attention-heads 4 --seq-length 32 --max-position-embeddings 32 "
    "--micro-batch-size 1 --global-batch-size 32 --train-iters 8 --lr 3e-3 --fp16 "
    "--tokenizer-type NullTokenizer --vocab-size 128 --split 90,10,0"
)
RECORD = """
file=$RECORDS/$(ls "$RECORDS" | wc -l)
{ printf '%s\\0' "${0##*/}" "$PWD" "$#" "$@"; env -0; } > "$file"
"""
# Each records its call, and then starts what follows its own options as the real program would.
PROGRAMS = {
    "torchrun": "",
    "module": "",
    "scontrol": """
        if [[ $2 == hostnames ]]; then printf 'node%s\\n' 0 1; else echo "   Command=$SUBMITTED 1 2"; fi
    """,
    "srun": """
        tasks=1
        while [[ $1 == -* ]]; do [[ $1 == --ntasks=* ]] && tasks=${1#*=}; shift; done
        for ((i = 0; i < tasks; i++)); do SLURM_NODEID=$i SLURM_PROCID=$i "$@" || exit; done
    """,
    "mpirun": """
        tasks=$2
        while [[ $1 == -* ]]; do shift 2; done
        for ((i = 0; i < tasks; i++)); do
            env -i PATH="$PATH" RECORDS="$RECORDS" OMPI_COMM_WORLD_RANK=$i PMI_RANK=$i "$@" || exit
        done
    """,
    "docker": """
        kept=()
        while [[ $1 != image ]]; do [[ $1 == --env ]] && kept+=("$2=${!2}"); shift; done
        exec env -i PATH="$PATH" RECORDS="$RECORDS" "${kept[@]}" "${@:2}"
    """,
    "apptainer": """
        while [[ $1 != image.sif ]]; do shift; done
        exec env -i PATH="$PATH" RECORDS="$RECORDS" SLURM_NODEID="$APPTAINERENV_SLURM_NODEID" "${@:2}"
    """,
}


class Call(NamedTuple):
    program: str
    folder: str
    words: list[str]
    environment: dict[str, str]

    def after(self, flag, count=1):
        at = self.words.index(flag) + 1
        return " ".join(self.words[at : at + count])


class Run(NamedTuple):
    status: int
    errors: str
    calls: list[Call]

    def of(self, program):
        return [call for call in self.calls if call.program == program]

    @property
    def torchrun(self):
        assert self.status == 0, self.errors
        (call,) = self.of("torchrun")
        return call


class Cluster:
    def __init__(self, root):
        self.root, self.folder = root, root / "the job"
        self.folder.mkdir()
        (root / "bin").mkdir()
        for name, body in PROGRAMS.items():
            (root / "bin" / name).write_text(f"#!/bin/bash{RECORD}{textwrap.dedent(body)}")
            (root / "bin" / name).chmod(0o755)

    def write(self, name, text):
        """`FLAGS` in the text stands for those of a small job."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n").replace("FLAGS", FLAGS))

    def convert(self, script=None, target="deepspeed", source="run.sh", output="out", **options):
        if script is not None:
            self.write(source, script)
        conversion = cfgx.convert(source, target, output=output, verify=False, force=True, **options)
        assert [each for each in conversion.findings if each.severity == "error"] == []
        self.text = (self.folder / output / "launch.sh").read_text()
        self.rows = {row.setting: row for row in conversion.ledger}
        return conversion

    def run(self, *arguments, script="out/launch.sh", **variables):
        records = self.root / "records"
        shutil.rmtree(records, ignore_errors=True)
        records.mkdir()
        environment = {"PATH": f"{self.root}/bin:{os.defpath}", "RECORDS": str(records), "HOME": "/home/me"}
        done = subprocess.run(
            ["bash", script, *arguments],
            env=environment | variables,
            capture_output=True,
            text=True,
            timeout=20,
        )
        files = sorted(records.iterdir(), key=lambda path: int(path.name))
        return Run(done.returncode, done.stderr, [_call(path) for path in files])

    def submit(self, *arguments, script="out/launch.sh", **variables):
        """As sbatch does, run a copy."""
        copy = shutil.copy(script, self.root / "slurm_script")
        allocation = {"SLURM_JOB_ID": "7", "SLURM_JOB_NODELIST": "node[0-1]"}
        submitted = {"SUBMITTED": str(Path(script).resolve())}
        return self.run(*arguments, script=str(copy), **(allocation | submitted | variables))

    @property
    def header(self):
        return [line for line in self.text.split("\n") if line.startswith(("#SBATCH", "#PBS"))]


def _call(path):
    program, folder, count, *rest = path.read_text().split("\0")[:-1]
    variables = (line.partition("=") for line in rest[int(count) :])
    return Call(program, folder, rest[: int(count)], {name: value for name, _, value in variables})


@pytest.fixture
def cluster(tmp_path, monkeypatch):
    cluster = Cluster(tmp_path.resolve())
    monkeypatch.chdir(cluster.folder)
    return cluster
