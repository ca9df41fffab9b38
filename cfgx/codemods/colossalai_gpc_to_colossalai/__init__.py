"""Moves a job from ColossalAI's legacy engine to Booster. Its config stays, and is read at run time."""

from __future__ import annotations

import ast
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cfgx.codemods.colossalai_gpc_to_colossalai.configs import check_configs
from cfgx.codemods.colossalai_gpc_to_colossalai.context import answer
from cfgx.codemods.colossalai_gpc_to_colossalai.engine import ORDER, rewrite_engine
from cfgx.codemods.colossalai_to_colossalai import jobs
from cfgx.codemods.colossalai_to_colossalai.jobs import GPC, WITHOUT_CONFIG, ColossalJob
from cfgx.codemods.colossalai_to_colossalai.names import GONE, LEGACY, current, move_imports, needs_gpc
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.launches import starts_of
from cfgx.codemods.engine.module import imported_name
from cfgx.codemods.engine.nodes import arguments, call_of, is_inside, module_of, parent
from cfgx.codemods.engine.project import Project
from cfgx.codemods.engine.snippets import whole
from cfgx.codemods.shared.optimizers import HYBRID_ADAM, family, rewrite_optimizer
from cfgx.frameworks.colossalai import ENGINE_CLIPS_WRONGLY, LAUNCH_TAKES_CONFIG, NAME

SETUP = Path(__file__).parent / "templates" / "booster_setup.py"
_SUPPLIED = ("get_dataloader", "get_default_parser", "print_rank_0")
_BARRIER = "titans.utils.barrier_context"


def migrate(project: Project) -> Iterator[CodeChange]:
    for job in jobs.find_jobs(project, [".initialize(", " initialize("]):
        configured = [call for call in job.launches if jobs.config_argument(project, call)]
        if not (job.initializers or (configured and job.naming(GPC))):
            continue
        anchor = [*configured, *job.initializers][0]
        change = CodeChange(project, anchor)
        if not configured:
            message = "no launch with a config leads to this engine"
            change.block(anchor, "engine", message, "Run the codemod on the folder that holds the whole job.")
        elif LAUNCH_TAKES_CONFIG.holds_in(project.target_release):
            message = f"Booster code is written for {NAME} {WITHOUT_CONFIG} or later"
            change.block(anchor, "target-release", message, "Name a later release, or none.")
        else:
            _migrate_job(change, job, configured)
        yield change


def _migrate_job(change: CodeChange, job: ColossalJob, launches: list[ast.Call]) -> None:
    project = change.project
    support = _write_support(change, job)
    configs = check_configs(change, job)
    for call in launches:
        given = jobs.config_argument(project, call)
        assert given is not None
        change.insert_before(call, f"{change.symbol(call, f'{support}.load_config')}({code(given)})")
        callee = ""
        if isinstance(call.func, ast.Attribute) and project.flow.name(call.func).startswith(LEGACY):
            callee = f"{change.package(call, NAME)}.{call.func.attr}"
        change.edit_call(call, callee, drop=["config" if "config" in arguments(call) else 0])
    for call in job.initializers:
        rewrite_engine(change, call, support)
        _note_clipping(change, call, configs)
        if any("zero" in config for config in configs):
            _suit_gemini(change, call)
    _rewrite_references(change, job, support)
    jobs.move_pin(change, job.entries[0])


def _write_support(change: CodeChange, job: ColossalJob) -> str:
    """One copy serves all of the job's files, since it holds the config. Gives its qualified name."""
    project, packages = change.project, []
    as_module = any(start.launch.is_module for start in starts_of(project, job.entries))
    for entry in job.entries:
        folder, module = os.path.dirname(entry), project.module(entry)
        change.create(os.path.join(folder, SETUP.name), whole(SETUP))
        if as_module or (module and any(imported_name(alias).startswith(".") for alias in module.aliases)):
            packages = [
                part for part in Path(os.path.relpath(folder or ".", project.root)).parts if part != "src"
            ]
    return ".".join([*packages, SETUP.stem])


