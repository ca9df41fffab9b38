"""Finds the config of a job: the file itself, the one that a launch names, or a script's own."""

from __future__ import annotations

import ast
import os
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.files import Source
from cfgx.base.findings import CfgxError
from cfgx.base.values import Position, Table, Unknown
from cfgx.frameworks.colossalai import LAUNCHERS
from cfgx.syntax.python.values import SPREAD, alternatives
from cfgx.translator.gpc import config_word

if TYPE_CHECKING:
    from cfgx.job.job import Job
    from cfgx.job.launch import Launch

CONFIG_INPUT = "config"
_NESTS = ("CONFIG", "config", "cfg")
_SECTIONS = {"parallel", "fp16", "zero", "clip_grad_norm", "gradient_accumulation", "BATCH_SIZE"}


class LoadedConfig(NamedTuple):
    """A gpc.config's globals, with the module that assigns them, where it has a file of its own."""

    table: Table
    tree: ast.Module | None
    text: str


def load_source(job: Job, source: Source, launch: Launch | None = None) -> LoadedConfig:
    if source.path.endswith((".json", ".hjson")) or (source is job.source and job.kind == "json"):
        from cfgx.syntax.hjson import loads

        return LoadedConfig(loads(source.text, source.path), None, source.text)
    run = job.python(source, launch)
    table = run.names
    for name in _NESTS:
        nest = table.get(name)
        if isinstance(nest, Table) and _SECTIONS & nest.keys():
            del table[name]
            for key, value in nest.items():
                if key is not SPREAD:
                    table.put(key, value, nest.where(key))
    table.position = Position(source.path)
    return LoadedConfig(table, run.tree, source.text)


def launch_calls(calls: list[Any]) -> list[Any]:
    return [call for call in calls if call.name.startswith("colossalai.") and call.method in LAUNCHERS]


def load_named(job: Job, script: Source | None, launch: Launch | None) -> LoadedConfig | Unknown:
    """The config that a train script hands to the legacy launch, or else the one on its command line."""
    passed = _passed(job, script, launch) if script else None
    if isinstance(passed, Table) and SPREAD not in passed:
        return LoadedConfig(passed, None, "")
    word = config_word(launch) if launch else None
    folders = [job.folder, *([os.path.dirname(script.path)] if script else []), ""]
    paths = []
    if CONFIG_INPUT in job.given:
        job.used.add(CONFIG_INPUT)
        paths = [os.path.join(folder, job.given[CONFIG_INPUT]) for folder in reversed(folders)]
        if not any(map(job.files.is_file, paths)):
            raise CfgxError("no-such-file", "there is no such config", Position(paths[0]), "Check the path.")
    elif isinstance(passed, str | PurePosixPath):
        paths = [os.path.join(folder, passed) for folder in folders]
        if os.path.isabs(passed) and not os.path.isabs(job.source.path):
            paths.insert(0, os.path.relpath(passed))  # it was made from `__file__`
        if launch:
            from cfgx.syntax.shell import Word

            paths.insert(0, job.shell.locate(Word((str(passed),), launch.position), launch.folder) or "")
    if launch and word and (not paths or str(passed) == word.shown):
        paths.insert(0, job.shell.locate(word, launch.folder) or "")
    source = next(filter(None, (job.files.read(path) for path in paths if path)), None)
    if source is not None:
        edited = launch.edited(source) if launch and CONFIG_INPUT not in job.given else source
        if isinstance(edited, Unknown):
            reason = f"cannot determine what is in {source.path}: {edited.reason}"
            return Unknown(reason, edited.position, (CONFIG_INPUT,))
        return load_source(job, edited, launch)
    name = str(passed) if isinstance(passed, str | PurePosixPath) else None
    if name is None and word:
        name = word.shown
    reason = f"the config {name} is not found" if name else "cannot find the job's gpc.config"
    return Unknown(reason, launch.position if launch else Position(job.source.path), (CONFIG_INPUT,))


def _passed(job: Job, script: Source, launch: Launch | None) -> Any:
    """The script is read once without its config, only to find it; what that reading reports is void."""
    reported = len(job.findings)
    run = job.python(script, launch, ("setup", "main"))
    if not launch_calls(run.calls):
        run.reach(*LAUNCHERS)
    del job.findings[reported:]
    values = [side for call in launch_calls(run.calls) for side in alternatives(call.argument(0, "config"))]
    agree = all(value is values[0] or (isinstance(value, str) and value == values[0]) for value in values)
    return values[0] if values and agree else None
