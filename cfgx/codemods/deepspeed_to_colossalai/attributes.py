"""Everything else that a script asks of the engine and of the optimizer that it returns."""

from __future__ import annotations

import ast
from functools import cache
from pathlib import Path

from cfgx.codemods.deepspeed_to_colossalai.engines import HELPERS, EngineCall
from cfgx.codemods.engine.changes import code, operand
from cfgx.codemods.engine.nodes import (
    arguments,
    attribute_of,
    call_of,
    constant,
    guards,
    is_statement,
    last_name,
    parent,
    scope_of,
    statement_of,
)
from cfgx.codemods.engine.snippets import parameters

# In these, {name} is a piece of the set-up's state, or an import; see `_Names`.
_GLOBAL = "{micro_batch_size} * {accumulation_steps} * {torch}.distributed.get_world_size()"
_VALUES = {
    "device": "{get_current_device}()",
    "local_rank": 'int({os}.environ["LOCAL_RANK"])',
    "global_rank": "{torch}.distributed.get_rank()",
    "world_size": "{torch}.distributed.get_world_size()",
    "dp_world_size": "{torch}.distributed.get_world_size()",
    "data_parallel_group": "{torch}.distributed.group.WORLD",
    "optimizer": "{optimizer}",
    "basic_optimizer": "{optimizer}.optim",
    "lr_scheduler": "{lr_scheduler}",
    "training_dataloader": "{training_dataloader}",
    "micro_steps": "{micro_steps}",
    "global_steps": "{micro_steps} // {accumulation_steps}",
    "global_samples": "{micro_steps} // {accumulation_steps} * " + _GLOBAL,
}
_METHODS = {
    "gradient_accumulation_steps": "{accumulation_steps}",
    "train_micro_batch_size_per_gpu": "{micro_batch_size}",
    "train_batch_size": _GLOBAL,
    "is_gradient_accumulation_boundary": "({micro_steps} + 1) % {accumulation_steps} == 0",
    "fp16_enabled": '{precision} == "fp16"',
    "bfloat16_enabled": '{precision} == "bf16"',
    "zero_optimization_stage": "{zero_stage}",
    "zero_optimization": "{zero_stage} > 0",
    "zero_optimization_partition_weights": "{zero_stage} == 3",
    "gradient_clipping": "{max_norm}",
    "get_lr": '[group["lr"] for group in {optimizer}.param_groups]',
    "get_global_grad_norm": "{optimizer}.get_grad_norm()",
    "was_step_applied": "{micro_steps} % {accumulation_steps} == 0 and not {optimizer}.overflow",
    "wall_clock_breakdown": "False",
}
_CHECKPOINT_STATE = ("booster", "optimizer", "lr_scheduler", "accumulation_steps", "micro_steps")
_OF_THE_LOOP = ("backward", "step", "zero_grad")
_ONLY_HOUSEKEEPING = ("destroy", "tput_timer", "empty_partition_cache")
_STATELESS = ("device", "local_rank", "global_rank", "world_size", "dp_world_size", "data_parallel_group")
_OF_ANY_MODULE = frozenset(
    [
        "add_module",
        "apply",
        "bfloat16",
        "buffers",
        "children",
        "cpu",
        "cuda",
        "double",
        "eval",
        "float",
        "forward",
        "get_parameter",
        "get_submodule",
        "half",
        "load_state_dict",
        "module",
        "modules",
        "named_buffers",
        "named_children",
        "named_modules",
        "named_parameters",
        "parameters",
        "register_forward_hook",
        "register_forward_pre_hook",
        "requires_grad_",
        "state_dict",
        "to",
        "train",
        "training",
    ]
)
_OF_ANY_OPTIMIZER = frozenset({"param_groups", "defaults", "step", "backward", "zero_grad", "overflow"})
_LOOSE = (
    ast.Assign,
    ast.AnnAssign,
    ast.Call,
    ast.keyword,
    ast.If,
    ast.Return,
    ast.FormattedValue,
    ast.Dict,
    ast.Tuple,
)


@cache
def engine_names() -> frozenset[str]:
    lines = Path(__file__).with_name("engine_names.txt").read_text().splitlines()
    return frozenset(" ".join(lines[1:]).split())


