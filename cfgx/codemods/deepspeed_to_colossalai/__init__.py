"""deepspeed->colossalai: a plain loop gets a Booster, and any other an engine object that runs on one."""

from __future__ import annotations

import ast
import re
from collections.abc import Iterator

from cfgx.codemods.deepspeed_to_colossalai import (
    attributes,
    callers,
    clients,
    configs,
    initializing,
    launchers,
    library,
)
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.deepspeed_to_colossalai.plain import PlainForm, plain_settings
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import Function, ancestors, last_name, module_of
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE

_TRAINERS = ("lightning", "pytorch_lightning", "accelerate.Accelerator", "transformers.Trainer", "trl")
_OWN_LOOP = "Give the job a loop of its own and run again, or migrate it by hand."


def migrate(project: Project) -> Iterator[CodeChange]:
    reached: set[str] = set()
    jobs = project.calling(INITIALIZE)
    changes = []
    for module, calls in jobs.items():
        paths = project.below(*project.above(module.path))
        reached.update(paths)
        change = CodeChange(project, calls[0])
        with change.guarded():
            others = [each for each in project.mentioning("deepspeed", among=paths) if each not in jobs]
            _migrate_job(change, calls, [module, *others], paths)
        changes.append(change)
    if changes:
        callers.follow(project, changes)
    yield from changes
    alone = [path for path in project.python_paths if path not in reached]
    for module in project.mentioning(
        ["deepspeed.ops", "lr_schedules"], ["Adam", "Warmup", "Adagrad"], among=alone
    ):
        change = CodeChange(project, module.tree.body[0])
        clients.rewrite_all_in(change, module)
        if change.planned and _runs_under_a_trainer(project, module):
            message = "a trainer library builds this job's DeepSpeed engine, which needs DeepSpeed's classes"
            change.block(
                project.flow.references(module, "deepspeed")[0][0], "loop-not-found", message, _OWN_LOOP
            )
        if change.planned or change.blocked:
            yield change


def _runs_under_a_trainer(project: Project, module: Module) -> bool:
    users = project.mentioning(["lightning", "accelerate", "Trainer"], among=project.above(module.path))
    return any(_uses_a_trainer(project, user) for user in users)


def _uses_a_trainer(project: Project, module: Module) -> bool:
    used = project.flow.references(module, *(each.partition(".")[0] for each in _TRAINERS))
    names = (*(name for _, name in used), *map(imported_name, module.aliases))
    return any(re.match(rf"({'|'.join(_TRAINERS)})\b", name) for name in names)


def _migrate_job(change: CodeChange, calls: list[ast.Call], modules: list[Module], paths: list[str]) -> None:
    engines = [EngineCall(change, call) for call in calls]
    if not any(engine.trains for engine in engines) and _runs_under_a_trainer(change.project, modules[0]):
        message = "this engine is not trained here: a trainer library builds the job's own, on DeepSpeed"
        change.block(calls[0], "loop-not-found", message, _OWN_LOOP)
    settings = plain_settings(engines[0]) if len(engines) == 1 else None
    for engine in engines:
        configs.check(engine)
        shards = settings["plugin"]["type"] == "GeminiPlugin" if settings else engine.gemini_is_asked
        clients.rewrite_given(engine, for_gemini=shards)
        if not shards:
            configs.note_lowered_sharding(engine)
    if settings:
        PlainForm(engines[0], settings).rewrite()
        change.trims_support = True
    else:
        initializing.rewrite(engines, paths)
        attributes.check(engines, paths)
    _protect_trainer_jobs(change, paths)
    _refuse_training_arguments(engines, paths)
    library.rewrite(change, modules, paths, keeps_initialize=not settings)
    launchers.rewrite(engines, paths)


def _protect_trainer_jobs(change: CodeChange, paths: list[str]) -> None:
    """A job that stays on a trainer library's ZeRO-3 needs a shared file to go on gathering its weights."""
    project = change.project
    for module in project.mentioning("deepspeed", ["GatheredParameters", "zero.Init"], among=paths):
        outside = [path for path in project.above(module.path) if path not in paths]
        for user in project.mentioning(["Trainer", "Accelerator"], among=outside):
            if _uses_a_trainer(project, user) and _may_gather(project, user, module):
                message = "a job on a trainer library shares this file, and needs DeepSpeed to gather weights"
                hint = "Give that job its own copy of it, and run again."
                change.block(module.tree.body[0], "shared-code", message, hint)


def _may_gather(project: Project, user: Module, shared: Module) -> bool:
    """Whether, going by names, `user` can get to the definitions of `shared` that use ZeRO-3."""
    program = project.below(*project.above(user.path))
    pending: list[ast.AST] = [
        node for node, name in project.flow.references(shared, "deepspeed") if ".zero." in name
    ]
    seen = set()
    for node in pending:
        *_, outermost, _ = node, *ancestors(node)
        if module_of(node) is user or not isinstance(outermost, Function | ast.ClassDef):
            return True
        if (name := outermost.name) not in seen:
            seen.add(name)
            if outermost.decorator_list or project.mentioning(f"{name} as ", among=program):
                return True
            pending += (
                load for each in project.mentioning(name, among=program) for load in each.loads.get(name, ())
            )
    return False


def _refuse_training_arguments(engines: list[EngineCall], paths: list[str]) -> None:
    """Given a config, Transformers' `TrainingArguments` starts DeepSpeed, also where no Trainer is built."""
    for engine in engines:
        given = engine.given.get("config")
        is_theirs = given and last_name(given) == "deepspeed"
        is_theirs = is_theirs or any(
            each.start and each.start.launch.argument("--deepspeed") for each in engine.configs
        )
        if is_theirs and engine.change.project.mentioning("transformers", "TrainingArguments", among=paths):
            message = "TrainingArguments is given the config as --deepspeed, and would start DeepSpeed itself"
            hint = "Pass the config under another flag, and run again."
            engine.change.block(engine.call, "needs-deepspeed", message, hint)
