"""Towards Megatron: the translator's launch script and entry point, with a TODO for the old script's data."""

from __future__ import annotations

import os
from collections.abc import Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.launches import starts_in, starts_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.names import own_modules
from cfgx.codemods.megatron.porting import Todo, comments, folder_for, port
from cfgx.job.job import LAUNCH_FILE, SHELL_SUFFIXES
from cfgx.translator.megatron import likeness
from cfgx.translator.output import Output
from cfgx.translator.read import SETUP_MODULE, TRAIN_PROGRAM

_DATA: Todo = (
    "data-hook",
    "this job reads Megatron's .bin and .idx files, and its loss is next-token cross-entropy",
    "Give your data as DATA_PATH, or return it from datasets() in train.py. Port any other loss there.",
)
_OTHER_MODEL: Todo = (
    "model-hook",
    "this is not a decoder-only model",
    "Take the program that the launch line names from Megatron-LM.",
)


def write_entry_points(project: Project, source: str) -> Iterator[CodeChange]:
    for path, script in _jobs(project, source).items():
        yield from port(
            project, path, folder_for(project, path, script, "megatron"), source, "megatron", _complete
        )


def _jobs(project: Project, source: str) -> dict[str, str]:
    """The file that describes each job, and its train script."""
    if source == "deepspeed":
        modules = own_modules(project, "deepspeed", "initialize")
        trainers = [module.path for module in modules if project.flow.calls(module, "deepspeed.initialize")]
    else:
        trainers = [m.path for m in own_modules(project, "colossalai", ".boost(") if "boost" in m.calls]
    starts = starts_of(project, project.above(*trainers))
    for path in project.paths if source == "deepspeed" else ():
        if path.endswith(SHELL_SUFFIXES) and b"--deepspeed" in project.data(path):
            starts += [
                start
                for start in starts_in(project, path)
                if any(word.prefix.partition("=")[0] == "--deepspeed" for word in start.launch.arguments)
            ]
    # A setup module holds its whole job, ranks included, whatever starts it.
    setups = [path for path in trainers if os.path.basename(path) == SETUP_MODULE]
    callers = project.above(*setups)
    starts = [start for start in starts if start.script not in callers]
    jobs = {start.job.source.path: start.script for start in starts if likeness(start.launch.arguments) < 95}
    started = project.below(*(start.script for start in starts if start.script))
    jobs |= dict.fromkeys(project.configs, "")
    return jobs | {path: path for path in trainers if path not in started and not project.configs}


def _complete(output: Output, differences: list[Todo]) -> tuple[str, list[Todo]]:
    launch = output.launch
    assert launch is not None
    todos = [*differences, _DATA if TRAIN_PROGRAM in output.files else _OTHER_MODEL]
    launch.header += comments(todos)
    output.files[LAUNCH_FILE] = launch.render()
    return LAUNCH_FILE, todos
