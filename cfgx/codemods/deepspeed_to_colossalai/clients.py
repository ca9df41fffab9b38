"""The optimizers and schedulers that the script builds itself."""

from __future__ import annotations

import ast
from functools import partial

from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import Function, last_name, module_of
from cfgx.codemods.shared import optimizers
from cfgx.codemods.shared.schedulers import rewrite_scheduler, scheduler_calls
from cfgx.frameworks.optimizers import is_named_like_whole_tensor_optimizer


def _target(for_gemini: bool, name: str) -> str | None:
    package, family = name.partition(".")[0], optimizers.family(name)
    if family == "adam" and (package in ("deepspeed", "apex") or (package == "torch" and for_gemini)):
        return optimizers.HYBRID_ADAM
    if package == "deepspeed":
        return optimizers.TORCH_ADAGRAD if family == "adagrad" else optimizers.HYBRID_ADAM
    return optimizers.TORCH_SGD if (package, family) == ("apex", "sgd") else None


def rewrite_all_in(change: CodeChange, module: Module) -> None:
    """DeepSpeed's own classes, whether or not they reach an engine."""
    for call in optimizers.optimizer_calls(change.project.flow, module, "deepspeed"):
        optimizers.rewrite_optimizer(change, call, partial(_target, False))
    for call in scheduler_calls(change.project.flow, module, "deepspeed"):
        rewrite_scheduler(change, call)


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


def rewrite_given(engine: EngineCall) -> None:
    if engine.settings:
        for_gemini = engine.settings["plugin"]["type"] == "GeminiPlugin"
    else:
        staged = (config.may_be("zero_optimization.stage", 3) for config in engine.configs)
        for_gemini = engine.options.get("shard_weights", True) and (not engine.configs or any(staged))
    for node in constructions(engine):
        if not isinstance(node, ast.Call):
            continue
        engine.change.claim(node)
        names = [name or last_name(node.func) for name in engine.flow.names(node.func)]
        if found := next(filter(is_named_like_whole_tensor_optimizer, names), None):
            whole = found.rpartition(".")[2]
            message = f"{whole} looks at whole tensors, and Booster's ZeRO would hand it flat shards"
            engine.change.block(node, "optimizer", message, "Migrate this job by hand, with TorchDDPPlugin.")
        else:
            optimizers.rewrite_optimizer(engine.change, node, partial(_target, for_gemini))
