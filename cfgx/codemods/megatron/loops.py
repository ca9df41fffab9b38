"""A script that owns its loop: every name of Megatron's in it is replaced, or none is."""

from __future__ import annotations

import ast
from collections.abc import Callable, Iterator

from cfgx.codemods.engine.changes import CodeChange
from cfgx.codemods.engine.module import Module, imported_name
from cfgx.codemods.engine.nodes import arguments, call_of, has_spread, is_statement, parent
from cfgx.codemods.engine.project import Project
from cfgx.codemods.megatron.constructions import SCHEDULERS
from cfgx.codemods.megatron.names import IMPORTS, hands_over, own_modules, references, short
from cfgx.codemods.megatron.parallel_state import START, is_state, rewrite_state
from cfgx.codemods.megatron.stepping import HINT, STEPS, SYNC, OwnLoopJob, rewrite_stepping

_SCHEDULE = "get_forward_backward_func"
_SCHEDULE_ARGUMENTS = frozenset(
    {"forward_step_func", "data_iterator", "model", "num_microbatches", "forward_only"}
    | {"seq_length", "micro_batch_size", "decoder_seq_length"}
)
_OPTIMIZER_SETTINGS = frozenset(
    {"optimizer", "lr", "min_lr", "weight_decay", "decoupled_weight_decay", "clip_grad"}
    | {"adam_beta1", "adam_beta2", "adam_eps", "sgd_momentum"}
)
# Each config's keywords that have no bearing on the arithmetic of a model made of torch's layers.
_PLAIN_CONFIGS = {
    "TransformerConfig": frozenset(
        {"num_layers", "hidden_size", "num_attention_heads", "ffn_hidden_size", "use_cpu_initialization"}
        | {"pipeline_dtype", "finalize_model_grads_func"}
    ),
    "DistributedDataParallelConfig": frozenset(
        {"grad_reduce_in_fp32", "overlap_grad_reduce", "bucket_size", "check_for_nan_in_grad"}
    ),
}
_OFF_BY_DEFAULT = ("fp16", "bf16", "use_distributed_optimizer", "overlap_param_gather")
_STEPPING = ("DistributedDataParallel", "get_megatron_optimizer")
_MAX_NAMED = 4


def rewrite_loops(project: Project, target: str) -> Iterator[CodeChange]:
    seen: set[str] = set()
    for module in own_modules(project, (".backward(", _SCHEDULE), ".step("):
        if module.path in seen or "step" not in module.calls:
            continue
        if not ("backward" in module.calls or _SCHEDULE in module.calls):
            continue
        paths = project.below(*project.above(module.path))
        users = own_modules(project, IMPORTS, among=paths)
        names = {node: name for user in users for node, name in references(user).items()}
        names = {n: name for n, name in names.items() if not (short(name) in SCHEDULERS and call_of(n))}
        if names and not any(map(hands_over, users)):
            seen.update(paths)
            modules = own_modules(project, among=sorted(paths))
            yield _rewrite(CodeChange(project, module.calls["step"][0]), modules, names, target)


def _rewrite(
    change: CodeChange, modules: list[Module], names: dict[ast.expr, str], target: str
) -> CodeChange:
    job = OwnLoopJob(change, modules, {node: short(name) for node, name in names.items()})
    # Names alone come first: following values through a copy of Megatron takes long.
    _refuse_others(job, lambda node: _has_counterpart(job.names[node]))
    if not change.blocked:
        _refuse_others(job, lambda node: _rewrite_name(change, node, job.names[node]))
    if not change.blocked and not job.calls(START):
        change.block(change.anchor, "model-parallel", "the job is not seen to set its parallel degrees", HINT)
    if not change.blocked:
        rewrite_stepping(job, target)
    return change


def _has_counterpart(name: str) -> bool:
    others = (SYNC, _SCHEDULE, "encoder_or_decoder", "print_rank_0", "OptimizerConfig")
    return name in (*others, *_STEPPING, *_PLAIN_CONFIGS) or is_state(name)


def _refuse_others(job: OwnLoopJob, accept: Callable[[ast.expr], bool]) -> None:
    for module in job.modules:
        own = references(module)
        left = [node for node in own if node in job.names and not accept(node)]
        stars = [a for a in module.aliases if a.name == "*" and imported_name(a).startswith("megatron.")]
        if left or stars:
            listed = sorted({job.names[node] for node in left}) or ["*"]
            shown = ", ".join(listed[:_MAX_NAMED])
            if len(listed) > _MAX_NAMED:
                shown += " and more"
            hint = "Build the model from torch's or Transformers' layers, replace these, and run again."
            job.change.block((left or stars)[0], "megatron-only", f"only Megatron has {shown}", hint)
        elif own:
            job.change.retire(module, "megatron")


def _rewrite_name(change: CodeChange, node: ast.expr, name: str) -> bool:
    call = call_of(node)
    if name == SYNC:
        return _drop_sync(change, node)
    if name == "encoder_or_decoder":
        change.replace(node, "None")
        return True
    if call is None or has_spread(call):
        return False
    if name == "print_rank_0" and len(call.args) == 1 and not call.keywords:
        change.edit_call(call, change.support(call, STEPS, "print_on_first_rank"))
    elif name == _SCHEDULE and not arguments(call) and not call.args:
        for run in filter(None, map(call_of, change.project.flow.uses(call))):
            if run.args or has_spread(run) or not _SCHEDULE_ARGUMENTS.issuperset(arguments(run)):
                change.block(run, "megatron-only", "this call asks for more than a micro-batch loop", HINT)
        change.replace(call, change.support(call, STEPS, "forward_backward"))
    elif name == "OptimizerConfig":
        _rewrite_config(change, call, change.support(call, STEPS, "OptimizerSettings"), _OPTIMIZER_SETTINGS)
    elif name in _PLAIN_CONFIGS:
        _rewrite_config(change, call, change.symbol(call, "types.SimpleNamespace"), _PLAIN_CONFIGS[name])
    else:
        return name in _STEPPING or rewrite_state(change, call, name)
    return True


def _drop_sync(change: CodeChange, node: ast.expr) -> bool:
    """The targets average the gradients in the backward pass."""
    call, above = call_of(node), parent(node)
    if call and is_statement(call) and len(call.args) + len(call.keywords) == 1:
        change.remove(call)
    elif isinstance(above, ast.keyword | ast.Assign):
        change.replace(node, "None")
    else:
        return False
    return True


def _rewrite_config(change: CodeChange, call: ast.Call, new: str, allowed: frozenset[str]) -> None:
    flow, given = change.project.flow, arguments(call)
    idle = [name for name in _OFF_BY_DEFAULT if name in given and flow.value(given[name]) is False]
    assigned = [
        above.attr
        for use in flow.uses(call)
        if isinstance(above := parent(use), ast.Attribute) and isinstance(above.ctx, ast.Store)
    ]
    others = sorted({*given, *assigned} - allowed - (set(idle) - set(assigned)))
    if others or call.args:
        message = f"{', '.join(others) or 'a positional argument'} is not carried over in a script's own loop"
        change.block(call, "megatron-only", message, HINT)
    change.edit_call(call, new, drop=idle)
