"""Parallelism, sharding, offload and recompute."""

from __future__ import annotations

from math import gcd

from cfgx.schemas.key_types import PlanKey
from cfgx.translator.layout import refit
from cfgx.translator.megatron.read_layout import PATTERN, PIPELINE, STRATEGIES, STRATEGY, TENSOR
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.output import Keys, Layout

_GROUP = "PARALLEL"
_CONNECTIONS = "CUDA_DEVICE_MAX_CONNECTIONS"
_LAYOUT = "--pipeline-model-parallel-layout"
_OWN_SPLIT = (
    _LAYOUT,
    *PATTERN,
    "--decoder-first-pipeline-num-layers",
    "--decoder-last-pipeline-num-layers",
    "--account-for-embedding-in-pipeline-split",
    "--account-for-loss-in-pipeline-split",
)


def write_layout(script: MegatronScript) -> Layout:
    output, plan = script.output, script.plan
    tensor, pipeline, context = (
        plan.get("parallel.tensor"),
        plan.get("parallel.pipeline"),
        plan.get("parallel.context"),
    )
    output.exact(("parallel.world", "parallel.ranks_per_node", "parallel.data"), "torchrun")
    output.exact("batch.micro", "--micro-batch-size")
    output.exact("batch.accumulation", "--global-batch-size")
    fitting = script.tensor = gcd(tensor, plan.model.heads or tensor)
    stages = min(pipeline, plan.model.layers or pipeline)
    script.add(_GROUP, TENSOR[0], fitting, keys="parallel.tensor")
    script.add(_GROUP, PIPELINE, stages, keys="parallel.pipeline")
    if fitting != tensor:
        output.manual(
            "parallel.tensor", TENSOR[0], f"lowered to {fitting}, which divides the attention heads"
        )
    if stages != pipeline:
        output.manual("parallel.pipeline", PIPELINE, f"lowered to {stages}, the number of layers")
    if plan.parallel.tensor_mode != "1d" and tensor > 1:
        output.manual("parallel.tensor_mode", TENSOR[0], "Megatron splits tensors in one dimension only")
    if context > 1:
        script.add(_GROUP, "--context-parallel-size", context, keys="parallel.context")
        script.drop("--tensor-parallel-num-sequence-shards")
    ranks = fitting * stages * (context if script.has("--context-parallel-size") else 1)
    layout = refit(output, ranks, "Megatron cannot split this model as far")
    _write_sequence(script, fitting)
    _write_stages(script, stages, layout)
    _write_experts(script, layout, fitting * stages)
    return layout


def _write_sequence(script: MegatronScript, tensor: int) -> None:
    plan, output = script.plan, script.output
    has_experts = plan.model.experts is not None or (plan.parallel.expert or 1) > 1
    if tensor > 1 and plan.parallel.sequence:
        script.add(_GROUP, "--sequence-parallel", keys="parallel.sequence")
    elif tensor > 1 and has_experts:
        script.add(_GROUP, "--sequence-parallel")
        output.manual("parallel.sequence", "--sequence-parallel", "experts need it under tensor parallelism")
    elif plan.parallel.sequence is not False:
        output.manual("parallel.sequence", None, "left off; activations may take more memory")
        script.drop("--tp-comm-overlap")


