"""Finds what a job asks of DeepSpeed's engine and optimizer, and the objects in their place lack."""

from __future__ import annotations

import ast
import re
from functools import cache
from pathlib import Path

from cfgx.codemods.deepspeed_to_colossalai.engines import TEMPLATES, EngineCall
from cfgx.codemods.engine.changes import CodeChange, operand
from cfgx.codemods.engine.module import Module
from cfgx.codemods.engine.nodes import (
    Function,
    ancestors,
    attribute_of,
    constant,
    dotted,
    exclusive,
    last_name,
    module_of,
    scope_of,
    statement_of,
)
from cfgx.syntax.python_parser import parse_python

_OF_A_PIPELINE = ("train_batch", "eval_batch", "is_first_stage", "is_last_stage")
_ONLY_REPORTING = ("tput_timer", "timers")
_HOLDER = re.compile(
    r"(?i)^(?!(.*_)?ema(_|$)|.*_(args|config|cfg)$).*(engine|model|net$|actor|critic|policy)"
)
"""What an engine is usually called, for the uses that cannot be followed from `initialize`."""
_WHOLE_WEIGHT = {"ds_numel": "numel()", "ds_shape": "shape"}
_OF_A_SHARD = ("ds_id", "ds_status", "ds_tensor", "ds_active_sub_modules", *_WHOLE_WEIGHT)
_OF_A_TORCH_OPTIMIZER = frozenset({"add_param_group", "__class__"})
_TAKE_OUT = "Take it out of the script, and run again."


@cache
def _members(template: str, cls: str) -> frozenset[str]:
    tree = parse_python((TEMPLATES / template).read_text())
    (found,) = (each for each in tree.body if isinstance(each, ast.ClassDef) and each.name == cls)
    names = {each.name for each in found.body if isinstance(each, Function)}
    stores = (each for each in ast.walk(found) if isinstance(getattr(each, "ctx", None), ast.Store))
    fields = {last_name(each) for each in stores if dotted(each).startswith("self.")}
    aliases = {last_name(t) for each in found.body if isinstance(each, ast.Assign) for t in each.targets}
    return frozenset(names | fields | aliases)


@cache
def lacking_names() -> frozenset[str]:
    lines = Path(__file__).with_name("engine_names.txt").read_text().splitlines()
    return frozenset(" ".join(lines[1:]).split()) - _members("engine.py", "BoosterEngine")


def check(engines: list[EngineCall], paths: list[str]) -> None:
    change = engines[0].change
    followed = {use for engine in engines for use in engine.uses}
    wanted = {name.encode() for name in (*lacking_names(), *_OF_A_SHARD)}
    users = {module_of(use).path for use in followed}

    def is_suspect(path: str) -> bool:
        names = (each.decode() for each in wanted & change.project.found(rb"\.(\w+)", path))
        return any(
            path in users or name in _OF_A_SHARD or ("_" in name and not _is_defined(change, name, paths))
            for name in names
        )

    suspects = filter(is_suspect, paths)
    for module in filter(None, map(change.project.module, suspects)):
        for name in sorted(lacking_names() & module.loads.keys()):
            for load in module.loads[name]:
                if isinstance(load, ast.Attribute) and _is_asked_of_engine(change, load, followed, paths):
                    _of_engine(change, load)
        _of_weights(change, module)
    for use in (use for engine in engines for use in engine.optimizer_uses):
        member = None if _is_for_other_backend(change, use) else attribute_of(use)
        known = _members("optimizer.py", "BoostedOptimizer") | _OF_A_TORCH_OPTIMIZER
        if (
            member
            and isinstance(member.ctx, ast.Load)
            and member.attr not in known
            and not _is_probed(member)
            and not _is_defined(change, member.attr, paths)
        ):
            message = f"the optimizer under Booster has no {member.attr}"
            change.unsupported(member, "optimizer-attribute", message, _TAKE_OUT)
    for use in (use for engine in engines for use in engine.flow.uses(engine.call, (3,))):
        if (member := attribute_of(use)) and member.attr == "last_batch_iteration":
            message = "PyTorch's schedulers count in last_epoch, which is last_batch_iteration + 1"
            change.unsupported(member, "scheduler", message, "Use the scheduler's state_dict, and run again.")


