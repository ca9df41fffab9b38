"""launch.sh, train.py, and entry.py where flags cannot say something."""

from __future__ import annotations

from cfgx.codegen.launcher import Nodes, keep_nodes, torchrun
from cfgx.codegen.shell import ShellCode, ShellScript, beside_script, words
from cfgx.frameworks.megatron import FIRST_SPELLINGS
from cfgx.schemas.keys import schema
from cfgx.translator.ledger import leftover_comments
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_data import write_data
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.megatron.write_layout import write_layout, write_memory
from cfgx.translator.megatron.write_model import write_model
from cfgx.translator.megatron.write_program import choose_program, write_program
from cfgx.translator.megatron.write_run import OWN_FOLDERS, write_run
from cfgx.translator.megatron.write_schedule import write_schedule
from cfgx.translator.megatron.write_training import write_batch, write_optimizer, write_precision
from cfgx.translator.output import Layout, Output

_GROUP_OF_TOPIC = {
    **dict.fromkeys(("model", "moe"), "MODEL"),
    **dict.fromkeys(("parallel", "sharding", "offload", "recompute", "communication"), "PARALLEL"),
    **dict.fromkeys(("batch", "optimizer", "length", "seed", "loss"), "TRAINING"),
    "schedule": "SCHEDULE",
    "precision": "PRECISION",
    "data": "DATA",
}
# The launcher sets the first; the others would fight what is written from the Plan.
_NEVER_CARRIED = (
    "--local-rank",
    "--save",
    "--rampup-batch-size",
    "--max-steps",
    "--yaml-cfg",
    "--encoder-num-layers",
    "--encoder-seq-length",
    *FIRST_SPELLINGS,
    *OWN_FOLDERS,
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
    write_data(script, layout)
    kept = choose_program(script)
    write_run(script, resumes_itself=kept is None)
    start = write_program(script, kept, layout.world)
    nodes = _nodes(output, layout.world)
    patched = entry.render()
    if patched is not None:
        output.files["entry.py"] = patched
        start = ShellCode(words(beside_script("entry.py"), start))
    output.launch = _launch(script, layout, nodes, start, kept)


def _carry_own_flags(script: MegatronScript) -> None:
    for name, setting in script.source.items():
        key = schema("megatron").get(name)
        if key is None or setting.keys or name in _NEVER_CARRIED:
            continue
        if flag := script.carry(_GROUP_OF_TOPIC.get(key.topic, "OTHER"), setting):
            script.output.carry(setting, flag)


def _nodes(output: Output, world: int) -> Nodes:
    stated = output.plan.parallel.ranks_per_node
    nodes = keep_nodes(world, stated)
    if stated and nodes.ranks_each != stated:
        output.manual("parallel.ranks_per_node", "GPUS_PER_NODE", f"{world} ranks do not fill such nodes")
    return nodes


def _launch(
    script: MegatronScript, layout: Layout, nodes: Nodes, start: str, kept: str | None
) -> ShellScript:
    needs = "" if kept is None else " It starts a program that is not in this folder."
    header = [
        f"# For megatron-core {script.output.release or LATEST}.{needs}",
        f"# Global batch {layout.micro * layout.accumulation * layout.data} = micro batch {layout.micro}"
        f" x accumulation {layout.accumulation} x {layout.data} data-parallel ranks.",
    ]
    return ShellScript(
        header=header,
        setup=[*nodes.assignments(), *script.preamble],
        arrays=script.arrays,
        command=torchrun(nodes, start),
        footer=leftover_comments(script.output),
    )
