"""Each launch of an entry point that calls pretrain() gets a train script on a Hugging Face model."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator

from cfgx.codegen.launcher import USUAL_NODE, fill_nodes
from cfgx.codegen.train_scripts import TRAIN_FILE, TrainProgram, train_files
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.launches import Start, starts_in
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.names import IMPORTS, hands_over, own_modules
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
_MEGATRON_SEED = 1234
_TRAINS = ("--lr", "--train-iters", "--train-samples", "--yaml-cfg")


def write_train_scripts(project: Project, target: str) -> Iterator[CodeChange]:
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
            change = CodeChange(project, (module.calls.get("pretrain") or module.tree.body)[0])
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
    script = TrainProgram(
        seed=plan.run.seed or _MEGATRON_SEED,
        steps=None if plan.run.steps is None else "train_setup.TRAIN_STEPS",
        micro_batch=_micro_batch(output),
        sequence_length=plan.model.sequence,
        vocabulary=plan.model.vocab,
        knows_model=known,
        model_inputs=[key for key in shape if f"{key} in {PATH}" in output.inputs],
        masks_tokens=plan.objective.kind == "masked-lm",
        orders_sentences=bool(plan.objective.sentence_order),
        remarks=comments(differences),
        model_todo=comments([_MODEL]),
        data_todo=comments([_DATA]),
    )
    for name in script.required_inputs():
        output.inputs.pop(f"{name.lower()} in {PATH}", None)
        output.require(name, None, "the launch script does not settle it; set it in the environment")
    assert output.layout is not None
    nodes = fill_nodes(output.layout.world, plan.parallel.ranks_per_node or USUAL_NODE)
    output.files |= train_files(script, nodes)
    hooks = [_DATA] if known else [_MODEL, _DATA]
    return TRAIN_FILE, [*differences, *hooks]


def _micro_batch(output: Output) -> str:
    """The writer may have refitted the layout, so the number is taken from what it wrote."""
    if output.target == "deepspeed":
        return 'train_setup.CONFIG["train_micro_batch_size_per_gpu"]'
    return "train_setup.MICRO_BATCH"
