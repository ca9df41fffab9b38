"""One job's move to Booster."""

from __future__ import annotations

import ast
from collections import defaultdict
from typing import Any

from cfgx.codemods.colossalai_gpc_to_colossalai.configs import check_configs
from cfgx.codemods.colossalai_gpc_to_colossalai.context import answer
from cfgx.codemods.colossalai_gpc_to_colossalai.contract import check_contract, supplied
from cfgx.codemods.colossalai_gpc_to_colossalai.plain_loop import ORDER, rewrite_plain_loop
from cfgx.codemods.colossalai_to_colossalai import jobs
from cfgx.codemods.colossalai_to_colossalai.imports import SETUP, SUPPORT, move_imports
from cfgx.codemods.colossalai_to_colossalai.jobs import ColossalJob
from cfgx.codemods.colossalai_to_colossalai.legacy import replace_titans
from cfgx.codemods.colossalai_to_colossalai.names import GONE, LEGACY, current, needs_gpc
from cfgx.codemods.engine.changes import CodeChange, code
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import arguments, is_inside, module_of, parent
from cfgx.codemods.shared.optimizers import HYBRID_ADAM, family, rewrite_optimizer
from cfgx.frameworks.colossalai import ENGINE_CLIPS_WRONGLY, NAME


def move_to_booster(change: CodeChange, job: ColossalJob, launches: list[ast.Call]) -> None:
    """`launches` are those that are given a config."""
    project = change.project
    configs = check_configs(change, job)
    is_sharded = any("zero" in config for config in configs)
    for call in launches:
        given = jobs.config_argument(project, call)
        assert given is not None
        change.insert_before(call, f"{change.support(call, SETUP, 'load_config')}({code(given)})")
        callee = ""
        if isinstance(call.func, ast.Attribute) and project.flow.name(call.func).startswith(LEGACY):
            callee = f"{change.package(call, NAME)}.{call.func.attr}"
        change.edit_call(call, callee, drop=["config" if "config" in arguments(call) else 0])
    for call in job.initializers:
        _note_clipping(change, call, configs)
        if is_sharded:
            _suit_gemini(change, call)
    plain = [call.func for call in job.initializers if rewrite_plain_loop(change, call)]
    _rewrite_references(change, job, [*plain])
    check_contract(change, job, is_sharded)
    replace_titans(change, job)
    jobs.move_pin(change, job.entries[0])


def _home(name: str) -> str:
    last = name.rpartition(".")[2]
    if name == LEGACY:
        return GONE
    if jobs.is_launcher(name):
        return f"{NAME}.{last}"
    return f"{SUPPORT}.{last}" if supplied(current(name)) else current(name)


def _rewrite_references(change: CodeChange, job: ColossalJob, done: list[ast.AST]) -> None:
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
            done += filter(None, [answer(change, node, current(name))])
    answered = {inner for each in done for inner in ast.walk(each) if isinstance(inner, ast.expr)}
    left: list[tuple[ast.AST, str]] = [
        (node, name) for node, name in job.references if answered.isdisjoint(ast.walk(node))
    ]
    for module in job.modules:
        left += [(alias, imported_name(alias)) for alias in module.aliases if alias.name == "*"]
        move_imports(change, module, _home, answered | {call.func for call in job.launches})
        change.retire(module, NAME)
    _block_what_needs_gpc(change, left)


def _block_what_needs_gpc(change: CodeChange, left: list[tuple[ast.AST, str]]) -> None:
    """One TODO in each file."""
    files: dict[Module, dict[str, ast.AST]] = defaultdict(dict)
    for at, name in left:
        if _home(name) == GONE or needs_gpc(_home(name)):
            files[module_of(at)].setdefault(name.removesuffix(".*").rpartition(".")[2], at)
    for names in files.values():
        message = f"this file uses what only gpc has: {', '.join(names)}"
        hint = "Port that to plain PyTorch or to a Booster plugin."
        change.block(next(iter(names.values())), "legacy-api", message, hint)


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
    message = "`zero` becomes Gemini, which stops with an error if a trained weight gets no gradient"
    change.note(call, "plugin-limits", message, "Freeze the weights that the model does not use.", "warning")
    flow, optimizer = change.project.flow, arguments(call, ORDER).get("optimizer")
    for node, _ in flow.origins(optimizer) if optimizer else ():
        if isinstance(node, ast.Call) and all(family(name) == "adam" for name in flow.names(node.func)):
            rewrite_optimizer(change, node, lambda name: None if name.startswith(NAME) else HYBRID_ADAM)
        else:
            message = "`zero` becomes Gemini, and this optimizer is not known to be an Adam"
            change.block(call, "optimizer", message, "Build a HybridAdam, and run again.")