def _is_asked_of_engine(
    change: CodeChange, member: ast.Attribute, followed: set[ast.expr], paths: list[str]
) -> bool:
    """A name that the project defines may be the model's own, which the engine passes on."""
    if _is_probed(member) or not (member.value in followed or _HOLDER.search(last_name(member.value))):
        return False
    if member.value not in followed and ("_" not in member.attr or change.project.flow.name(member)):
        return False
    if _is_for_other_backend(change, member):
        return False
    is_pipeline = member.attr in _OF_A_PIPELINE and member.value in followed
    return is_pipeline or not _is_defined(change, member.attr, paths)


def _is_defined(change: CodeChange, name: str, paths: list[str]) -> bool:
    defining = re.compile(rb"def %s\(|self\.%s *=[^=]" % ((name.encode(),) * 2))
    return any(name.encode() in text and defining.search(text) for text in map(change.project.data, paths))


def _is_for_other_backend(change: CodeChange, node: ast.AST) -> bool:
    """Whether it lies on the other side of the test that leads to `initialize`."""
    return isinstance(change.anchor, ast.AST) and exclusive(node, change.anchor)


def _is_probed(member: ast.Attribute) -> bool:
    """Whether the code asks first, or is ready for an AttributeError."""
    asked = (
        call for call in module_of(member).calls.get("hasattr", ()) if scope_of(call) is scope_of(member)
    )
    if any(constant(call.args[-1]) == member.attr for call in asked if call.args):
        return True
    handlers = (each for above in ancestors(member) if isinstance(above, ast.Try) for each in above.handlers)
    return any(not each.type or "AttributeError" in ast.unparse(each.type) for each in handlers)


def _of_engine(change: CodeChange, member: ast.Attribute) -> None:
    name = member.attr
    if name in _ONLY_REPORTING and _is_whole_statement(member):
        change.remove(member)
        change.note(
            member,
            "monitor-dropped",
            f"the engine has no {name}, and its calls are removed",
            "Log from the loop.",
            "warning",
        )
    elif name in _OF_A_PIPELINE:
        hint = "Migrate this job by hand, with HybridParallelPlugin and booster.execute_pipeline."
        change.unsupported(member, "pipeline", "Booster cannot run a DeepSpeed pipeline", hint)
    elif re.search("save|checkpoint|state_dict", name):
        change.block(
            member, "checkpoint", f"the engine has no {name}, and a run would stop at its save", _TAKE_OUT
        )
    else:
        change.unsupported(
            member, "engine-attribute", f"Booster has nothing like the engine's {name}", _TAKE_OUT
        )


def _is_whole_statement(member: ast.expr) -> bool:
    statement = statement_of(member)
    node = statement.value if isinstance(statement, ast.Expr) else None
    while node is not member and isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node is member


def _of_weights(change: CodeChange, module: Module) -> None:
    """What ZeRO-3 puts on a weight. Code that first asks whether it is there copes without."""
    for name in _OF_A_SHARD:
        for member in module.loads.get(name, ()):
            if (
                not isinstance(member, ast.Attribute)
                or _is_probed(member)
                or _asks_for_shards(scope_of(member))
            ):
                continue
            if name in _WHOLE_WEIGHT:
                change.replace(member, f"{operand(member.value)}.{_WHOLE_WEIGHT[name]}")
            else:
                message = f"a weight under Booster has no {name}"
                change.block(member, "engine-attribute", message, f'Ask hasattr(weight, "{name}") first.')


def _asks_for_shards(scope: ast.AST) -> bool:
    return any(
        isinstance(each, ast.Constant) and str(each.value).startswith("ds_") for each in ast.walk(scope)
    )
