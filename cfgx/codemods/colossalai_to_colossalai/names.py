"""Where the names of older ColossalAI releases are now, and the imports that follow them."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Container
from functools import cache

from cfgx.codemods.engine.changes import CodeChange, aliased
from cfgx.codemods.engine.module import Module, bound_name, imported_name
from cfgx.codemods.engine.nodes import parent

LEGACY = "colossalai.legacy"
GONE = ""
_TO_LEGACY = """
    amp builder communication constants context core engine global_variables registry trainer utils
    get_default_parser nn._ops nn.metric nn.loss nn.parallel
    nn.layer.base_layer nn.layer.colossalai_layer nn.layer.vanilla nn.layer.wrapper nn.layer.parallel_1d
    nn.layer.parallel_2d nn.layer.parallel_2p5d nn.layer.parallel_3d nn.layer.parallel_sequence
    pipeline.layer_spec pipeline.middleware pipeline.pipelinable pipeline.pipeline_process_group pipeline.rpc
    zero.init_ctx zero.shard_utils zero.sharded_model zero.sharded_optim zero.sharded_param
"""
_LAYERS = """
    Accuracy CheckpointModule Classifier CrossEntropyLoss Dropout DropPath Embedding LayerNorm Linear
    PatchEmbedding PipelineSharedModuleWrapper WrappedDropout WrappedDropPath
    Linear1D Linear1D_Col Linear1D_Row
"""
_STAYED = """
    amp.naive_amp.grad_scaler amp.naive_amp.mixed_precision_mixin amp.naive_amp.mixed_precision_optimizer
    context.Config context.ConfigException context.config context.singleton_meta
    utils.MultiTimer utils.TensorDetector utils.Timer utils._cast_float utils.common utils.conditional_context
    utils.disposable utils.ensure_path_exists utils.free_storage utils.get_current_device utils.is_ddp_ignored
    utils.get_non_persistent_buffers_set utils.memory utils.model.utils utils.multi_tensor_apply
    utils.multi_tensor_applier utils.rank_recorder utils.safetensors utils.set_seed utils.tensor_detector
    utils.timer
"""
_REMOVED = """
    gemini nn.parallel.ZeroDDP nn.parallel.data_parallel.ZeroDDP zero.ZeroDDP zero.gemini.ZeroDDP utils.model
    zero.ColoInitContext zero.gemini.ColoInitContext zero.post_process_colo_init_ctx
    builder.build_pipeline_model
    nn.optimizer.ColossalaiOptimizer nn.optimizer.colossalai_optimizer nn.parallel.ColoDDP nn.parallel.layers
    nn.parallel.data_parallel tensor.ProcessGroup tensor.ComputePattern tensor.ComputeSpec tensor.ShardSpec
    tensor.ReplicaSpec tensor.ColoTensorSpec tensor.TensorSpec tensor.ParallelAction tensor.distspec
    tensor.DistSpecManager
"""
_RENAMED = {
    "utils.cuda.get_current_device": "utils.get_current_device",
    "utils.device.get_current_device": "utils.get_current_device",
    "nn.parallel.GeminiDDP": "zero.GeminiDDP",
    "nn.parallel.gemini_parallel.GeminiDDP": "zero.GeminiDDP",
    "nn.parallel.zero_model_wrapper": "zero.zero_model_wrapper",
    "nn.parallel.zero_optim_wrapper": "zero.zero_optim_wrapper",
    "nn.parallel.utils.get_static_torch_model": "zero.get_static_torch_model",
    "nn.optimizer.gemini_optimizer.GeminiAdamOptimizer": "zero.GeminiAdamOptimizer",
    "nn.optimizer.zero_optimizer.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.zero_optimizer.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.gemini.ZeroOptimizer": "zero.GeminiOptimizer",
    "zero.sharded_optim.LowLevelZeroOptimizer": "zero.LowLevelZeroOptimizer",
    "zero.legacy": "legacy.zero",
    "pipeline.utils.partition_uniform": "legacy.pipeline.utils.partition_uniform",
    "initialize.initialize": "legacy.initialize",
    "initialize.get_default_parser": "legacy.get_default_parser",
}
_HOMES = (
    {name: f"legacy.{name}" for name in _TO_LEGACY.split()}
    | {f"{home}.{name}": f"legacy.nn.{name}" for name in _LAYERS.split() for home in ("nn", "nn.layer")}
    | {name: name for name in (*_STAYED.split(), "nn.loss.MoeLoss")}
    | dict.fromkeys(_REMOVED.split(), GONE)
    | _RENAMED
)


@cache
def current(qualified: str) -> str:
    """Today's name for one of any release; GONE if nothing does its work now."""
    package, *parts = qualified.split(".")
    if package != "colossalai" or parts in (["utils"], ["context"]):
        return qualified
    if parts == ["initialize"]:
        return f"{LEGACY}.initialize"
    for length in range(len(parts), 0, -1):
        home = _HOMES.get(".".join(parts[:length]))
        if home is not None:
            return home and ".".join((package, home, *parts[length:]))
    return qualified


def needs_gpc(name: str) -> bool:
    """Whether something, by today's name, may rely on what the legacy launch sets up."""
    free = ("amp.AMP_TYPE", "amp.amp_type", "registry", "zero.shard_utils")
    return name.startswith(LEGACY) and not name.removeprefix(f"{LEGACY}.").startswith(free)


def move_imports(
    change: CodeChange, module: Module, home: Callable[[str], str], rewritten: Container[ast.AST] = ()
) -> None:
    """Import each of ColossalAI's names from where `home` says, but for what is already `rewritten`."""
    flow = change.project.flow
    statements = dict.fromkeys(
        parent(alias) for alias in module.aliases if imported_name(alias).split(".")[0] == "colossalai"
    )
    for statement in statements:
        assert isinstance(statement, ast.Import | ast.ImportFrom)
        _move_statement(change, statement, home)
    for node, name in flow.references(module, "colossalai"):
        first = node
        while isinstance(first, ast.Attribute):
            first = first.value
        start = flow.name(first)
        new = home(name)
        is_done = any(each in rewritten for each in ast.walk(node))
        if new and not is_done and new != home(start) + name.removeprefix(start):
            _move_reference(change, node, name, home)


def _move_reference(change: CodeChange, node: ast.expr, name: str, home: Callable[[str], str]) -> None:
    """A dotted name whose first part stays: the shortest piece of it that moved is imported."""
    while isinstance(node, ast.Attribute):
        owner = name.rpartition(".")[0]
        is_member = owner.rpartition(".")[2][:1].isupper() or owner.endswith("global_context")
        if not is_member:
            break
        node, name = node.value, owner
    change.replace(node, change.symbol(node, home(name)))


def _move_statement(
    change: CodeChange, statement: ast.Import | ast.ImportFrom, home: Callable[[str], str]
) -> None:
    is_from = isinstance(statement, ast.ImportFrom)
    old = [imported_name(alias) if is_from else alias.name for alias in statement.names]
    new = [home(name) for name in old]
    if old == new:
        return
    lines: dict[str, list[str]] = defaultdict(list)
    for alias, before, after in zip(statement.names, old, new, strict=True):
        package, _, name = after.rpartition(".")
        if not is_from and (before == after or not alias.asname):
            lines["import"].append(ast.unparse(alias) if before == after else "colossalai")
        elif after:
            local = bound_name(alias)
            lines[f"from {package} import"].append(aliased(name, local))
    change.replace_statement(
        statement, "\n".join(f"{head} {', '.join(rest)}" for head, rest in lines.items())
    )
