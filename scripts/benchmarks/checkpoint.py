"""Time `cfgx checkpoint convert` against `cp -r` and DeepSpeed's `ds_to_universal`. Linux only.

    python scripts/benchmarks/checkpoint.py [--gigabytes 0.5 5] [--runs N] [--folder DIR]

Run `cfgx env install` first. Real DeepSpeed saves a bf16 Llama at ZeRO-2 on 2 ranks; its depth gives the
size. Before each command the source's pages are dropped from the cache, and its time includes a sync. The
read-back is given apart. Memory is the sum of each process's own peak. The largest size needs three times its
space on the disk, and twice its size in memory for DeepSpeed.
"""

from __future__ import annotations

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from verify import tree

HIDDEN, FFN, VOCABULARY = 1024, 2816, 5120
BYTES_EACH = 14  # a bf16 weight, its master and two moments
CFGX = [sys.executable, "-m", "cfgx"]
IN_FRAMEWORKS = [*CFGX, "env", "run", "--"]
SAVE = """
import json, sys
import deepspeed, torch, transformers

folder, config = sys.argv[1], transformers.LlamaConfig(**json.loads(sys.argv[2]))
model = transformers.LlamaForCausalLM(config).bfloat16()
settings = {
    "train_micro_batch_size_per_gpu": 1,
    "bf16": {"enabled": True},
    "zero_optimization": {"stage": 2, "reduce_bucket_size": 10**7},
}
optimizer = torch.optim.AdamW(model.parameters(), 1e-4, foreach=False)
engine = deepspeed.initialize(model=model, optimizer=optimizer, config=settings)[0]
tokens = torch.randint(config.vocab_size, (1, 4), device=engine.device)
engine.backward(engine(tokens, labels=tokens).loss)
engine.step()
engine.save_checkpoint(folder, "step", {"universal_checkpoint_info": {"universal_checkpoint_version": 0.2}})
if engine.global_rank == 0:
    config.save_pretrained(folder)
"""


class Measured(NamedTuple):
    seconds: float
    read_back: float
    megabytes: float


def save_source(folder: Path, gigabytes: float) -> None:
    layer, embeddings = HIDDEN * (4 * HIDDEN + 3 * FFN), 2 * VOCABULARY * HIDDEN
    config = {
        "num_hidden_layers": max(-int((embeddings - 1e9 * gigabytes / BYTES_EACH) // layer), 1),
        "hidden_size": HIDDEN,
        "intermediate_size": FFN,
        "num_attention_heads": 8,
        "vocab_size": VOCABULARY,
    }
    script = folder.with_name("save.py")
    script.write_text(SAVE)
    ranks = ["torchrun", "--master-addr=127.0.0.1", "--nproc-per-node=2"]
    measure([*IN_FRAMEWORKS, *ranks, script, folder, json.dumps(config)], folder)


def files_of(folder: Path) -> list[Path]:
    return [path for path in folder.rglob("*") if path.is_file()]


def measure(command: list[str | Path], source: Path) -> Measured:
    os.sync()
    for path in files_of(source):
        with path.open("rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    peaks: dict[int, int] = {}
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        while process.poll() is None:
            for pid in tree(process.pid):
                with suppress(OSError, TypeError):  # it has ended meanwhile
                    peaks[pid] = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.2)
        os.sync()
        seconds = time.perf_counter() - start
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise SystemExit(f"failed: {command}\n{output.read()[-2000:]}{errors.read()[-2000:]}")
        read_back = json.load(output)["seconds"]["check"] if "--format=json" in command else 0
    return Measured(seconds - read_back, read_back, sum(peaks.values()) * 1024 / 1e6)


def compare(folder: Path, runs: int) -> None:
    source, second, output = folder / "zero", folder / "megatron", folder / "output"

    def convert(path: Path, target: str, to: Path = output) -> list[str | Path]:
        return [*CFGX, "checkpoint", "convert", path, "--to", target, "-o", to, "--format=json"]

    measure(convert(source, "megatron", second), source)
    to_universal = ["python", "-m", "deepspeed.checkpoint.ds_to_universal", "--input_folder", source / "step"]
    commands = {
        "`cp -r`": (["cp", "-r", "--reflink=never", source, output], source),
        "`ds_to_universal`": ([*IN_FRAMEWORKS, *to_universal, "--output_folder", output], source),
        **{
            f"ZeRO-2 to {target}": (convert(source, target), source)
            for target in ("deepspeed", "megatron", "colossalai", "huggingface")
        },
        "megatron to deepspeed": (convert(second, "deepspeed"), second),
    }
    results: dict[str, list[Measured]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, (command, read) in commands.items():
            results[name].append(measure(command, read))
            shutil.rmtree(output)
    medians = {
        name: Measured(*map(statistics.median, zip(*all_, strict=True))) for name, all_ in results.items()
    }
    print(f"\n{sum(path.stat().st_size for path in files_of(source)) / 1e9:.2f} GB, medians of {runs}\n")
    print("| Command | Seconds | Times `cp -r` | Read-back, seconds | Peak MB |")
    print("|---|--:|--:|--:|--:|")
    for name, (seconds, read_back, _) in medians.items():
        ratio, peak = seconds / medians["`cp -r`"].seconds, max(each.megabytes for each in results[name])
        apart = f"{read_back:.1f}" if read_back else ""
        print(f"| {name} | {seconds:.2f} | {ratio:.2f} | {apart} | {peak:,.0f} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=float, nargs="+", default=[0.5, 5])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--folder", help="on the disk to measure; by default the temporary folder")
    args = parser.parse_args()
    for gigabytes in args.gigabytes:
        with tempfile.TemporaryDirectory(dir=args.folder) as folder:
            save_source(Path(folder, "zero"), gigabytes)
            compare(Path(folder), args.runs)


if __name__ == "__main__":
    main()
