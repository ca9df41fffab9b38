"""The Trainer's parallel degrees, sharding, offload and recompute, under both libraries' names."""

from __future__ import annotations

import math
from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.translator.arithmetic import compute, solve_layout
from cfgx.translator.paddle import common
from cfgx.translator.paddle.arguments import PaddleArguments

TENSOR = ("tensor_parallel_degree", "tensor_model_parallel_size")
PIPELINE = ("pipeline_parallel_degree", "pipeline_model_parallel_size")
SHARDING = ("sharding_parallel_degree", "sharding_parallel_size", "sharding_degree")
_CONTEXT = ("context_parallel_degree", "context_parallel_size")
_SEGMENTS = ("sep_parallel_degree", "sep_parallel_size")
_EXPERT = ("expert_parallel_degree", "expert_model_parallel_size")
_CHUNKS = ("virtual_pp_degree", "virtual_pipeline_model_parallel_size")
_OFFLOAD = ("offload_optim", "tensorwise_offload_optimizer")
_RECOMPUTE = ("recompute_granularity", "recompute_method", "recompute_num_layers", "no_recompute_layers")
STAGES = {"stage1": 1, "stage2": 2, "stage3": 3}


def degree(args: PaddleArguments, names: tuple[str, ...]) -> Any:
    return compute(lambda size: max(size or 1, 1), args.value(*names))


def sharding_words(args: PaddleArguments) -> Any:
    """The words of `sharding`. A file may give true for the first stage."""
    return compute(
        lambda text: ["stage1"] if text is True else str(text or "").split(), args.value("sharding")
    )


def read_layout(args: PaddleArguments) -> None:
    draft = args.draft
    common.read_world(args)
    if draft.get("parallel.world") == 1:
        why = "on one GPU the Trainer ignores every parallel degree"
        for names in (TENSOR, PIPELINE, SHARDING, _CONTEXT, _SEGMENTS, _EXPERT):
            args.mark("inert", why, *names)
            if isinstance(size := degree(args, names), int) and size > 1:
                args.warn(
                    args.first(*names), why, "Use more GPUs. Note that --gpus lists device ids, not a count."
                )
        args.mark("inert", why, "sharding", "sequence_parallel", *_CHUNKS)
    else:
        _read_degrees(args)
        _read_sharding(args)
    if any(args.value(name) is not False and name in args.stated for name in _OFFLOAD):
        place = compute(lambda *on: "cpu" if any(on) else "none", *map(args.value, _OFFLOAD))
        draft.put("offload.optimizer", place, *args.settings(*_OFFLOAD))
    _read_recompute(args)


def _read_degrees(args: PaddleArguments) -> None:
    draft = args.draft
    tensor = draft.put("parallel.tensor", degree(args, TENSOR), args.setting(*TENSOR))
    pipeline = draft.put("parallel.pipeline", degree(args, PIPELINE), args.setting(*PIPELINE))
    context = compute(int.__mul__, degree(args, _CONTEXT), degree(args, _SEGMENTS))
    context = draft.put("parallel.context", context, *args.behind(*_CONTEXT, *_SEGMENTS))
    if args.settings(*_EXPERT):
        draft.put("parallel.expert", degree(args, _EXPERT), args.setting(*_EXPERT))
    if pipeline == 1:
        args.mark(
            "inert",
            "the job has no pipeline parallelism",
            *_CHUNKS,
            "pipeline_parallel_config",
            "pp_recompute_interval",
        )
    elif args.settings(*_CHUNKS):
        draft.put("parallel.chunks", degree(args, _CHUNKS), args.setting(*_CHUNKS))
    if tensor == 1:
        args.mark("inert", "there is no tensor parallelism", "sequence_parallel", "tensor_parallel_config")
    elif "sequence_parallel" in args.stated:
        args.take("parallel.sequence", "sequence_parallel")
    # PaddleFormers takes the context ranks out of the sharding group.
    beside = degree(args, _SEGMENTS) if args.release == "formers" else context
    needed = compute(lambda *sizes: math.prod(sizes), tensor, pipeline, beside, degree(args, SHARDING))
    world = draft.get("parallel.world")
    if isinstance(needed, int) and isinstance(world, int) and world % needed:
        _settle_shortage(args, needed, world)
    solve_layout(draft)


def _settle_shortage(args: PaddleArguments, needed: int, world: int) -> None:
    draft, names = args.draft, (*SHARDING, *TENSOR, *PIPELINE, *_CONTEXT, *_SEGMENTS)
    stated = [each for each in args.settings(*names) if isinstance(each.value, int) and each.value > 1]
    spelled = " x ".join(f"{setting.name} {setting.value}" for setting in stated)
    if needed % world == 0 and common.may_have_more_nodes(args):
        reason = (
            f"{spelled} needs more than this node's {world} ranks, and the launch does not count its nodes"
        )
        draft.put("parallel.world", Unknown(reason, args.position(*names)))
        return
    if world % (needed // degree(args, SHARDING)):
        return  # the shared arithmetic refuses it
    message = f"the world size {world} is not a multiple of {spelled} = {needed}"
    hint = f"Use a multiple of {needed} GPUs, or lower a parallel degree."
    position = stated[0].position if stated else None
    about = tuple(setting.name for setting in stated)
    draft.report("error", "world-not-divisible", message, position, hint, about=about)
    draft.consistent = False


def _read_sharding(args: PaddleArguments) -> None:
    draft, words, ranks = args.draft, sharding_words(args), args.value(*SHARDING)
    behind = [args.setting("sharding"), *args.settings(*SHARDING)]
    if (unknown := first_unknown((words, ranks))) is not None:
        draft.put("sharding.stage", unknown, *behind)
        return
    stage, data = max((STAGES.get(word, 0) for word in words), default=0), draft.get("parallel.data")
    group = data if ranks is None or ranks < 0 else ranks
    if stage and isinstance(group, int) and group <= 1:
        why = "the Trainer drops sharding where its group has one rank"
        args.mark("inert", why, "sharding", *SHARDING, "sharding_parallel_config")
        if ranks == 1 and data != 1 and "sharding" in args.stated:
            args.warn("sharding", f"{args.spelled(*SHARDING)} is 1, and {why}", "Remove that degree.")
        return
    draft.put("sharding.stage", stage, *behind)
    if not stage:
        args.mark("inert", "nothing is sharded", "sharding_parallel_config")
        if isinstance(ranks, int) and ranks > 1:
            why = f"without {args.spelled('sharding')} no stage is chosen"
            args.warn(args.first(*SHARDING), why, "Give sharding a stage, or remove the degree.")
    elif isinstance(group, int) and isinstance(data, int) and group < data:
        note = (
            f"states are split over {group} ranks and replicated across the groups; elsewhere over all {data}"
        )
        draft.mark(draft.default("sharding group", group), "speed", note)
    if "offload" in words and stage > 1:
        common.put_offload(args, stage, "cpu", args.setting("sharding"))


def _read_recompute(args: PaddleArguments) -> None:
    granularity = args.value("recompute_granularity")
    on = args.value("recompute")
    if args.release == "formers" and "recompute" not in args.stated:
        on = compute(bool, granularity)
    if on in (False, None):
        args.draft.put("recompute.mode", "none", *args.behind("recompute"))
        args.mark(
            "inert",
            "activation recomputation is off",
            *_RECOMPUTE,
            "recompute_use_reentrant",
            "pp_recompute_interval",
        )
        return
    mode = compute(lambda _, kind: "full" if kind in ("full", None) else "selective", on, granularity)
    args.draft.put("recompute.mode", mode, *args.behind("recompute", "recompute_granularity"))
