"""What the support module has of gpc's engine, Trainer and hooks, and a search by name for what it lacks."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cfgx.codemods.colossalai_to_colossalai.jobs import ColossalJob
from cfgx.codemods.colossalai_to_colossalai.names import LEGACY, current
from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    block_of,
    call_of,
    constant,
    last_name,
    module_of,
    parent,
    statement_of,
)

_HOOKS = """
    AccuracyHook BaseHook LRSchedulerHook LogMemoryByEpochHook LogMetricByEpochHook LogMetricByStepHook
    LogTimingByEpochHook LossHook SaveCheckpointHook TensorboardHook ThroughputHook
"""
SUPPLIED = {
    "": ("get_default_parser", "initialize"),
    "engine": ("Engine",),
    "trainer": ("Trainer", "hooks", *_HOOKS.split()),
    "nn": ("Accuracy", "CrossEntropyLoss", "calc_acc"),
    "utils": ("get_dataloader", "load_checkpoint", "print_rank_0", "save_checkpoint"),
}
"""The names of each legacy package, wherever in it they are imported from."""
_ENGINE_LACKS = ("add_hook", "backward_by_grad", "ophooks", "remove_hook")
_PARTS_LACK = {
    "optimizer": ("optim", "state", "accumulate_size", "accumulate_step", "backward_by_grad",
                  "clip_grad_norm", "loss_scale", "grad_scaler", "scaler"),
    "schedule": ("batch_data_process_func", "forward_backward_step", "load_batch", "pre_processing"),
    "model": ("sync_buffer",),
    "criterion": ("loss",),
}  # fmt: skip
_HINT = "Do without it, or use the bare model or optimizer."


def supplied(name: str) -> bool:
    """Whether the support module has this, by today's name. `utils.checkpoint` saves another format."""
    if not name.startswith(f"{LEGACY}.") or name.startswith(f"{LEGACY}.utils.checkpoint."):
        return False
    *packages, last = name.removeprefix(f"{LEGACY}.").removeprefix("initialize.").split(".")
    return last in SUPPLIED.get(packages[0] if packages else "", ())


def check_contract(change: CodeChange, job: ColossalJob, is_sharded: bool) -> None:
    members = list(job.engine_members(change.project))
    for at, what in (*_engine_lacks(members), *_classes_lack(change, job)):
        change.block(at, "engine-member", f"on Booster there is no {what}", _HINT)
    for call in job.initializers:
        hooks = call.args[6] if len(call.args) > 6 else arguments(call).get("ophooks")
        if hooks and constant(hooks) not in (None, []):
            change.block(call, "engine", "Booster has no operator hooks", "Use torch's module hooks.")
    for at, why in _gemini_lacks(members) if is_sharded else ():
        change.block(at, "engine-member", f"`zero` becomes Gemini, which {why}", "Do without it.")


def _is_private(name: str) -> bool:
    return name.startswith("_") and not name.startswith("__")


def _engine_lacks(members: list[ast.Attribute]) -> Iterator[tuple[ast.AST, str]]:
    for member in members:
        inner = attribute_of(member)
        if member.attr in _ENGINE_LACKS or _is_private(member.attr):
            yield member, f"engine.{member.attr}"
        elif inner and inner.attr in _PARTS_LACK.get(member.attr, ()):
            yield member, f"engine.{member.attr}.{inner.attr}"


def _classes_lack(change: CodeChange, job: ColossalJob) -> Iterator[tuple[ast.AST, str]]:
    """The private side of the classes is not kept."""
    for node, name in job.references:
        above, last = parent(node), name.rpartition(".")[2]
        if not supplied(current(name)):
            continue
        if last == "Engine" and call_of(node):
            yield node, "Engine but the one that initialize returns"
        elif last == "Trainer" and (call := call_of(node)) and "schedule" in arguments(call):
            yield node, "schedule for the Trainer"
        elif isinstance(above, ast.ClassDef) and not last.endswith("Hook"):
            yield node, f"{last} to derive from"
        elif isinstance(above, ast.ClassDef):
            inside = list(ast.walk(above))
            own = {*module_of(node).stores, *(getattr(each, "name", "") for each in inside)}
            own |= {each.id for each in inside if isinstance(each, ast.Name)}
            for each in inside:
                if isinstance(each, ast.Attribute) and last_name(each.value) == "self":
                    if _is_private(each.attr) and each.attr not in own:
                        yield each, f"{last}.{each.attr}"
                elif isinstance(each, ast.FunctionDef) and _is_private(each.name) and last != "BaseHook":
                    yield each, f"{last}.{each.name}"
    if job.calls("Trainer"):
        for module in change.project.mentioning("trainer._", among=change.project.below(*job.entries)):
            for member in filter(None, map(attribute_of, module.loads.get("trainer", ()))):
                if _is_private(member.attr):
                    yield member, f"trainer.{member.attr}"


def _gemini_lacks(members: list[ast.Attribute]) -> Iterator[tuple[ast.AST, str]]:
    """Gemini keeps the gradients where the weights were, so its step must come straight after backward."""
    calls = {statement_of(each): each.attr for each in members if each.attr in ("backward", "step")}
    for member in members:
        inner = attribute_of(member)
        if member.attr == "optimizer" and inner and inner.attr.endswith("state_dict"):
            yield member, "stores the optimizer's state in another way"
        elif member.attr == "backward" or (member.attr == "execute_schedule" and _trains(member)):
            statement = statement_of(member)
            later = block_of(statement)[block_of(statement).index(statement) + 1 :]
            if next((calls[each] for each in later if each in calls), "") != "step":
                yield member, "needs a step after each backward call"


def _trains(member: ast.Attribute) -> bool:
    call = call_of(member)
    return not call or constant(arguments(call).get("forward_only")) is not True
