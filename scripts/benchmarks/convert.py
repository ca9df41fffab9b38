"""Time a static convert against the start-up of an empty typer + pydantic + tree-sitter command, and
against the nearest tools: `accelerate to-fsdp2`, where `cfgx env install` has been run, and Megatron-Bridge's
translator, where a checkout of NVIDIA-NeMo/Megatron-Bridge is given.

    python scripts/benchmarks/convert.py [BRIDGE_CHECKOUT] [--runs N]

The commands take turns in shuffled order, so that neither the machine's load nor what ran before favours one.
"""

from __future__ import annotations

import argparse
import compileall
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from timing import CFGX, Usage, measure, print_table

from cfgx.runtime import environment

ROOT = Path(__file__).resolve().parents[2]
EMPTY_COMMAND = """
import pydantic, tree_sitter, tree_sitter_bash, typer

class Model(pydantic.BaseModel):
    size: int

def main():
    tree_sitter.Parser(tree_sitter.Language(tree_sitter_bash.language())).parse(b"true")
    Model(size=1)

typer.run(main)
"""
PRINT_FLAGS = """
import cfgx, shlex, sys

(launch,) = cfgx.show(sys.argv[1]).job.launches
print(shlex.join(word.shown for word in launch.arguments))
"""
EMPTY = "the empty command"
ACCELERATE = "`accelerate to-fsdp2`"
FSDP1 = """\
distributed_type: FSDP
mixed_precision: bf16
num_processes: 8
fsdp_config:
  fsdp_sharding_strategy: FULL_SHARD
  fsdp_auto_wrap_policy: TRANSFORMER_BASED_WRAP
"""
CONVERSIONS = (
    ("megatron->colossalai", "megatron/pretrain_llama_7b.sh"),
    ("megatron->deepspeed", "megatron/pretrain_llama_7b.sh"),
    ("megatron->colossalai-gpc", "stories/1-megatron-to-gpc/megatron.sh"),
    ("deepspeed->megatron", "deepspeed"),
    ("colossalai->deepspeed", "colossalai"),
    ("huggingface->deepspeed", "huggingface"),
)


def bridge_command(checkout: Path) -> list[str]:
    """It reads no launch script, so it gets the flags that the first job's script comes to."""
    # In a process of its own, since the peak memory of each command starts at that of this one.
    command = [sys.executable, "-c", PRINT_FLAGS, str(ROOT / "examples" / CONVERSIONS[0][1])]
    flags = subprocess.check_output(command, text=True)
    return [sys.executable, str(checkout.resolve() / "scripts/translate_mlm_to_bridge.py"), "--args", flags]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bridge", nargs="?", type=Path)
    parser.add_argument("--runs", type=int, default=21)
    parser.add_argument("--accelerate-runs", type=int, default=3)
    options = parser.parse_args()
    compileall.compile_dir(ROOT / "cfgx", quiet=1, force=True)
    commands = {EMPTY: [sys.executable, "-c", EMPTY_COMMAND]}
    if options.bridge:
        commands["Megatron-Bridge's translator"] = bridge_command(options.bridge)
    if options.accelerate_runs and (frameworks := environment.find()):
        files = ["--config_file", "fsdp1.yaml", "--output_file", "fsdp2.yaml", "--overwrite"]
        commands[ACCELERATE] = [str(frameworks.with_name("accelerate")), "to-fsdp2", *files]
    for direction, job in CONVERSIONS:
        commands[f"`{direction}`"] = [
            *CFGX,
            "convert",
            direction,
            str(ROOT / "examples" / job),
            "--no-verify",
        ]
    runs: dict[str, list[Usage]] = {name: [] for name in commands}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "fsdp1.yaml").write_text(FSDP1)
        for seed in range(options.runs):
            for name in random.Random(seed).sample(list(commands), len(commands)):
                if name != ACCELERATE or seed < options.accelerate_runs:
                    shutil.rmtree(Path(folder, "cfgx-out"), ignore_errors=True)
                    runs[name].append(measure(commands[name], folder))
    print_table(runs, EMPTY)


if __name__ == "__main__":
    main()
