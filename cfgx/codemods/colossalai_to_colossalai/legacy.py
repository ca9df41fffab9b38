"""A job that still needs gpc, on today's `colossalai.legacy`."""

from __future__ import annotations

import ast
import re

from cfgx.codemods.colossalai_to_colossalai.imports import SETUP
from cfgx.codemods.colossalai_to_colossalai.jobs import ColossalJob
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import bound_name, imported_name
from cfgx.codemods.engine.nodes import arguments, attribute_of, call_of, last_name, parent
from cfgx.frameworks.colossalai import ENGINE_INTERLEAVING_BROKEN

FIX = "fix_legacy_engine"
_BARRIER = "titans.utils.barrier_context"


def keep_on_legacy(change: CodeChange, job: ColossalJob) -> None:
    for call in job.launches:
        change.insert_before(call, f"{change.support(call, SETUP, FIX)}()")
    replace_titans(change, job)
    _mark_interleaving(change, job)
    for call in job.calls("Trainer"):
        if "schedule" in arguments(call):
            hint = "Set engine.schedule.data_process_func in its place, and run again."
            change.block(call, "legacy-api", "today's Trainer takes no schedule", hint)
    for node in job.engine_members(change.project):
        taker, member = parent(node), attribute_of(node)
        taker = parent(taker) if isinstance(taker, ast.keyword) else taker
        is_scheduled = isinstance(taker, ast.Call) and last_name(taker.func).endswith(("LR", "Scheduler"))
        if node.attr == "optimizer" and (is_scheduled or (member and member.attr == "clip_grad_norm")):
            message = "today's engine.optimizer is no torch optimizer, and has no clip_grad_norm"
            change.block(node, "engine-member", message, "Use the bare optimizer here, and run again.")


def _mark_interleaving(change: CodeChange, job: ColossalJob) -> None:
    """Only the configs that ask for it fail, and as they start."""
    if any(re.search(r"pop\(.num_chunks", module.text) for module in job.modules):
        return
    for module in change.project.mentioning("num_chunks", "pipeline", among=job.configs):
        for model in module.bindings.get((module.tree, "model"), ()):
            if "num_chunks" in ast.unparse(parent(model)):
                message = f"the interleaved schedule does not run since {ENGINE_INTERLEAVING_BROKEN.since}"
                change.todo(model, "pipeline", message, "Remove num_chunks, and build one chunk for a stage.")


def is_kept_on_legacy(job: ColossalJob) -> bool:
    """Whether an earlier run has upgraded it."""
    return any(module.calls.get(FIX) for module in job.modules)


def replace_titans(change: CodeChange, job: ColossalJob) -> None:
    """titans imports gpc from its old place. Only its barrier has a replacement."""
    for module in job.modules:
        if change.project.resolve(module.path, "titans"):
            continue
        barriers = [
            alias
            for alias in module.aliases
            if imported_name(alias) == _BARRIER and getattr(parent(alias), "names", ()) == [alias]
        ]
        for alias in barriers:
            change.support(alias, SETUP, "barrier_context", bound_name(alias))
            change.remove(alias)
        others: list[ast.AST] = [
            alias
            for alias in module.aliases
            if imported_name(alias).partition(".")[0] == "titans" and alias not in barriers
        ]
        for node, name in change.project.flow.references(module, "titans"):
            if name == _BARRIER and (not (use := call_of(node)) or use.args or use.keywords):
                others.append(node)
        for at in others[:1]:
            hint = "Copy what the job uses of it into the repository, and run again."
            change.block(at, "legacy-api", "titans does not import on today's ColossalAI", hint)
