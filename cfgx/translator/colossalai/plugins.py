"""What each plugin's arguments mean: layout, sharding, offload, precision and clipping."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks.colossalai import MOE_LOWERS_ZERO_STAGE
from cfgx.schemas.keys import schema
from cfgx.schemas.plan_keys import NO_LIMIT
from cfgx.syntax.python.values import Call, Symbol, in_words, is_starred, render, settle
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai.layout import FSDP, GEMINI, HYBRID, LOW_LEVEL, MOE
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments, bind
from cfgx.translator.reading import Setting

DTYPES = {
    "torch.float16": "fp16", "torch.half": "fp16", "torch.bfloat16": "bf16",
    "torch.float32": "fp32", "torch.float": "fp32",
}  # fmt: skip
SHARES_TENSOR_RANKS = ("split_gather", "ring")
_SCALE = (
    "initial_scale",
    "min_scale",
    "growth_interval",
    "hysteresis",
    "max_scale",
    "growth_factor",
    "backoff_factor",
)
_FRACTIONS = ("shard_param_frac", "offload_optim_frac", "offload_param_frac")
_ONLY_AUTO = ("warmup_non_model_data_ratio", "steady_cuda_cap_ratio", "gpu_margin_mem_ratio")
_ONLY_PIPELINE = (
    "num_microbatches", "microbatch_size", "pp_style", "num_model_chunks", "scheduler_nodes",
    "num_layers_per_stage", "enable_metadata_cache", "overlap_p2p",
)  # fmt: skip
_ONLY_ZERO = (
    "cpu_offload",
    "zero_bucket_size_in_m",
    "communication_dtype",
    "overlap_communication",
    "overlap_allgather",
)
_ONLY_DDP = (
    "broadcast_buffers", "ddp_bucket_cap_mb", "find_unused_parameters", "check_reduction",
    "gradient_as_bucket_view", "static_graph",
)  # fmt: skip
_FSDP_STAGES = {
    "FULL_SHARD": 3,
    "HYBRID_SHARD": 3,
    "SHARD_GRAD_OP": 2,
    "_HYBRID_SHARD_ZERO2": 2,
    "NO_SHARD": 0,
}


def arguments_of(draft: Draft, call: Call, without: tuple[str, ...] = ()) -> CallArguments:
    bound = bind(call, "colossalai", call.method, draft.release)
    for name in without:
        bound.pop(name, None)
    spread = [*call.spread, *filter(is_starred, call.args)]
    hidden = (
        Unknown(f"it may come from {in_words(spread[0], 'unpacked arguments')}", call.position)
        if spread
        else None
    )
    return arguments_from(draft, call.method, bound, hidden)


def arguments_from(draft: Draft, owner: str, values: Table, hidden: Unknown | None = None) -> CallArguments:
    plain = settle(values)
    plain.update(
        {
            name: value.name
            for name, value in values.items()
            if isinstance(value, Symbol) and value.name in DTYPES
        }
    )
    return CallArguments(draft, owner, "colossalai", owner, plain, draft.release, hidden)


def option(arguments: CallArguments, name: str, absent: Any) -> Setting:
    """An argument that not every release has; `absent` is what those without it do."""
    return arguments[name] if arguments.takes(name) else arguments.default(name, absent)


def read_plugin(draft: Draft, call: Call) -> CallArguments:
    """Put all that the plugin decides. DDP leaves precision and clipping to the script."""
    chosen = draft.state(call.method, call.name, call.position)
    draft.link("sharding.stage", chosen)
    arguments = arguments_of(draft, call)
    if call.method == LOW_LEVEL:
        draft.take("sharding.stage", arguments["stage"])
        put_cpu_offload(draft, arguments["cpu_offload"])
    elif call.method == GEMINI:
        read_placement(draft, arguments, chosen)
        _read_gemini_tensor(draft, arguments)
    elif call.method in (HYBRID, MOE):
        _read_hybrid(draft, arguments)
    elif call.method == FSDP:
        _read_fsdp(draft, call, arguments, chosen)
    else:
        draft.put("sharding.stage", 0, chosen)
    if call.method in (LOW_LEVEL, GEMINI, HYBRID, MOE):
        draft.take("precision.dtype", option(arguments, "precision", "fp16"))
        read_master_weights(draft, arguments)
        read_scale(draft, arguments)
        read_clipping(draft, arguments, "max_norm")
        _report_partial_norm(draft, arguments)
    _note_fsdp_options(draft, arguments)
    return arguments


def put_cpu_offload(draft: Draft, setting: Setting) -> None:
    draft.put("offload.optimizer", compute(lambda on: "cpu" if on else "none", setting.value), setting)


def read_placement(
    draft: Draft, arguments: CallArguments, chosen: Setting, policy: Setting | None = None
) -> None:
    policy = policy or arguments["placement_policy"]
    if policy.value != "static":
        on_host = compute(lambda name: "none" if name == "cuda" else "cpu", policy.value)
        draft.put("sharding.stage", 3, chosen)
        draft.put("offload.optimizer", on_host, policy)
        draft.put("offload.parameters", on_host, policy)
        if policy.value in ("auto", "const"):
            policy.note = "Gemini offloads only what does not fit on the GPU; cfgx reads this as full offload"
        if not isinstance(policy.value, Unknown):
            arguments.ignore('it applies to placement_policy="static" only', *_FRACTIONS)
        return
    arguments.ignore('it applies to placement_policy="auto" only', *_ONLY_AUTO)
    shard = option(arguments, "shard_param_frac", 1.0)
    state = option(arguments, "offload_optim_frac", 0.0)
    weights = option(arguments, "offload_param_frac", 0.0)
    draft.put("sharding.stage", compute(lambda share: 3 if share > 0 else 2, shard.value), shard, chosen)
    draft.put(
        "offload.optimizer", compute(lambda share: "cpu" if share > 0 else "none", state.value), state, policy
    )
    if state.value != 0:
        draft.take("offload.fraction", state)
    heeded = compute(lambda *shares: all(share == 1 for share in shares), shard.value, state.value)
    if weights.value != 0 and heeded is False:
        arguments.ignore("Gemini ignores it unless the other two fractions are 1", "offload_param_frac")
    elif weights.value != 0:
        device = compute(lambda share, _: "cpu" if share > 0 else "none", weights.value, heeded)
        draft.put("offload.parameters", device, weights)
    else:
        draft.put("offload.parameters", "none", weights)


def _read_gemini_tensor(draft: Draft, arguments: CallArguments) -> None:
    tensor = draft.take("parallel.tensor", option(arguments, "tp_size", 1))
    if tensor == 1:
        shardformer = ("all_optimization", "fused_normalization", "flash_attention", "jit_fused")
        names = (f"enable_{name}" for name in (*shardformer, "sequence_parallelism", "sequence_overlap"))
        arguments.ignore("Gemini applies it only with tp_size above 1", *names)
    else:
        sequence = option(arguments, "enable_sequence_parallelism", False)
        draft.put("parallel.sequence", compute(bool, sequence.value), sequence)


def _read_hybrid(draft: Draft, arguments: CallArguments) -> None:
    draft.take("parallel.tensor", arguments["tp_size"])
    if draft.take("parallel.pipeline", arguments["pp_size"]) == 1:
        arguments.ignore("the job has no pipeline parallelism", *_ONLY_PIPELINE)
    else:
        draft.take("parallel.chunks", option(arguments, "num_model_chunks", 1))
        draft.link("parallel.chunks", option(arguments, "pp_style", "1f1b"))
    _read_sequence(draft, arguments)
    stage = arguments["zero_stage"]
    draft.take("sharding.stage", stage)
    if arguments.owner == MOE:
        draft.take("parallel.expert", arguments["ep_size"])
        overlap = arguments["overlap_communication"]
        if MOE_LOWERS_ZERO_STAGE.holds_in(draft.release) and (stage.value == 2 or overlap.value is True):
            draft.put("sharding.stage", 1, stage, how="the plugin replaces ZeRO-2, or overlap, by ZeRO-1")
    if draft.get("sharding.stage") == 0:
        arguments.ignore("it applies only with zero_stage above 0", *_ONLY_ZERO)
    else:
        put_cpu_offload(draft, arguments["cpu_offload"])
    if draft.plan.sharding.stage or (draft.plan.parallel.pipeline or 1) > 1:
        arguments.ignore("DDP is used only without ZeRO and a pipeline", *_ONLY_DDP)


def _read_sequence(draft: Draft, arguments: CallArguments) -> None:
    enabled = arguments["enable_sequence_parallelism"]
    if not isinstance(enabled.value, Unknown) and not enabled.value:
        draft.put("parallel.sequence", False, enabled)
        names = ("sequence_parallelism_mode", "sp_size", "enable_sequence_overlap", "inner_ring_size")
        arguments.ignore("sequence parallelism is off", *names)
        return
    mode, size = (
        option(arguments, "sequence_parallelism_mode", "split_gather"),
        option(arguments, "sp_size", None),
    )
    shares = compute(lambda name: name in SHARES_TENSOR_RANKS, mode.value)
    sequence = False if shares is False else compute(lambda _, shared: shared, enabled.value, shares)
    draft.put("parallel.sequence", sequence, enabled, mode)
    if shares is True:
        arguments.ignore("this mode uses the tensor ranks", "sp_size")
    else:
        context = (
            1
            if size.value in (None, 1)
            else compute(lambda ranks, *_: ranks, size.value, enabled.value, shares)
        )
        draft.put("parallel.context", context, size, enabled, mode)


def _read_fsdp(draft: Draft, call: Call, arguments: CallArguments, chosen: Setting) -> None:
    given = bind(call, "colossalai", FSDP, draft.release)

    def inner(name: str, keyword: str) -> Any:
        value = given.get(name)
        return (
            value.argument(0, keyword)
            if isinstance(value, Call) and value.name.startswith("torch.")
            else value
        )

    def settings(name: str) -> tuple[Setting, ...]:
        return (arguments.stated[name],) if name in given else (chosen,)

    strategy = given.get("sharding_strategy")
    name = strategy.name.rpartition(".")[2] if isinstance(strategy, Symbol) else ""
    stage = 3 if strategy is None else _FSDP_STAGES.get(name, settle(strategy))
    draft.put(
        "sharding.stage",
        arguments.hidden if arguments.hidden is not None else stage,
        *settings("sharding_strategy"),
    )
    device = compute(lambda on: "cpu" if on else "none", settle(inner("cpu_offload", "offload_params")))
    for key in ("offload.optimizer", "offload.parameters"):
        draft.put(key, device, *settings("cpu_offload"))
    dtype = dtype_of(inner("mixed_precision", "param_dtype"))
    draft.put(
        "precision.dtype",
        arguments.hidden if arguments.hidden is not None else dtype,
        *settings("mixed_precision"),
    )
    read_master_weights(draft, arguments)
    if dtype == "fp16":
        draft.put("precision.loss_scale", 1, chosen, how=f"{FSDP} does not scale the loss")
        draft.put("precision.dynamic_scale", False, chosen)


def dtype_of(value: Any) -> Any:
    """The Plan's name for a torch dtype; None is fp32."""
    name = value.name if isinstance(value, Symbol) else value
    if value is None or (isinstance(name, str) and name in DTYPES):
        return DTYPES.get(name, "fp32")
    plain = settle(value)
    return plain if isinstance(plain, Unknown) else Unknown(f"`{render(value)}` names no dtype")