def rewrite(engine: EngineCall) -> None:
    found = [each for use in engine.uses if (each := attribute_of(use))]
    stateful = {*_VALUES, *_METHODS, "backward", "step", "save_16bit_model", "save_fp16_model"} - set(
        _STATELESS
    )
    engine.on_model = any(each.attr in ("save_checkpoint", "load_checkpoint") for each in found)
    engine.choose_home([each.value for each in found if each.attr in stateful])
    for attribute in found:
        _of_engine(engine, attribute)
    for use in engine.uses:
        _probing(engine, use)
    for use in engine.optimizer_uses:
        _of_optimizer(engine, use)
    for use in engine.flow.uses(engine.call, (2,)):
        if (each := attribute_of(use)) and each.attr == "data_sampler":
            engine.change.replace(each, f"{operand(use)}.sampler")


def _probing(engine: EngineCall, use: ast.expr) -> None:
    """`hasattr(model, "backward")` would quietly turn false."""
    call = parent(use)
    if isinstance(call, ast.Call) and last_name(call.func) in ("hasattr", "getattr") and call.args[1:]:
        name = constant(call.args[1])
        if call.args[0] is use and isinstance(name, str) and name in engine_names() - {"module", "config"}:
            message = f"the script asks whether the model has {name}, which only DeepSpeed's engine has"
            engine.change.block(call, "engine-attribute", message, "Use it without asking, and run again.")
        elif call.args[0] is use and isinstance(name, str) and _is_forwarded(name):
            engine.change.replace(use, _holder(engine, use, name), neutral=True)


def _is_forwarded(name: str) -> bool:
    """The engine looks up on the model what it lacks itself. Booster's wrapper does not."""
    return name not in _OF_ANY_MODULE and not name.startswith("__")


def _holder(engine: EngineCall, use: ast.expr, name: str) -> str:
    """Code for the object that has the model's attribute. One that the script sets is on the wrapper."""
    is_certain = engine.is_certain(use)
    inner = f"{operand(use)}.module" if is_certain else f'getattr({code(use)}, "module", {code(use)})'
    members = filter(None, map(attribute_of, engine.uses))
    if any(each.attr == name and isinstance(each.ctx, ast.Store) for each in members):
        return f'({code(use)} if hasattr({code(use)}, "{name}") else {inner})'
    return inner


class _Names(dict[str, str]):
    """Fills the placeholders of a replacement's code, and imports what they name."""

    def __init__(self, engine: EngineCall, use: ast.expr) -> None:
        self.engine, self.use = engine, use

    def __missing__(self, name: str) -> str:
        if name == "get_current_device":
            return self.engine.change.symbol(self.use, f"colossalai.utils.{name}")
        if name in ("os", "torch"):
            return self.engine.change.package(self.use, name)
        return self.engine.state(self.use, name)


def _put(engine: EngineCall, node: ast.expr, use: ast.expr, template: str) -> None:
    new = template.format_map(_Names(engine, use))
    above = parent(node)
    bare = " " not in template or template[0] == "[" or (isinstance(above, _LOOSE) and call_of(node) is None)
    neutral = use is getattr(node, "value", None) and last_name(node) in _STATELESS
    engine.change.replace(node, new if bare else f"({new})", neutral=neutral)
    if "overflow" in template:
        engine.needs.add("overflow")


def _of_engine(engine: EngineCall, attribute: ast.Attribute) -> None:
    change, use, name, call = engine.change, attribute.value, attribute.attr, call_of(attribute)
    is_read = isinstance(attribute.ctx, ast.Load)
    is_model_config = name == "config" and not isinstance(parent(attribute), ast.Subscript)
    if name in _OF_ANY_MODULE or name.startswith("__") or (name in _OF_THE_LOOP and call):
        return
    if name not in engine_names() or is_model_config:
        if is_read:
            change.replace(attribute, f"{_holder(engine, use, name)}.{name}", neutral=True)
    elif name == "device" and not engine.is_certain(use):
        change.replace(attribute, f"next({operand(use)}.parameters()).device", neutral=True)
    elif name in _VALUES and is_read:
        _put(engine, attribute, use, _VALUES[name])
    elif name in _METHODS and call and not call.args:
        _put(engine, call, use, _METHODS[name])
    elif name in ("save_checkpoint", "load_checkpoint") and call:
        _checkpoint(engine, call, use, name)
    elif name in ("save_16bit_model", "save_fp16_model") and call and is_statement(call):
        _save_weights(engine, call, use)
    elif (
        name in _ONLY_HOUSEKEEPING
        and isinstance(statement := statement_of(attribute), ast.Expr)
        and _is_chain(statement.value, use)
    ):
        change.remove(attribute)
    elif name in ("train_batch", "eval_batch"):
        hint = "Migrate this job by hand, with HybridParallelPlugin and booster.execute_pipeline."
        change.block(attribute, "pipeline", "Booster cannot run a DeepSpeed pipeline", hint)
    else:
        hint = "Take it out of the script, and run again."
        change.block(attribute, "engine-attribute", f"Booster has nothing like the engine's {name}", hint)


