"""deepspeed->colossalai: the engine becomes a Booster, and the loop takes over what the engine did."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.deepspeed_to_colossalai import (
    attributes,
    clients,
    configs,
    hazards,
    launchers,
    library,
    loop,
    setup,
)
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.project import Project
from cfgx.codemods.shared.deepspeed_configs import INITIALIZE

_TRAINERS = ("lightning", "pytorch_lightning", "accelerate", "transformers.Trainer")


def migrate(project: Project) -> Iterator[CodeChange]:
    candidates = project.mentioning(
        "deepspeed", ["initialize(", "import initialize", "initialize as", "initialize,"]
    )
    jobs = {module: calls for module in candidates if (calls := project.flow.calls(module, INITIALIZE))}
    reached: set[str] = set()
    for module, calls in jobs.items():
        paths = project.below(*project.above(module.path))
        reached.update(paths)
        others = [each for each in project.mentioning("deepspeed", among=paths) if each not in jobs]
        yield _migrate_job(project, calls, [module, *others], paths)
    alone = [path for path in project.python_paths if path not in reached]
    for module in project.mentioning(
        ["deepspeed.ops", "lr_schedules"], ["Adam", "Warmup", "Adagrad"], among=alone
    ):
        change = CodeChange(project, module.tree.body[0])
        clients.rewrite_all_in(change, module)
        if change.planned and _runs_under_a_trainer(project, module):
            message = "a trainer library builds this job's DeepSpeed engine, which needs DeepSpeed's classes"
            hint = "Give the job a loop of its own and run again, or migrate it by hand."
            first = project.flow.references(module, "deepspeed")[0][0]
            change.block(first, "loop-not-found", message, hint)
        if change.planned or change.blocked:
            yield change


def _runs_under_a_trainer(project: Project, module: Module) -> bool:
    users = project.mentioning(["lightning", "accelerate", "Trainer"], among=project.above(module.path))
    return any(imported_name(alias).startswith(_TRAINERS) for user in users for alias in user.aliases)


def _migrate_job(
    project: Project, calls: list[ast.Call], modules: list[Module], paths: list[str]
) -> CodeChange:
    change = CodeChange(project, calls[0])
    engines = [EngineCall(change, call) for call in calls]
    gathers = any(b"GatheredParameters" in project.data(module.path) for module in modules)
    for engine in engines:
        is_direct = gathers or hazards.goes_round_the_wrapper(engine)
        configs.settle(engine, shard_weights=not is_direct and clients.suits_gemini(engine))
        hazards.check(engine)
        clients.rewrite_given(engine)
        attributes.rewrite(engine)
        loop.rewrite(engine)
        setup.rewrite(engine)
    for module in modules:
        clients.rewrite_all_in(change, module)
    library.rewrite(change, modules, paths)
    launchers.rewrite(engines, paths)
    return change
