"""Starts a written Megatron job: launch.sh in real bash, and its program on real ranks."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path
from random import Random

_TORCHRUN = f"""#!{sys.executable}
import json, os, sys
print(json.dumps([sys.argv[1:], dict(os.environ)]))
"""
_KEPT = ("OUTPUT_DIR", "CUDA_DEVICE_MAX_CONNECTIONS")


def write_documents(prefix, vocabulary, count=60):
    """A .bin and an .idx file of 16-bit tokens. Each document ends with the vocabulary's last token."""
    random = Random(count)
    documents = [
        [*(random.randrange(vocabulary - 1) for _ in range(random.randrange(5, 40))), vocabulary - 1]
        for _ in range(count)
    ]
    sizes = [len(document) for document in documents]
    offsets = [2 * sum(sizes[:index]) for index in range(count)]
    Path(f"{prefix}.bin").write_bytes(b"".join(struct.pack(f"<{len(d)}H", *d) for d in documents))
    index = struct.pack(
        f"<QBQQ{count}i{count}q{count + 1}q", 1, 8, count, count + 1, *sizes, *offsets, *range(count + 1)
    )
    Path(f"{prefix}.idx").write_bytes(b"MMIDIDX\0\0" + index)


class Starter:
    """One process under `cfgx env run`, so that Megatron is imported only once."""

    def __init__(self):
        program = str(Path(__file__).with_name("forking.py"))
        command = [sys.executable, "-m", "cfgx", "env", "run", "--", "python", program]
        self._server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def close(self):
        self._server.communicate()

    def start(self, folder, *arguments, job="out", **variables):
        """The exit statuses of the ranks, and what they printed."""
        recorder = folder / "bin" / "torchrun"
        recorder.parent.mkdir(exist_ok=True)
        recorder.write_text(_TORCHRUN)
        recorder.chmod(0o755)
        environment = {"PATH": f"{recorder.parent}{os.pathsep}{os.defpath}", **variables}
        command = ["bash", f"{job}/launch.sh", *arguments]
        words, exported = json.loads(subprocess.check_output(command, cwd=folder, env=environment))
        program = next(index for index, word in enumerate(words) if word.endswith(".py"))
        start = {
            "folder": str(folder),
            "ranks": int(words[words.index("--nproc_per_node") + 1]),
            "arguments": words[program:],
            "environment": {name: exported[name] for name in _KEPT if name in exported},
        }
        print(json.dumps(start), file=self._server.stdin, flush=True)
        answer = next(line for line in self._server.stdout if line.startswith("statuses "))
        logs = "".join((folder / f"rank{rank}.log").read_text() for rank in range(start["ranks"]))
        return set(json.loads(answer.removeprefix("statuses "))), logs

    def train(self, folder, output, *arguments, job="out"):
        """The lines of metrics.jsonl, after a start that has to succeed."""
        statuses, logs = self.start(folder, *arguments, job=job, OUTPUT_DIR=output)
        assert statuses == {0}, logs[-3000:]
        return [json.loads(line) for line in (folder / output / "metrics.jsonl").read_text().splitlines()]
