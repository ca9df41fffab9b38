"""The optimizers and schedulers that the script builds itself."""

from __future__ import annotations

import ast
from functools import partial

from cfgx.codemods.deepspeed_to_colossalai.engines import SUPPORT, EngineCall
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.changes import CodeChange, call_code, code
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    Function,
    attribute_of,
    call_of,
    exclusive,
    last_name,
    module_of,
    parent,
)
from cfgx.codemods.shared import optimizers
from cfgx.codemods.shared.schedulers import deepspeed_schedule, rewrite_scheduler, scheduler_calls
from cfgx.frameworks.optimizers import is_named_like_whole_tensor_optimizer


def _target(for_gemini: bool, beside_cpu_adam: bool, name: str) -> str | None:
    package, family = name.partition(".")[0], optimizers.family(name)
    if family == "adam" and for_gemini:
        return optimizers.HYBRID_ADAM
    if package != "deepspeed":
        return None
    if family == "adam" and beside_cpu_adam and "CPU" not in name:
        return optimizers.TORCH_ADAM  # or both sides of the script's `if` would read the same
    return optimizers.TORCH_ADAGRAD if family == "adagrad" else optimizers.HYBRID_ADAM


def _rewrite(change: CodeChange, call: ast.Call, for_gemini: bool = False) -> bool:
    """False, and no edit, where no other class takes these arguments and computes the same."""
    flow = change.project.flow
    near = (each for each in module_of(call).calls.get("DeepSpeedCPUAdam", ()) if each is not call)
    choose = partial(_target, for_gemini, any(exclusive(call, each) for each in near))
    if not optimizers.rewrite_optimizer(CodeChange(change.project, call), call, choose):
        return False
    optimizers.rewrite_optimizer(change, call, choose)
    for choice in (parent(node) for node, _ in flow.origins(call.func)):
        sides = (choice.body, choice.orelse) if isinstance(choice, ast.IfExp) else ()
        if isinstance(choice, ast.IfExp) and all(choose(flow.name(each)) for each in sides):
            change.replace(choice, code(choice.body))
    return True


def rewrite_all_in(change: CodeChange, module: Module) -> set[ast.AST]:
    """DeepSpeed's own classes, whether or not they reach an engine. Gives the names that are dealt with."""
    flow = change.project.flow
    done = [
        call
        for call in optimizers.optimizer_calls(flow, module, "deepspeed")
        if _is_planned(change, call) or _rewrite(change, call)
    ]
    for call in scheduler_calls(flow, module, "deepspeed"):
        if len(flow.origins(call.func)) > 1:
            continue  # each of the classes is replaced where it is named
        trial = CodeChange(change.project, call)
        if rewrite_scheduler(trial, call) or not off_by_default(change.project, call):
            rewrite_scheduler(change, call, SUPPORT)
            done.append(call)
    return {node for call in done for node, _ in flow.origins(call.func)}


def replace_scheduler_class(change: CodeChange, node: ast.expr, name: str) -> bool:
    """A class that is chosen at run time, where only its call is left to do. The function takes its place."""
    flow, found = change.project.flow, deepspeed_schedule(change, node, name.rpartition(".")[2])
    uses = flow.uses(node)
    calls = list(filter(None, map(call_of, uses)))
    is_a_type = any(
        attribute_of(use)
        or isinstance(parent(use), ast.ClassDef | ast.Compare)
        or last_name(getattr(parent(use), "func", use)) in ("isinstance", "issubclass")
        for use in uses
    )
    resumes = change.project.mentioning("last_batch_iteration", among=change.program)
    if not found or not calls or is_a_type or resumes or any(len(call.args) > 1 for call in calls):
        return False
    function, habits = change.support(node, SUPPORT, found[0]), found[1]
    if habits:
        function = call_code(change.symbol(node, "functools.partial"), function, **habits)
    change.replace(node, function)
    return True


def _is_planned(change: CodeChange, call: ast.Call) -> bool:
    module = module_of(call)
    return any(each.place == (module.path, module.span(call)) for each in change.planned)


def constructions(engine: EngineCall) -> list[ast.AST]:
    """Where the script's optimizer comes from. A factory stands for what it returns."""
    given, found = engine.given.get("optimizer"), []
    for node, _ in engine.flow.origins(given) if given else ():
        returned = (
            module_of(node).returns.get(node, []) if isinstance(node, Function | ast.Lambda) else [node]
        )
        found += [each.node for value in returned for each in engine.flow.origins(value)]
    return [node for node in found if not isinstance(node, ast.Constant)]


def suits_gemini(engine: EngineCall) -> bool:
    """Gemini takes only ColossalAI's own Adam classes."""
    return all(
        isinstance(node, ast.Call)
        and all(optimizers.family(name) == "adam" for name in engine.flow.names(node.func))
        and "amsgrad" not in (keyword.arg for keyword in node.keywords)
        for node in constructions(engine)
    )


def rewrite_given(engine: EngineCall, for_gemini: bool) -> None:
    change = engine.change
    for node in constructions(engine):
        if not isinstance(node, ast.Call):
            continue
        change.claim(node)
        names = [name or last_name(node.func) for name in engine.flow.names(node.func)]
        found = next(filter(is_named_like_whole_tensor_optimizer, names), "")
        if found and not found.startswith("deepspeed.") and engine.may_be_at(1, 2, 3):
            whole = found.rpartition(".")[2]
            message = f"{whole} looks at whole tensors, and Booster's ZeRO would hand it flat shards"
            change.unsupported(node, "optimizer", message, "Train it at ZeRO stage 0, and run again.")
        elif for_gemini and not (suits_gemini(engine) and _rewrite(change, node, for_gemini)):
            message = "Gemini takes only ColossalAI's Adam, which does not compute what this optimizer does"
            change.block(node, "optimizer", message, "Run again without --set sharding.stage=3.")