def _write_stages(script: MegatronScript, stages: int, layout: Layout) -> None:
    plan, chunks, layers = script.plan, script.plan.parallel.chunks, script.plan.model.layers
    if script.has(_LAYOUT, *PATTERN):
        script.output.exact("parallel.chunks", _LAYOUT if script.has(_LAYOUT) else PATTERN[0])
        return
    uneven = layers is not None and layers % stages != 0 and not script.has(*_OWN_SPLIT)
    if layers is not None and uneven:
        each = -(-layers // stages)
        if each * (stages - 1) >= layers:
            each -= 1
        script.add(_GROUP, "--decoder-last-pipeline-num-layers", layers - each * (stages - 1))
    if chunks == 1:
        return
    sizes = [size for _, size in plan.batch.ramp or ()] or [plan.get("batch.global")]
    counts = [size // (layout.micro * layout.data) for size in sizes]
    if chunks is None:
        obstacle = "" if script.keep(_GROUP, "--num-layers-per-virtual-pipeline-stage") else "it is not known"
    elif stages == 1:
        obstacle = "the job has no pipeline parallelism"
    elif layers and layers % (stages * chunks) and (uneven or not script.has(*_OWN_SPLIT)):
        obstacle = f"{layers} layers do not make {stages * chunks} equal chunks"
    elif any(n % stages for n in counts) and not script.has(
        "--microbatch-group-size-per-virtual-pipeline-stage"
    ):
        obstacle = f"the micro-batches of a step are not a multiple of {stages}"
    else:
        obstacle = ""
        script.add(_GROUP, "--num-virtual-stages-per-pipeline-rank", chunks, keys="parallel.chunks")
    if obstacle:
        script.output.manual(
            "parallel.chunks", None, f"not interleaved, as {obstacle}; the pipeline bubble may grow"
        )


def _write_experts(script: MegatronScript, layout: Layout, model_ranks: int) -> None:
    size, flag = script.plan.parallel.expert, "--expert-model-parallel-size"
    if size == 1:
        return
    fitting = size
    if size is not None and not script.has("--expert-tensor-parallel-size"):
        fitting = gcd(size, layout.world // model_ranks, script.plan.model.experts or size)
    if fitting is None or fitting == size:
        script.put(_GROUP, flag, "parallel.expert")
    else:
        script.add(_GROUP, flag, fitting)
        script.output.manual(
            "parallel.expert", flag, f"lowered to {fitting}, which divides ranks and experts"
        )


def write_memory(script: MegatronScript, *, coupled: bool) -> None:
    """Call it once the optimizer is written. `coupled`: entry.py may couple the decay."""
    offloads = _write_offload(script, coupled)
    _write_sharding(script, offloads)
    _write_recompute(script)
    parallel = script.plan.parallel
    if script.has("--use-megatron-fsdp", "--use-torch-fsdp2"):
        script.preamble.append(f"unset {_CONNECTIONS}  # FSDP refuses the value 1")
    elif parallel.tensor != 1 or parallel.context != 1:
        script.preamble.append(f"export {_CONNECTIONS}=1")


def _write_offload(script: MegatronScript, coupled: bool) -> bool:
    output, offload, flag = script.output, script.plan.offload, "--optimizer-cpu-offload"
    if offload.parameters != "none":
        output.manual(
            "offload.parameters",
            None,
            "Megatron keeps the parameters on the GPU, which needs more GPU memory",
        )
    if offload.path is not None:
        output.manual("offload.path", None, "Megatron does not offload to NVMe")
    if offload.optimizer == "none":
        return False
    keys: Keys = ("offload.optimizer", "offload.fraction")
    if coupled or script.plan.optimizer.name in ("sgd", "lion") or not script.offers(flag):
        output.manual(keys, None, "Megatron offloads only AdamW, so the optimizer's state stays on the GPU")
        return False
    script.add(_GROUP, flag, keys=keys)
    script.add(_GROUP, "--use-precision-aware-optimizer")
    if offload.fraction != 1:
        script.offer(_GROUP, "--optimizer-offload-fraction", "offload.fraction")
    if offload.optimizer == "nvme":
        output.manual(
            "offload.optimizer",
            flag,
            "it is offloaded to host memory instead of NVMe, which needs more host memory",
        )
    return True


def _write_sharding(script: MegatronScript, offloads: bool) -> None:
    output, plan = script.output, script.plan
    key: PlanKey = "sharding.stage"
    stage, distributed = plan.get(key), "--use-distributed-optimizer"
    torch_fsdp_fits = plan.model.tied is False and plan.precision.dtype != "fp16" and not output.continues
    if stage == 3 and torch_fsdp_fits and script.keep(_GROUP, "--use-torch-fsdp2", key):
        return
    obstacle = _fsdp_obstacle(script, offloads)
    own = any(name in script.source for name in ("--use-megatron-fsdp", "--use-custom-fsdp"))
    if (stage >= 2 or own) and not obstacle:
        if "--ckpt-format" in script.source and script.source["--ckpt-format"].value != "fsdp_dtensor":
            script.drop("--ckpt-format")
        script.add(_GROUP, "--use-megatron-fsdp")
        script.add(_GROUP, STRATEGY, STRATEGIES[stage], keys=key)
        script.add(_GROUP, "--ckpt-format", "fsdp_dtensor")
        return
    if own:
        script.drop("--ckpt-format")
    if stage and plan.optimizer.name == "sgd":
        output.manual(key, None, "Megatron does not shard SGD, so each rank holds the whole state")
    elif stage or offloads:
        script.add(_GROUP, distributed, keys=key)
        if stage >= 2:
            whole = "gradients" if stage == 2 else "gradients and parameters"
            output.manual(key, distributed, f"stage 1, as {obstacle}; each rank holds whole {whole}")
        elif stage == 0:
            output.manual(key, distributed, "stage 1, which Megatron's offload needs; it takes less memory")


def _fsdp_obstacle(script: MegatronScript, offloads: bool) -> str:
    """Megatron accepts the first three with its FSDP, and then crashes."""
    plan = script.plan
    excluded = {
        "a pipeline": plan.parallel.pipeline != 1,
        "offload": offloads,
        "fp16": plan.precision.dtype == "fp16",
        "this optimizer": plan.optimizer.name in ("sgd", "lion"),
        "a converted checkpoint": script.output.continues,
        "this release": not script.offers("--use-megatron-fsdp"),
    }
    return next((f"Megatron-FSDP does not work with {what}" for what, met in excluded.items() if met), "")


def _write_recompute(script: MegatronScript) -> None:
    mode = script.plan.recompute.mode
    if mode is None:
        script.output.manual(
            "recompute.mode", None, "left off, as it is not known; activations may take more memory"
        )
    elif mode != "none":
        script.add(_GROUP, "--recompute-granularity", mode, keys="recompute.mode")
    if mode == "full":
        script.add(_GROUP, "--recompute-method", "uniform")
        script.add(_GROUP, "--recompute-num-layers", 1)
    if mode != "full" or script.tensor == 1:
        script.drop("--distribute-saved-activations")
