"""Starts a written job's launch.sh on forked ranks, so that each framework is imported only once."""

from __future__ import annotations

import json
import os
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

import cfgx
from cfgx.runtime import running
from scripts.job_matrix.__main__ import CellError

Metrics = list[dict[str, float]]
_SERVER = Path(__file__).resolve().parents[2] / "tests/codegen/forked_runs.py"
_RECORDER = '#!/bin/bash\nenv -0\nprintf "\\0"\nprintf "%s\\0" "$@"\n'
_OF_ANY_JOB = ["megatron.core.datasets.gpt_dataset", "transformers.models.llama.modeling_llama"]
_DEEPSPEED = ["deepspeed", "deepspeed.runtime.zero.muon.original_muon", "deepspeed.runtime.zero.stage3"]
_IMPORTS = {
    "megatron": ["megatron.training.training"],
    "deepspeed": [*_DEEPSPEED, *_OF_ANY_JOB],
    "colossalai": ["colossalai.booster.plugin", "colossalai.shardformer.policies.llama", *_OF_ANY_JOB],
    "huggingface": ["transformers.training_args", "transformers.trainer", *_DEEPSPEED, *_OF_ANY_JOB],
}


class ForkedRanks:
    """launch.sh runs as it is, with a torchrun that only records its arguments and variables."""

    def __init__(self) -> None:
        self._servers: dict[str, subprocess.Popen[str]] = {}
        self._programs = Path(tempfile.mkdtemp(prefix="cfgx-"))
        (self._programs / "torchrun").write_text(_RECORDER)
        (self._programs / "torchrun").chmod(0o755)

    def close(self) -> None:
        for server in self._servers.values():
            server.communicate()
        shutil.rmtree(self._programs)

    def start(self, job: Path, output: str, *words: str, checkpoint: Path | None = None) -> Metrics:
        """From the job's parent, into `job/output`. Gives metrics.jsonl."""
        given = {"OUTPUT_DIR": str(job / output), "PATH": f"{self._programs}{os.pathsep}{os.environ['PATH']}"}
        given |= {"START_CHECKPOINT": str(checkpoint)} if checkpoint else {}
        command = ["bash", job / "launch.sh", *words]
        recorded = subprocess.check_output(command, cwd=job.parent, env=os.environ | given, text=True)
        exported, _, line = recorded.partition("\0\0")
        variables = dict(each.split("=", 1) for each in exported.split("\0"))
        program, *arguments = re.sub(r"^.*?([^\0]*\.py\0)", r"\1", line, count=1).split("\0")[:-1]
        reading, log = cfgx.show(job / "launch.sh"), job / f"{output}.log"
        run = {
            "program": program,
            "arguments": arguments,
            "world": reading.plan.parallel.world,
            "log": str(log),
            "environment": {k: v for k, v in variables.items() if v != os.environ.get(k) and k != "PATH"},
            "prelude": f"import os; os.chdir({str(job.parent)!r})",
        }
        server = self._server(reading.dialect, job)
        print(json.dumps(run), file=server.stdin, flush=True)
        if any(json.loads(server.stdout.readline())):
            raise CellError(f"it did not finish; see {log}")
        return [json.loads(line) for line in (job / output / "metrics.jsonl").read_text().splitlines()]

    def _server(self, dialect: str, job: Path) -> subprocess.Popen[str]:
        if dialect not in self._servers:
            variables = running.variables(running.choose([str(job / "launch.sh")]), print)
            self._servers[dialect] = subprocess.Popen(
                ["python", "-P", "-W", "ignore", _SERVER, *_IMPORTS[dialect]],
                env=variables | {"TORCHDYNAMO_DISABLE": "1", "OMP_NUM_THREADS": "1"},
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
            )
        return self._servers[dialect]
