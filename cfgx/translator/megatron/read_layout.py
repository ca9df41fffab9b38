"""Ranks and how they are split, sharding, offload and recompute."""

from __future__ import annotations

import math
import re
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.frameworks import megatron
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute, solve_layout
from cfgx.translator.megatron.arguments import MegatronArguments

if TYPE_CHECKING:
    from cfgx.job.launch import Launch

TENSOR = ("--tensor-model-parallel-size", "--model-parallel-size")
PIPELINE = "--pipeline-model-parallel-size"
STRATEGY = "--data-parallel-sharding-strategy"
STRATEGIES = ("no_shard", "optim", "optim_grads", "optim_grads_params")
PATTERN = ("--hybrid-layer-pattern", "--hybrid-override-pattern")
_MAX_STAGES = 100_000


def read_world(args: MegatronArguments, launch: Launch | None) -> None:
    draft = args.draft
    if launch is None or (isinstance(launch.world, Unknown) and draft.has("parallel.world")):
        return
    setting = draft.state("world size", launch.world, launch.world_position)
    world, per_node = draft.take("parallel.world", setting), launch.ranks_per_node
    if isinstance(per_node, int) and per_node > 0 and isinstance(world, int) and world % per_node == 0:
        draft.put("parallel.ranks_per_node", per_node, setting)


