"""Each launch of an entry point that calls pretrain() gets a train script on a Hugging Face model."""

from __future__ import annotations

import os
from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.launches import Start, starts_in
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.names import IMPORTS, hands_over, own_modules
from cfgx.codemods.megatron.porting import Todo, comments, folder_for, port
from cfgx.job.job import SHELL_SUFFIXES
from cfgx.translator.megatron import likeness
from cfgx.translator.output import Output
from cfgx.translator.pytorch.train_code import MODEL_BUILDER
from cfgx.translator.read import TRAIN_PROGRAM

_DATA: Todo = (
    "data-hook",
    "the data is what the launch's flags describe, and the loss is the model's own",
    "Compare build_datasets() with the old entry point's, and port what else its callbacks do.",
)
_MODEL: Todo = (
    "model-hook",
    "no Transformers class is known to have this model's shape",
    "Fill in build_model(); what is known of it is in model/config.json.",
)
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
    todos = [*differences, *([_MODEL] if MODEL_BUILDER in output.inputs else []), _DATA]
    output.files[TRAIN_PROGRAM] = "\n".join([*comments(todos), output.files[TRAIN_PROGRAM]])
    return TRAIN_PROGRAM, todos