def _is_chain(node: ast.expr, use: ast.expr) -> bool:
    while node is not use and isinstance(node, ast.Call | ast.Attribute):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node is use


def _checkpoint(engine: EngineCall, call: ast.Call, use: ast.expr, name: str) -> None:
    change, takes = engine.change, parameters(HELPERS, name)[1:]
    if strays := [each for each in arguments(call) if each not in takes]:
        message = f"Booster's checkpoints have nothing like {strays[0]}"
        change.block(call, "checkpoint", message, "Take that argument out, and run again.")
    engine.needs.update(_CHECKPOINT_STATE)
    words = [f"*{operand(each.value)}" if isinstance(each, ast.Starred) else code(each) for each in call.args]
    words += [
        f"{each.arg}={code(each.value)}" if each.arg else f"**{operand(each.value)}" for each in call.keywords
    ]
    change.replace(call, f"{change.helper(call, HELPERS, name)}({', '.join([code(use), *words])})")
    if name == "load_checkpoint":
        message = "Booster cannot load the checkpoints that DeepSpeed wrote"
        change.note(
            call, "checkpoint-format", message, "Export their weights with zero_to_fp32.py.", "warning"
        )


def _save_weights(engine: EngineCall, call: ast.Call, use: ast.expr) -> None:
    given, os = arguments(call, ("save_dir", "save_filename")), engine.change.package(call, "os")
    if "save_dir" not in given:
        engine.change.block(
            call, "checkpoint", "the folder is not written out here", "Write it out, and run again."
        )
        return
    folder = code(given["save_dir"])
    file = code(given["save_filename"]) if "save_filename" in given else '"pytorch_model.bin"'
    save = f"{engine.state(use, 'booster')}.save_model({code(use)}, {os}.path.join({folder}, {file}))"
    engine.change.replace_statement(call, f"{os}.makedirs({folder}, exist_ok=True)\n{save}")


def _of_optimizer(engine: EngineCall, use: ast.expr) -> None:
    change, attribute, above = engine.change, attribute_of(use), parent(use)
    inner = f'getattr({code(use)}, "optim", {code(use)})'
    call = parent(above) if isinstance(above, ast.keyword) else above
    if attribute is None:
        # PyTorch's schedulers refuse a wrapper.
        callee = engine.flow.name(call.func) if isinstance(call, ast.Call) else ""
        if (
            "lr_scheduler" in callee
            or "lr_schedules" in callee
            or (callee.startswith("transformers.") and "schedule" in callee)
        ):
            change.replace(use, inner, neutral=True)
    elif attribute.attr == "overflow":
        engine.needs.add("overflow")
    elif attribute.attr == "optimizer":
        change.replace(attribute, f"{operand(use)}.optim")
    elif attribute.attr in ("state_dict", "load_state_dict"):
        message = "Booster's optimizer is sharded, so every rank must make this call"
        change.todo(attribute, "optimizer-state", message, "Use booster.save_optimizer and load_optimizer.")
    elif attribute.attr not in _OF_ANY_OPTIMIZER:
        message = f"Booster's optimizer has no {attribute.attr}"
        if any(_fails_first(each, attribute) for each in map(attribute_of, engine.optimizer_uses) if each):
            change.todo(
                attribute, "optimizer-attribute", message, "Take it out; this path raises AttributeError."
            )
        else:
            change.block(
                attribute, "optimizer-attribute", message, "Take it out of the script, and run again."
            )


def _fails_first(read: ast.Attribute, attribute: ast.Attribute) -> bool:
    """Whether `read` raises by the time that `attribute` is reached. An assignment would not."""
    known = (*_OF_ANY_OPTIMIZER, "optimizer", "state_dict", "load_state_dict")
    if not isinstance(read.ctx, ast.Load) or read.attr in known or scope_of(read) is not scope_of(attribute):
        return False
    return read.lineno <= attribute.lineno and set(guards(read)) <= set(guards(attribute))
