"""launch.sh, and entry.py where flags cannot say something."""

from __future__ import annotations

import re
import shlex

from cfgx.frameworks.megatron import FIRST_SPELLINGS
from cfgx.schemas.keys import schema
from cfgx.translator.layout import Layout
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.megatron.script import Script
from cfgx.translator.megatron.write_entry import Entry
from cfgx.translator.megatron.write_layout import write_layout, write_memory
from cfgx.translator.megatron.write_model import write_data, write_model
from cfgx.translator.megatron.write_schedule import write_schedule
from cfgx.translator.megatron.write_training import write_batch, write_optimizer, write_precision
from cfgx.translator.output import Output

_USUAL_NODE = 8
_GROUP_OF_TOPIC = {
    **dict.fromkeys(("model", "moe"), "MODEL"),
    **dict.fromkeys(("parallel", "sharding", "offload", "recompute", "communication"), "PARALLEL"),
    **dict.fromkeys(("batch", "optimizer", "length", "seed", "loss"), "TRAINING"),
    "schedule": "SCHEDULE",
    "precision": "PRECISION",
    "data": "DATA",
}
# Some flags are refused without these.
_CARRIED_VARIABLES = r"(?:NVTE|NCCL|CUBLAS|PYTORCH|CUDA_GRAPHS)_\w+"
# The launcher sets the first; the others would fight what is written from the Plan.
_NEVER_CARRIED = (
    "--local-rank",
    "--rampup-batch-size",
    "--max-steps",
    "--yaml-cfg",
    "--encoder-num-layers",
    "--encoder-seq-length",
    *FIRST_SPELLINGS,
)


def write(output: Output) -> None:
    script, entry = Script(output), Entry(output)
    _carry_own_flags(script)
    layout = write_layout(script)
    write_batch(script, layout)
    write_optimizer(script, entry)
    write_memory(script, coupled=entry.couples_decay)
    write_precision(script)
    write_schedule(script, entry)
    write_model(script)
    write_data(script)
    program = _program(script)
    per_node = _ranks_per_node(output, layout.world)
    patched = entry.render()
    output.files["launch.sh"] = _render(script, layout, per_node, program, patched is not None)
    if patched is not None:
        output.files["entry.py"] = patched


def _carry_own_flags(script: Script) -> None:
    reading = script.output.reading
    for name, value in (
        (reading.native.get("environment") or {}).items() if reading.dialect == "megatron" else ()
    ):
        if re.fullmatch(_CARRIED_VARIABLES, name, re.ASCII):
            script.preamble.append(f"export {name}={shlex.quote(value)}")
    for name, setting in script.source.items():
        key = schema("megatron").get(name)
        if key is None or setting.keys or name in _NEVER_CARRIED:
            continue
        if flag := script.carry(_GROUP_OF_TOPIC.get(key.topic, "OTHER"), setting):
            script.output.carry(setting, flag)


def _program(script: Script) -> str:
    family, own = script.plan.model.family or "gpt", script.source.get("program")
    name = f"pretrain_{family}.py"
    if own is not None and re.fullmatch(r"pretrain\w*\.py", own.value):
        name = own.value
    elif family not in ("gpt", "bert", "t5", "vlm", "hybrid"):
        script.output.manual("model.family", None, "Megatron has no program for this kind of model")
        return "pretrain_gpt.py"
    script.output.exact("model.family", name)
    return name


def _ranks_per_node(output: Output, world: int) -> int:
    stated = output.plan.parallel.ranks_per_node
    if stated and world % stated == 0:
        return stated
    if stated:
        output.manual("parallel.ranks_per_node", "GPUS_PER_NODE", f"{world} ranks do not fill such nodes")
    return next(size for size in range(_USUAL_NODE, 0, -1) if world % size == 0)


def _render(script: Script, layout: Layout, per_node: int, program: str, patched: bool) -> str:
    nodes = layout.world // per_node
    rank, address = ("-0", "-localhost") if nodes == 1 else ("?from 0 on each node", "?the host of node 0")
    head = [
        "#!/bin/bash",
        f"# For megatron-core {script.output.release or LATEST}. Run it{' on every node' * (nodes > 1)}"
        f" from the folder that holds {program}.",
        f"# Global batch {layout.micro * layout.accumulation * layout.data} = micro batch {layout.micro}"
        f" x accumulation {layout.accumulation} x {layout.data} data-parallel ranks.",
        "set -e",
    ]
    launch = [
        "torchrun",
        '--nnodes "$NNODES" --nproc_per_node "$GPUS_PER_NODE"',
        f'--node_rank "${{NODE_RANK:{rank}}}"',
        f'--master_addr "${{MASTER_ADDR:{address}}}" --master_port "${{MASTER_PORT:-29500}}"',
        '"$(dirname "$0")/entry.py" ' * patched + shlex.quote(program),
        *(f'"${{{group}_ARGS[@]}}"' for group, lines in script.groups.items() if lines),
    ]
    blocks = [
        "\n".join(head),
        "\n".join([f"NNODES={nodes}", f"GPUS_PER_NODE={per_node}", *script.preamble]),
        *script.arrays(),
        " \\\n    ".join(launch),
        "\n".join(leftover_comments(script.output)),
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"
