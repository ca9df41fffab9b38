"""One case: train and save, read each form, convert, and continue."""

import json
import os
import pickle
import subprocess
from pathlib import Path

from cfgx.base.files import Files
from cfgx.checkpoints.identity import changed_settings, differences
from cfgx.checkpoints.opening import open_checkpoint
from cfgx.runtime import running
from cfgx.translator.continuing import job_facts
from cfgx.translator.read import read_job
from cfgx.translator.write import write_job

from .cases import RECIPE

ROOT = Path(__file__).resolve().parents[2]
SAVED = "iter_0000003"
_RECORDER = '#!/bin/bash\nprintf "%s\\0" "$@"\n'


class Ranks:
    """The process that forks them."""

    def __init__(self, folder):
        self.folder = folder
        variables = running.variables("frameworks", print) | {
            "TORCHDYNAMO_DISABLE": "1",
            "OMP_NUM_THREADS": "1",
        }
        command = ["python", "-W", "ignore", "-m", f"{__package__}.ranks"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._process = subprocess.Popen(command, **pipes, env=variables, cwd=ROOT)
        (folder / "bin").mkdir(parents=True, exist_ok=True)
        (folder / "bin/torchrun").write_text(_RECORDER)
        (folder / "bin/torchrun").chmod(0o755)
        self.call(folder / "corpus.log", "write_corpus", str(folder / "corpus"))

    def call(self, log, name, *arguments, ranks=1):
        pickle.dump((name, arguments, ranks, str(log)), self._process.stdin)
        self._process.stdin.flush()
        if not pickle.load(self._process.stdout):
            raise RuntimeError(f"{name} failed; {log} ends with:\n{log.read_text()[-1200:]}")

    def close(self):
        self._process.communicate()

    def train(self, job, ranks, *more, other_forms=None, program=None):
        """Starts what the job's launch.sh would, with its flags, and gives its metrics by step."""
        variables = {"OUTPUT_DIR": str(job / "output"), "CUDA_DEVICE_MAX_CONNECTIONS": "1"}
        path = f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"
        launch = ["bash", str(job / "launch.sh"), *more]
        words = subprocess.check_output(launch, env=os.environ | variables | {"PATH": path}, text=True).split(
            "\0"
        )
        argv = words[next(at for at, word in enumerate(words) if word.endswith(".py")) : -1]
        if program:  # in place of one that the job keeps, which is told by --load alone
            argv[0] = str(program)
        elif (job / "checkpoint").exists():
            variables["START_CHECKPOINT"] = str(job / "checkpoint")
        if not (job / "output/iter_0000005").exists() or more:
            self.call(job / "train.log", "train", argv, variables, other_forms, bool(program), ranks=ranks)
        lines = map(json.loads, (job / "output/metrics.jsonl").read_text().splitlines())
        return {line["step"]: line for line in lines}


def write(folder, flags, ranks, program="gpt", continues=False):
    """Writes a job for these flags, and gives what it tells a conversion."""
    script = f"torchrun --nproc_per_node {ranks} pretrain_{program}.py {' '.join(flags.split())}\n"
    reading = read_job("run.sh", Files({"run.sh": script}, disk=False))
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in write_job(reading, "megatron", folder=str(folder), continues=continues).files.items():
        (folder / name).write_text(text)
    return job_facts(read_job(str(folder / "launch.sh"), Files()))


def prove(server, folder, case):
    """Gives the forms that were read, and the largest gap in loss after the hop."""
    flags = f"{RECIPE} {case.length} --data-path {server.folder / 'corpus'} {case.flags}"
    kind = "bert" if case.model_type == "megatron-bert" else "gpt"

    def job(name, ranks, layout, continues=False):
        facts = write(folder / name, f"{flags} {layout}", ranks, kind, continues)
        if kind == "gpt":
            return facts, None
        write(folder / f"{name}-program", f"{flags} {layout}", ranks)
        return facts, folder / f"{name}-program/train.py"

    source, program = job("source", *case.saves)
    can_join_ranks = "--expert-tensor-parallel-size" not in case.saves[1]
    expected = server.train(
        folder / "source", case.saves[0], other_forms=str(folder / "forms"), program=program
    )
    saved = folder / "source/output" / SAVED
    state = open_checkpoint(saved)
    assert (state.config or {}).get("model_type") == case.model_type
    assert not differences(state, source)
    assert not changed_settings(state, source)
    forms = [state.format]
    for other in sorted((folder / "forms").iterdir()):
        if can_join_ranks or other.name != "torch":
            server.call(folder / "compare.log", "assert_same_state", saved, other)
            forms.append(open_checkpoint(other).format)

    target, program = job("target", *case.loads, continues=True)
    converted = folder / "target/checkpoint"
    server.call(folder / "convert.log", "convert_checkpoint", saved, "megatron", converted, source, target)
    found = server.train(folder / "target", case.loads[0], program=program)
    assert sorted(found) == [step for step in sorted(expected) if step > 3]
    for step, line in found.items():
        assert (line["lr"], line["samples"]) == (expected[step]["lr"], expected[step]["samples"]), step
    ends = [open_checkpoint(folder / name / "output").progress for name in ("source", "target")]
    assert ends[0] == ends[1]
    gap = max(abs(line["loss"] - expected[step]["loss"]) for step, line in found.items())
    assert gap <= case.tolerance, f"the losses are {gap:.1e} apart"
    return forms, gap