def read_master_weights(draft: Draft, arguments: CallArguments) -> None:
    if draft.get("precision.dtype") == "fp32":
        arguments.ignore("the job runs in fp32", "master_weights")
        return
    master = option(arguments, "master_weights", True)
    draft.put("precision.weights", compute(lambda kept: "master" if kept else "half", master.value), master)
    draft.put("precision.gradients", "half", how="gradients have the weights' type")
    fp8 = option(arguments, "use_fp8", False) if arguments.takes("use_fp8") else None
    if fp8 is not None:
        draft.put("precision.fp8", compute(bool, fp8.value), fp8)


def read_scale(draft: Draft, arguments: CallArguments) -> None:
    if draft.plan.precision.dtype in ("fp32", "bf16"):
        arguments.ignore("only fp16 scales the loss", *_SCALE)
        return
    initial, floor, ceiling = (arguments[name] for name in ("initial_scale", "min_scale", "max_scale"))
    draft.take("precision.loss_scale", initial)
    dynamic = floor.value != ceiling.value if floor.stated and ceiling.stated else True
    draft.put("precision.dynamic_scale", dynamic, ceiling)
    if not dynamic:
        draft.link("precision.dynamic_scale", floor)
        arguments.ignore(
            "the scale is fixed", "growth_interval", "hysteresis", "growth_factor", "backoff_factor"
        )
        return
    draft.take("precision.min_scale", floor)
    draft.take("precision.scale_window", arguments["growth_interval"])
    draft.take("precision.hysteresis", arguments["hysteresis"])
    note_scale_factors(draft, arguments)


