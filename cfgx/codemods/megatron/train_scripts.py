"""Each launch of an entry point that calls pretrain() gets a train script on a Hugging Face model."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator

from cfgx.codemods.engine.changes import Change
from cfgx.codemods.engine.launches import Start, starts_in
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.names import IMPORTS, TEMPLATES, hands_over, own_modules
from cfgx.codemods.megatron.porting import Todo, comments, folder_for, port
from cfgx.job.job import SHELL_SUFFIXES
from cfgx.translator.megatron import likeness
from cfgx.translator.model_config import PATH
from cfgx.translator.output import Output

_DATA: Todo = (
    "data-hook",
    "these are random tokens, and the loss is the model's own",
    "Yield your data here, and port what else the old entry point's callbacks do.",
)
_MODEL: Todo = (
    "model-hook",
    "no Transformers class is known to have this model's shape",
    "Build the model here; what is known of it is in model/config.json.",
)
_TRAIN = '''\
"""Trains a Hugging Face model of the Megatron job's shape. Start it with launch.sh."""

{imports}
{differences}
{constants}


def build_model():
{model}


def micro_batches(rank, size):
    """The micro-batches of data-parallel rank `rank` of `size`. The labels are not shifted."""
{data}\
    generator = torch.Generator().manual_seed(SEED + rank)
    while True:
        tokens = torch.randint(VOCAB_SIZE, (MICRO_BATCH, SEQ_LENGTH), generator=generator)
        yield {{"input_ids": tokens, "attention_mask": torch.ones_like(tokens), "labels": tokens}}


def main():
    torch.manual_seed(SEED)  # every rank builds the same weights
    state = train_setup.setup({built})
    batches = micro_batches(state.data_rank, state.data_size)
    for step in range(1, TRAIN_STEPS + 1):
        loss = train_setup.train_step(state, batches)
        if loss is not None and state.data_rank == 0:
            print(f"step {{step}}: loss {{loss:.4f}}", flush=True)


if __name__ == "__main__":
    main()
'''
_BUILD = """\
    config = AutoConfig.from_pretrained(Path(__file__).parent / "model")
    return AutoModelForCausalLM.from_config(config)"""
_BUILD_WITH_INPUTS = """\
    shape = json.loads((Path(__file__).parent / "model" / "config.json").read_text())
    shape.update({inputs})
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(**shape))"""
_LAUNCH = """\
#!/bin/bash
# For {world} ranks.{remark}
set -e

torchrun --nnodes {nodes} --nproc_per_node {per_node} \\
    --node_rank "${{NODE_RANK:{rank}}}" \\
    --master_addr "${{MASTER_ADDR:{address}}}" --master_port "${{MASTER_PORT:-29500}}" \\
    "$(dirname "$0")/train.py"
"""
_USUAL_NODE = 8
_MEGATRON_SEED = 1234
_TRAINS = ("--lr", "--train-iters", "--train-samples", "--yaml-cfg")


def write_train_scripts(project: Project, target: str) -> Iterator[Change]:
    started: set[str] = set()
    for path in project.paths:
        data = project.data(path) if path.endswith(SHELL_SUFFIXES) else b""
        if b"-batch-size" not in data and b"pretrain" not in data:
            continue
        starts = [start for start in starts_in(project, path) if _hands_over(project, start)]
        started.update(start.script for start in starts)
        if starts:
            folder = folder_for(project, path, starts[0].script, target)
            yield from port(project, path, folder, "megatron", target, _complete)
    for module in own_modules(project, IMPORTS, "pretrain("):
        if module.path not in started and hands_over(module):
            change = Change(project, (module.calls.get("pretrain") or module.tree.body)[0])
            message = "no launch script is seen to start this entry point, so its job is not known"
            change.note(
                change.anchor, "no-launch", message, "Add its launch script, and run again.", "warning"
            )
            yield change


def _hands_over(project: Project, start: Start) -> bool:
    flags = {word.prefix.partition("=")[0] for word in start.launch.arguments}
    if not likeness(start.launch.arguments) or flags.isdisjoint(_TRAINS):
        return False
    if not start.script:
        return os.path.basename(start.launch.script.shown).startswith("pretrain")
    modules = project.mentioning(IMPORTS, "pretrain", among=[start.script])
    modules += own_modules(project, IMPORTS, "pretrain(", among=project.imports(start.script))
    return any(map(hands_over, modules))


def _complete(output: Output, differences: list[Todo]) -> tuple[str, list[Todo]]:
    plan, shape = output.plan, json.loads(output.files.get(PATH, "{}"))
    known = "architectures" in shape
    staged = known and output.target == "deepspeed" and plan.parallel.pipeline != 1
    steps = None if plan.run.steps is None else "train_setup.TRAIN_STEPS"
    values = {
        "SEED": plan.run.seed or _MEGATRON_SEED,
        "TRAIN_STEPS": steps,
        "MICRO_BATCH": _micro_batch(output),
        "SEQ_LENGTH": plan.model.sequence,
        "VOCAB_SIZE": plan.model.vocab,
    }
    missing = [key for key, value in shape.items() if known and value is None]
    values |= {key.upper(): None for key in missing}
    constants = []
    for name, value in values.items():
        if value is None:
            output.inputs.pop(f"{name.lower()} in {PATH}", None)
            output.require(name, None, "the launch script does not settle it; set it in the environment")
        constants.append(
            f'{name} = json.loads(os.environ["{name}"])' if value is None else f"{name} = {value}"
        )
    if not known:
        model = comments([_MODEL], "    ") + '    raise NotImplementedError("build the model here")'
    elif missing:
        model = _BUILD_WITH_INPUTS.format(inputs=", ".join(f"{key}={key.upper()}" for key in missing))
    else:
        model = _BUILD
    groups = [
        ["import json", "import os"] * (None in values.values()) + ["from pathlib import Path"] * known,
        ["import torch", *["from transformers import AutoConfig, AutoModelForCausalLM"] * known],
        ["import train_setup", *["from pipeline_layers import as_layers"] * staged],
    ]
    output.files["train.py"] = _TRAIN.format(
        imports="\n\n".join("\n".join(group) for group in groups if group),
        differences="\n" + comments(differences) if differences else "",
        constants="\n".join(constants),
        model=model,
        data=comments([_DATA], "    "),
        built="as_layers(build_model())" if staged else "build_model()",
    )
    if staged:
        output.files["pipeline_layers.py"] = (TEMPLATES / "pipeline_layers.py").read_text()
    output.files["launch.sh"] = _launch(output)
    return "train.py", [*differences, *[_MODEL] * (not known), _DATA]


def _micro_batch(output: Output) -> str:
    """The writer may have refitted the layout, so the number is taken from what it wrote."""
    if output.target == "deepspeed":
        return 'train_setup.CONFIG["train_micro_batch_size_per_gpu"]'
    return "train_setup.MICRO_BATCH"


def _launch(output: Output) -> str:
    found = re.search(r"(?m)^WORLD_SIZE = (\d+)", output.files["train_setup.py"])
    world = int(found[1]) if found else output.plan.get("parallel.world")
    most = output.plan.parallel.ranks_per_node or _USUAL_NODE
    per_node = next(size for size in range(most, 0, -1) if world % size == 0)
    alone = world == per_node
    return _LAUNCH.format(
        world=world,
        remark="" if alone else " Run it on every node.",
        nodes=world // per_node,
        per_node=per_node,
        rank="-0" if alone else "?from 0 on each node",
        address="-localhost" if alone else "?the host of node 0",
    )