def read_parallelism(args: MegatronArguments) -> None:
    draft = args.draft
    tensor = _degree(args, "parallel.tensor", args.first(*TENSOR), 1)
    pipeline = _degree(args, "parallel.pipeline", PIPELINE, tensor)
    if args.flag("--encoder-pipeline-model-parallel-size"):
        name = "--encoder-pipeline-model-parallel-size"
        stages = compute(int.__add__, pipeline, args.value(name))
        draft.put("parallel.pipeline", stages, *args.stated(PIPELINE, name), how="encoder and decoder stages")
    sequence = False if tensor == 1 else args.value("--sequence-parallel")
    draft.put("parallel.sequence", sequence, *([] if tensor == 1 else args.stated("--sequence-parallel")))
    if tensor == 1:
        args.mark("inert", "switched off at tensor size 1", "--sequence-parallel")
    context = args.take("parallel.context", "--context-parallel-size", "--ds-sequence-parallel-size")
    if shards := args.stated("--tensor-parallel-num-sequence-shards"):
        inputs = (context, shards[0].value, tensor, sequence)
        context = compute(lambda cp, count, tp, split: cp * count // (tp if split else 1), *inputs)
        draft.put("parallel.context", context, *shards, how="context size x sequence shards")
    experts = ("--expert-model-parallel-size", "--moe-expert-parallel-size")
    if draft.has("model.experts") or not args.states_model:
        args.take("parallel.expert", *experts)
    else:
        args.mark("inert", "the model has no experts", *experts)
    _read_chunks(args, pipeline)
    solve_layout(draft)
    _check_experts(args)


def _check_experts(args: MegatronArguments) -> None:
    """Megatron's validation lets this pass, and its process groups then fail."""
    parallel, own = args.draft.plan.parallel, args.value("--expert-tensor-parallel-size")
    factors = (parallel.expert, parallel.tensor if own is None else own, parallel.pipeline)
    ranks = compute(lambda *sizes: math.prod(sizes), *factors)
    if (
        args.is_mds
        or (parallel.expert in (None, 1) and own is None)
        or not isinstance(ranks, int)
        or ranks < 1
    ):
        return
    if parallel.world is not None and parallel.world % ranks:
        tensor = TENSOR[0] if own is None else "--expert-tensor-parallel-size"
        names = ("--expert-model-parallel-size", tensor, PIPELINE)
        spelled = " x ".join(f"{name} {size}" for name, size in zip(names, factors, strict=True))
        message = f"world size {parallel.world} is not a multiple of {spelled} = {ranks}"
        position = args.position("--expert-model-parallel-size")
        args.refuse(
            "world-not-divisible",
            message,
            position,
            f"Lower the expert-parallel size, or use {-(-parallel.world // ranks) * ranks} GPUs.",
        )
        args.draft.consistent &= args.is_fork


def _degree(args: MegatronArguments, key: PlanKey, name: str, taken: Any) -> Any:
    """Old releases lower a degree to the ranks that are left, and do not say so."""
    draft, value, world = args.draft, args.value(name), args.draft.get("parallel.world")
    value = 1 if value is None else value
    room = world // taken if isinstance(world, int) and isinstance(taken, int) else 0
    if (
        not megatron.LOWERS_DEGREES.holds_in(args.release)
        or not isinstance(value, int)
        or not 0 < room < value
    ):
        return draft.put(key, value, args.setting(name))
    message = f"{name} {value} does not fit {world} GPUs; this release silently lowers it to {room}"
    draft.report("warning", "degree-lowered", message, args.position(name), "Check the number of GPUs.")
    return draft.put(key, room, args.setting(name), how=f"lowered from {value} to fit the number of GPUs")


def _read_chunks(args: MegatronArguments, pipeline: Any) -> None:
    per_chunk, count = "--num-layers-per-virtual-pipeline-stage", "--num-virtual-stages-per-pipeline-rank"
    layout, pattern = "--pipeline-model-parallel-layout", args.first(*PATTERN)
    if pipeline == 1:
        args.mark("inert", "the job has no pipeline parallelism", per_chunk, count, layout)
    elif args.flag(count):
        args.take("parallel.chunks", count)
    elif args.flag(per_chunk):
        ends = ("--account-for-embedding-in-pipeline-split", "--account-for-loss-in-pipeline-split")
        chunks = compute(
            lambda layers, stages, size, alone, *extra: (layers + sum(extra)) // (stages - alone) // size,
            args.draft.get("model.layers"),
            pipeline,
            args.value(per_chunk),
            *map(args.value, ("--standalone-embedding-stage", *ends)),
        )
        args.draft.put("parallel.chunks", chunks, args.setting(per_chunk), how="layers / stages / chunk size")
    elif args.flag(layout) or args.flag(pattern):
        name = args.first(layout, pattern)
        chunks = compute(lambda text, stages: max(1, _stages_in(text) // stages), args.value(name), pipeline)
        args.draft.put("parallel.chunks", chunks, how=f"the stages of {name}")


def _stages_in(layout: str) -> int:
    """`|` parts two stages, and `(...)*N` repeats what it encloses."""
    repeated = re.compile(r"\(([^()]*)\)\*(\d+)")
    bars = repeated.sub("", layout).count("|")
    bars += sum(group.count("|") * int(times) for group, times in repeated.findall(layout))
    return min(bars + 1, _MAX_STAGES)


def read_sharding(args: MegatronArguments) -> None:
    """Without DeepSpeed. Each switch shards at least as much as the next."""
    draft = args.draft
    own = args.first("--use-megatron-fsdp", "--use-custom-fsdp")
    names: tuple[str, ...] = ("--use-distributed-optimizer", own, "--use-torch-fsdp2")
    distributed, megatron_fsdp, torch_fsdp = map(args.value, names)
    stage: Any
    if args.value("--DDP-impl") == "FSDP":
        stage, names = 3, (*names, "--DDP-impl")
    elif megatron_fsdp is True:
        stage, names = compute(STRATEGIES.index, args.value(STRATEGY)), (*names, STRATEGY)
    elif torch_fsdp is True:
        stage = 3
    else:
        stage = compute(lambda on, *_: int(on), distributed, megatron_fsdp, torch_fsdp)
    if megatron_fsdp is False:
        args.mark("inert", "shards nothing without --use-megatron-fsdp", STRATEGY)
    draft.put("sharding.stage", stage, *args.behind(*names))

    offload, fraction = "--optimizer-cpu-offload", "--optimizer-offload-fraction"
    device = compute(
        lambda on, share: "cpu" if on and share else "none", *map(args.value, (offload, fraction))
    )
    if args.value(offload) is False:
        args.mark("inert", f"offloads nothing without {offload}", fraction)
        return
    draft.put("offload.optimizer", device, *args.stated(offload, fraction))
    draft.link("offload.optimizer", *args.stated("--use-precision-aware-optimizer"))
    if args.value(fraction) not in (0, 1):
        args.take("offload.fraction", fraction)


def read_recompute(args: MegatronArguments) -> None:
    draft = args.draft
    granularity, method, layers = "--recompute-granularity", "--recompute-method", "--recompute-num-layers"
    old = ("--checkpoint-activations", "--activations-checkpoint-method")
    whole, old_method, selective = map(args.value, (*old, "--recompute-activations"))
    mode: Any = compute(lambda name: name or "none", args.value(granularity))
    if whole is True or isinstance(old_method, str):
        mode = "full"
    elif (unknown := first_unknown([whole, old_method, selective])) is not None:
        mode = unknown
    elif selective is True:
        if mode == "full":
            args.mark("inert", "--recompute-activations overrides it", granularity)
        mode = "selective"
    draft.put("recompute.mode", mode, *args.behind(granularity, *old, "--recompute-activations"))

    sizes = (layers, "--checkpoint-num-layers", "--activations-checkpoint-num-layers")
    if mode in ("none", "selective"):
        args.mark("inert", "whole layers are not recomputed", method, *sizes)
    elif "block" in (args.value(method), old_method) or args.value(args.first(*sizes)) not in (None, 1):
        note = "every layer is recomputed on its own instead; speed and memory differ"
        args.mark("speed", note, method, *sizes)
    else:
        draft.link("recompute.mode", *args.stated(method, *sizes))