def note_scale_factors(draft: Draft, arguments: CallArguments) -> None:
    for name in ("growth_factor", "backoff_factor"):
        if name in arguments.stated:
            draft.mark(
                arguments[name], "speed", "it sets how fast the loss scale changes, so rounding may differ"
            )


def read_clipping(draft: Draft, arguments: CallArguments, name: str) -> None:
    limit = option(arguments, name, 0.0)
    norm = compute(lambda norm: max(norm, 0) if norm < NO_LIMIT else 0.0, limit.value)
    if draft.put("optimizer.clip_norm", norm, limit) == 0:
        arguments.ignore("gradients are not clipped", "norm_type")


def _report_partial_norm(draft: Draft, arguments: CallArguments) -> None:
    parallel = draft.plan.parallel
    split = parallel.tensor if arguments.owner == GEMINI else parallel.expert
    if (split or 1) > 1 and draft.plan.optimizer.clip_norm:
        note = f"with this layout {arguments.owner} clips each rank by a norm of its own, not the global one"
        draft.mark(arguments["max_norm"], "training", note)


def _note_fsdp_options(draft: Draft, arguments: CallArguments) -> None:
    table = schema("colossalai")
    for name, setting in arguments.stated.items():
        if f"{arguments.owner}.{name}" not in table and arguments.owner == FSDP and not setting.keys:
            draft.mark(setting, "speed", "an option of FSDP; speed and memory may differ")
