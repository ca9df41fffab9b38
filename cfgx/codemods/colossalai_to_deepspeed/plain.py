"""The plain form: a loop that lies in one function and steps for each batch calls the engine itself."""

from __future__ import annotations

import ast
from typing import Any, NamedTuple

from cfgx.base.files import Files
from cfgx.codemods.colossalai_to_deepspeed.job import (
    BOOST_ARGUMENTS,
    DDP,
    GEMINI,
    ZERO,
    BoostedProgram,
    colossalai_name,
    members,
)
from cfgx.codemods.colossalai_to_deepspeed.settings import zero_config
from cfgx.codemods.engine.changes import code
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    block_of,
    call_of,
    dotted,
    has_spread,
    is_statement,
    loops_around,
    parent,
    scope_of,
    statement_of,
)
from cfgx.codemods.shared.optimizers import family
from cfgx.frameworks.colossalai import LAUNCHERS
from cfgx.translator.read import read_job

_UNDERSTOOD = frozenset(
    {"stage", "precision", "max_norm", "initial_scale", "min_scale", "growth_interval", "hysteresis"}
)
"""A plugin with any other argument keeps its class."""
_NOT_PLAIN = (".grad", "clip_grad", "autocast", "deepcopy")


class _Loop(NamedTuple):
    """The three statements that train, and the call that prepares them."""

    boost: ast.Call
    results: dict[str, str]
    backward: ast.Call
    step: ast.Call
    zeroing: ast.Call


def rewrite_if_plain(job: BoostedProgram) -> None:
    if len(job.constructions) != 1 or len(job.plugins) != 1 or job.mentioning(*_NOT_PLAIN):
        return
    (booster,), ((plugin, name),) = job.constructions, job.plugins.items()
    if (
        name not in (DDP, ZERO, GEMINI)
        or not _is_literal(plugin)
        or not _is_only_plugin(job, booster, plugin)
    ):
        return
    loop = _plain_loop(job, booster)
    is_launched = any(colossalai_name(each) in LAUNCHERS for _, each in job.references)  # sets LOCAL_RANK
    if loop and is_launched and (config := _config(job, plugin, name)):
        _write(job, booster, plugin, loop, config)


def _is_literal(plugin: ast.Call) -> bool:
    parts = (node for keyword in plugin.keywords for node in ast.walk(keyword.value))
    is_fixed = all(isinstance(node, ast.Constant | ast.BinOp | ast.operator) for node in parts)
    return is_fixed and not plugin.args and _UNDERSTOOD.issuperset(k.arg for k in plugin.keywords)


def _is_assigned(node: ast.AST) -> bool:
    """Whether it is the value of `name = ...`."""
    above = parent(node)
    return (
        isinstance(above, ast.Assign) and len(above.targets) == 1 and isinstance(above.targets[0], ast.Name)
    )


def _is_only_plugin(job: BoostedProgram, booster: ast.Call, plugin: ast.Call) -> bool:
    if (
        booster.args
        or [keyword.arg for keyword in booster.keywords] != ["plugin"]
        or not _is_assigned(booster)
    ):
        return False
    given = booster.keywords[0].value
    if given is plugin:
        return True
    others = [use for use in job.flow.uses(plugin) if use not in (plugin, given)]
    is_near = _is_assigned(plugin) and statement_of(plugin) in block_of(statement_of(booster))
    return is_near and len(members(others, "prepare_dataloader")) == len(others)


def _calls(job: BoostedProgram, made: ast.Call, keys: tuple[int, ...] = ()) -> dict[str, list[ast.expr]]:
    """The object's uses by the member that they take: "()" for a call, and "" for any other use."""
    found: dict[str, list[ast.expr]] = {}
    for use in (each for each in job.flow.uses(made, keys) if each is not made):
        member = attribute_of(use)
        is_here = isinstance(use, ast.Name) and scope_of(use) is scope_of(made)
        kind = "" if not is_here else member.attr if member else "()" if call_of(use) else ""
        found.setdefault(kind, []).append(call_of(member or use) or use)
    return found


def _plain_loop(job: BoostedProgram, booster: ast.Call) -> _Loop | None:
    match _calls(job, booster):
        case {"boost": [ast.Call() as boost], "backward": [ast.Call() as backward], **rest} if not rest:
            given, results = arguments(boost, BOOST_ARGUMENTS), _results(boost)
        case _:
            return None
    if has_spread(boost) or not {"model", "optimizer"} <= given.keys() & results.keys():
        return None
    if any(results[name] != dotted(given[name]) for name in list(results)[1:] if name in given):
        return None
    model, optimizer = _calls(job, boost, (0,)), _calls(job, boost, (1,))
    modes = [*model.pop("train", ()), *model.pop("eval", ())]
    optimizer.pop("param_groups", None)
    match optimizer:
        case {"step": [ast.Call() as step], "zero_grad": [ast.Call() as zeroing], "": [passed], **rest}:
            loop = _Loop(boost, results, backward, step, zeroing)
            is_closed = not rest and backward.args[1:] == [passed] and results.keys() <= given.keys()
            is_closed = is_closed and model.keys() == {"()"} and all(map(is_statement, modes))
            return loop if is_closed and _runs_in_order(job, loop) and _has_one_group(job, boost) else None
    return None


