"""launch.sh, and entry.py where flags cannot say something."""

from __future__ import annotations

import re

from cfgx.codegen.launcher import Nodes, keep_nodes, torchrun
from cfgx.codegen.shell import ShellScript, beside_script, word, words
from cfgx.frameworks.megatron import FIRST_SPELLINGS, HAS_PRETRAINED_CHECKPOINT
from cfgx.schemas.keys import schema
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.megatron.job import MegatronJob
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.megatron.write_layout import write_layout, write_memory
from cfgx.translator.megatron.write_model import write_data, write_model
from cfgx.translator.megatron.write_schedule import write_schedule
from cfgx.translator.megatron.write_training import write_batch, write_optimizer, write_precision
from cfgx.translator.output import Layout, Output
from cfgx.translator.starting_weights import starting_weights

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
    script, entry = MegatronScript(output), MegatronEntry(output)
    _carry_own_flags(script)
    layout = write_layout(script)
    write_batch(script, layout)
    write_optimizer(script, entry)
    write_memory(script, coupled=entry.couples_decay)
    write_precision(script)
    write_schedule(script, entry)
    write_model(script, entry)
    write_data(script)
    _write_starting_weights(script)
    program = _program(script)
    nodes = _nodes(output, layout.world)
    patched = entry.render()
    output.launch = _launch(script, layout, nodes, program, patched is not None)
    output.files["launch.sh"] = output.launch.render()
    if patched is not None:
        output.files["entry.py"] = patched


def _carry_own_flags(script: MegatronScript) -> None:
    job = script.output.reading.dialect_job
    environment = job.driver_input["environment"] if isinstance(job, MegatronJob) else {}
    for name, value in environment.items():
        if re.fullmatch(_CARRIED_VARIABLES, name, re.ASCII):
            script.preamble.append(f"export {name}={word(value)}")
    for name, setting in script.source.items():
        key = schema("megatron").get(name)
        if key is None or setting.keys or name in _NEVER_CARRIED:
            continue
        if flag := script.carry(_GROUP_OF_TOPIC.get(key.topic, "OTHER"), setting):
            script.output.carry(setting, flag)


def _write_starting_weights(script: MegatronScript) -> None:
    setting = starting_weights(script.output.reading)
    if setting is None or setting.schema_key in script.source:
        return
    why = "the weights that the source starts from, as a Megatron checkpoint"
    path = script.required("PRETRAINED_CHECKPOINT", None, why)
    # Unlike --load, it stops the job where the folder holds no checkpoint.
    flag = (
        "--pretrained-checkpoint" if HAS_PRETRAINED_CHECKPOINT.holds_in(script.output.release) else "--load"
    )
    script.add("OTHER", flag, path)
    if flag == "--load":
        script.add("OTHER", "--finetune")
        script.add("OTHER", "--exit-on-missing-checkpoint")
    script.output.carry(setting, flag, note="a required input of the output")


def _program(script: MegatronScript) -> str:
    family, own = script.plan.model.family or "gpt", script.source.get("program")
    name = f"pretrain_{family}.py"
    if own is not None and re.fullmatch(r"pretrain\w*\.py", own.value):
        name = own.value
        if own.role == "unread":
            script.output.carry(own, name)
    elif family not in ("gpt", "bert", "t5", "vlm", "hybrid"):
        script.output.changed("model.family", None, "Megatron has no program for this kind of model")
        return "pretrain_gpt.py"
    script.output.exact("model.family", name)
    return name


def _nodes(output: Output, world: int) -> Nodes:
    stated = output.plan.parallel.ranks_per_node
    nodes = keep_nodes(world, stated)
    if stated and nodes.ranks_each != stated:
        output.manual("parallel.ranks_per_node", "GPUS_PER_NODE", f"{world} ranks do not fill such nodes")
    return nodes


def _launch(script: MegatronScript, layout: Layout, nodes: Nodes, program: str, patched: bool) -> ShellScript:
    where = " on every node" if nodes.number > 1 else ""
    header = [
        f"# For megatron-core {script.output.release or LATEST}. Run it{where}"
        f" from the folder that holds {program}.",
        f"# Global batch {layout.micro * layout.accumulation * layout.data} = micro batch {layout.micro}"
        f" x accumulation {layout.accumulation} x {layout.data} data-parallel ranks.",
    ]
    start = words(beside_script("entry.py"), program) if patched else word(program)
    return ShellScript(
        header=header,
        setup=[*nodes.assignments(), *script.preamble],
        arrays=script.arrays,
        command=torchrun(nodes, start),
        footer=leftover_comments(script.output),
    )
