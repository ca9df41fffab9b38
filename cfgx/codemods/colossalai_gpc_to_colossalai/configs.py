"""Checks, without running them, the configs that a job may be given."""

from __future__ import annotations

import ast
import os
from typing import Any

from cfgx.codemods.colossalai_gpc_to_colossalai.refusals import refusal
from cfgx.codemods.colossalai_to_colossalai.jobs import ColossalJob, config_argument, is_table
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.flow import Flow
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, constant, last_name

_READ = ("parallel", "fp16", "zero", "gradient_handler", "gradient_accumulation", "clip_grad_norm")
_DEEPEST = 4


def check_configs(change: CodeChange, job: ColossalJob) -> list[dict[str, Any]]:
    """Each config's settings, as far as they are plain. One that Booster cannot serve blocks the job."""
    project, flow = change.project, change.project.flow
    found: list[tuple[str, Any]] = []
    for call in job.launches:
        given = config_argument(project, call)
        tables = [node for node, _ in flow.origins(given) if is_table(node)] if given else []
        found += [("the config", _plain(flow, table)) for table in tables]
    for module in filter(None, map(project.module, job.configs)):
        bound = {name: module.bindings.get((module.tree, name)) for name in _READ}
        # Where a setting is assigned more than once, each value has to do.
        for index in range(max(len(each or ()) for each in bound.values()) or 1):
            values = {
                name: _plain(flow, each[min(index, len(each) - 1)]) for name, each in bound.items() if each
            }
            found.append((os.path.basename(module.path), values))
    reasons = [(name, reason) for name, config in found if (reason := _refusal(config))]
    for name, reason in reasons[:1]:
        hint = "Port that part by hand, or name the configs to keep with --config."
        change.block(job.launches[0], "gpc-config", f"{name} needs the legacy engine: {reason}", hint)
    if not found:
        message = "no config was found, so the job checks its own when it starts"
        change.note(
            job.launches[0], "gpc-config", message, "Name it with --config to check it now.", "warning"
        )
    return [config for _, config in found]


def _refusal(config: Any) -> str:
    try:
        return refusal(config)
    except (AttributeError, TypeError, ValueError):
        return "its parallel, fp16 or zero section is known only at run time"


def _plain(flow: Flow, start: ast.AST, depth: int = 0) -> Any:
    """Literals, dicts and the AMP mode; NOT_CONSTANT for the rest."""
    origins = flow.origins(start)
    if len(origins) != 1 or origins[0].keys or depth > _DEEPEST:
        return NOT_CONSTANT
    node = origins[0].node
    if isinstance(node, ast.Dict):
        pairs = zip(node.keys, node.values, strict=True)
        return {str(constant(key)): _plain(flow, value, depth + 1) for key, value in pairs}
    if isinstance(node, ast.Call) and is_table(node):
        return {name: _plain(flow, value, depth + 1) for name, value in arguments(node).items()}
    if isinstance(node, ast.Attribute) and (flow.name(node.value) or last_name(node.value)).endswith(
        "AMP_TYPE"
    ):
        return node.attr.lower()
    return constant(node)