def _rewrite_references(change: CodeChange, job: ColossalJob, support: str) -> None:
    flow = change.project.flow

    def home(name: str) -> str:
        new, last = current(name), name.rpartition(".")[2]
        if jobs.is_launcher(name):
            return f"{NAME}.{last}"
        if new.startswith(LEGACY) and last in _SUPPLIED:
            return f"{support}.{last}"
        return new

    done: list[ast.AST] = [call.func for call in job.initializers]
    for call in job.calls("ZeroInitContext"):
        block = parent(parent(call))
        if isinstance(block, ast.With) and len(block.items) == 1 and not block.items[0].optional_vars:
            change.unwrap(block)
            message = "the model is now built whole, and from the launch's seed: random first weights differ"
            change.note(call, "zero-init", message, "For a large model, use LazyInitContext.", "warning")
            done.append(call)
    for node, name in job.references:
        if not any(
            is_inside(node, each) for each in done if isinstance(each, ast.Call) and each.func is not node
        ):
            done += filter(None, [answer(change, node, current(name), f"{support}.job_config")])
    answered = {inner for each in done for inner in ast.walk(each) if isinstance(inner, ast.expr)}
    refused: dict[tuple[str, str], ast.AST] = {}
    for node, name in job.references:
        new = home(name)
        is_handled = node in answered or any(each in answered for each in ast.walk(node))
        if not is_handled and (new == GONE or needs_gpc(new)):
            refused.setdefault((module_of(node).path, _why(name)), node)
    for module in job.modules:
        barriers = [a for a in module.aliases if imported_name(a) == _BARRIER and len(parent(a).names) == 1]  # type: ignore[attr-defined]
        for alias in barriers:
            change.replace_statement(alias, f"from {support} import {ast.unparse(alias)}")
        for node, name in flow.references(module, "titans"):
            use = call_of(node)
            if not (barriers and name == _BARRIER and use and not use.args and not use.keywords):
                refused.setdefault((module.path, "titans is built on gpc"), node)
        for alias in module.aliases:
            if alias.name == "*" and home(imported_name(alias)).startswith(LEGACY):
                refused.setdefault((module.path, _why(imported_name(alias))), alias)
        move_imports(change, module, home, answered | {call.func for call in job.launches})
        change.retire(module, NAME)
    for (_, why), at in refused.items():
        change.block(
            at, "legacy-api", why, "Port this to plain PyTorch or to a Booster plugin, and run again."
        )


def _why(name: str) -> str:
    if ".trainer" in name:
        return "Booster has no Trainer or hooks: the script has to own its loop"
    if current(name).startswith(f"{LEGACY}.nn"):
        return "ColossalAI's legacy layers and losses need gpc"
    return f"{name} needs the legacy engine's context"


def _note_clipping(change: CodeChange, call: ast.Call, configs: list[dict[str, Any]]) -> None:
    """From 0.3.3 the engine clipped wrongly, which is not carried over."""
    if not change.project.flow.name(call.func).startswith(LEGACY):
        return
    for config in configs:
        fp16 = config.get("fp16")
        mode, clips = fp16.get("mode") if isinstance(fp16, dict) else None, bool(config.get("clip_grad_norm"))
        if "zero" in config:
            defect = "ignored clip_grad_norm under zero" if clips else ""
        elif mode == "naive":
            defect = ""
        elif not clips:
            defect = "clipped to norm 0 where clip_grad_norm is not set"
        elif mode:
            defect = "clipped gradients that were still scaled"
        elif config.get("gradient_accumulation") not in (None, 1):
            defect = "clipped after every batch"
        else:
            defect = ""
        if defect:
            since = ENGINE_CLIPS_WRONGLY.since
            message = f"since {since} the engine {defect}; the job now does what its config says"
            change.note(
                call, "legacy-clipping", message, "Expect other losses where that mattered.", "warning"
            )


def _suit_gemini(change: CodeChange, call: ast.Call) -> None:
    """Gemini takes ColossalAI's own Adam classes alone."""
    flow, optimizer = change.project.flow, arguments(call, ORDER).get("optimizer")
    for node, _ in flow.origins(optimizer) if optimizer else ():
        if isinstance(node, ast.Call) and all(family(name) == "adam" for name in flow.names(node.func)):
            rewrite_optimizer(change, node, lambda name: None if name.startswith(NAME) else HYBRID_ADAM)
        else:
            message = "`zero` becomes Gemini, and this optimizer is not known to be an Adam"
            change.block(call, "optimizer", message, "Build a HybridAdam, and run again.")