def _results(call: ast.Call) -> dict[str, str]:
    """The name that each result is given, but for `_`. Empty unless all are plain names."""
    statement = parent(call)
    if not isinstance(statement, ast.Assign) or len(statement.targets) != 1:
        return {}
    parts = [ast.unparse(each) for each in getattr(statement.targets[0], "elts", ())]
    parts = parts[:-1] if parts[-1:] == ["*_"] else parts
    named = zip(BOOST_ARGUMENTS, parts, strict=False)
    return {name: part for name, part in named if part != "_"} if all(map(str.isidentifier, parts)) else {}


def _runs_in_order(job: BoostedProgram, loop: _Loop) -> bool:
    """One block holds the three calls, with nothing that could skip one or make other gradients."""
    calls, block = (loop.backward, loop.step, loop.zeroing), block_of(statement_of(loop.step))
    if not all(is_statement(call) and statement_of(call) in block for call in calls) or loop.step.args:
        return False
    backward, step, zeroing = places = [block.index(statement_of(call)) for call in calls]
    between = (node for each in block[min(places) : max(places)] for node in ast.walk(each))
    jumps = any(isinstance(node, ast.Continue | ast.Break | ast.Return) for node in between)
    is_alone = list(job.named("backward")) == [loop.backward.func] and not loops_around(loop.boost)
    return backward < step and not backward < zeroing < step and not jumps and is_alone


def _has_one_group(job: BoostedProgram, boost: ast.Call) -> bool:
    """A listed class on all of the model's parameters: DeepSpeed takes it as it is."""
    for node, _ in job.flow.origins(arguments(boost, BOOST_ARGUMENTS)["optimizer"]):
        match node:
            case ast.Call(args=[ast.Call(ast.Attribute(attr="parameters")), *_]) if not has_spread(node):
                if job.flow.name(node.func).startswith(("torch.", "colossalai.")):
                    continue
        return False
    return True


def _config(job: BoostedProgram, plugin: ast.Call, name: str) -> dict[str, Any] | None:
    """What the translator reads from the plugin. None if the support module has to manage an offload."""
    keywords = ", ".join(map(ast.unparse, plugin.keywords))
    text = (
        f"from colossalai.booster import Booster\nfrom colossalai.booster.plugin import {name}\n"
        f"Booster(plugin={name}({keywords})).boost(model, optimizer)\n"
    )
    dialect = f"colossalai@{job.release}" if job.release else "colossalai"
    plan = read_job("plugin.py", Files({"plugin.py": text}), dialect=dialect).plan
    if plan.offload.optimizer == "cpu":
        return None
    precision = plan.precision
    scaling: dict[str, Any] = {
        "initial_scale": precision.loss_scale,
        "growth_interval": precision.scale_window,
        "hysteresis": precision.hysteresis,
        "min_scale": precision.min_scale,
    }
    stage, limit = plan.sharding.stage or 0, plan.optimizer.clip_norm or 0.0
    return zero_config(stage, precision.dtype or "fp32", max_norm=limit, **scaling)


def _write(
    job: BoostedProgram, booster: ast.Call, plugin: ast.Call, loop: _Loop, config: dict[str, Any]
) -> None:
    change, boost, model = job.change, loop.boost, loop.results["model"]
    given, name = arguments(boost, BOOST_ARGUMENTS), job.change.fresh(boost, "ds_config")
    stage = config["zero_optimization"]["stage"]
    config["train_micro_batch_size_per_gpu"] = 1
    if stage and not all(family(each) == "adam" for each in _optimizer_names(job, given["optimizer"])):
        config["zero_allow_untested_optimizer"] = True
    change.replace_statement(booster, f"{name} = {_render(config)}")
    if _is_assigned(plugin):
        change.remove(plugin)
    for member in members(job.flow.uses(plugin)):
        change.replace(member, job.support(member, "prepare_dataloader"))
    job.gone.update((booster, plugin))
    lines = [
        f"{model}, *_ = {change.package(boost, 'deepspeed')}.initialize(",
        f"    model={job.support(boost, 'prepare_model')}({code(given['model'])}, {name}),",
        f"    optimizer={code(given['optimizer'])},",
        f"    config={name},",
        ")",
    ]
    if stage < 3:
        lines.append(f"{job.support(boost, 'UnusedLayers' if stage else 'broadcast_buffers')}({model})")
    change.replace_statement(boost, "\n".join(lines))
    change.replace(loop.backward, f"{model}.backward({code(loop.backward.args[0])})")
    change.replace(loop.step, f"{model}.step()")
    change.remove(loop.zeroing)


def _optimizer_names(job: BoostedProgram, node: ast.expr) -> list[str]:
    return [job.flow.name(each.func) for each, _ in job.flow.origins(node) if isinstance(each, ast.Call)]


def _render(section: dict[str, Any], depth: int = 1) -> str:
    items = [
        f'"{key}": {_render(value, depth + 1) if isinstance(value, dict) else value}'
        for key, value in section.items()
    ]
    if depth > 1 and len(items) < 3:
        return f"{{{', '.join(items)}}}"
    return "{\n" + "".join(f"{'    ' * depth}{item},\n" for item in items) + "    " * (depth - 1) + "}"
