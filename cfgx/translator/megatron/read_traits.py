"""The traits that set a model apart from a plain GPT: rotary positions, attention and experts.

A flag that feeds no key here keeps the role `model`, so no unknown trait is lost silently.
"""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator
from typing import Any

from cfgx.base.values import Unknown
from cfgx.models.architecture import MOST_LAYERS
from cfgx.models.rope import yarn_gain
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.python_parser import parse_expression
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments

LATENT = "--multi-latent-attention"
LATENT_SIZES: dict[str, PlanKey] = {
    "--kv-lora-rank": "model.kv_rank",
    "--qk-head-dim": "model.head_size",
    "--qk-pos-emb-head-dim": "model.rotary_size",
    "--v-head-dim": "model.value_size",
}
BALANCE_LOSSES = {"aux_loss": "layer", "seq_aux_loss": "sequence", "global_aux_loss": "global"}
BALANCING, BALANCE_COEFFICIENT = "--moe-router-load-balancing-type", "--moe-aux-loss-coeff"
LLAMA3: dict[PlanKey, float] = {
    "model.rope_original_positions": 8192,
    "model.rope_slow_turns": 1.0,
    "model.rope_fast_turns": 4.0,
}
"""What --use-rope-scaling fixes."""
YARN_TURNS: dict[str, tuple[PlanKey, float]] = {
    "--yarn-beta-slow": ("model.rope_slow_turns", 1.0),
    "--yarn-beta-fast": ("model.rope_fast_turns", 32.0),
}
"""Each with its default, which is the only value under latent attention."""
_YARN_GAINS = ("--rotary-scaling-factor", "--mscale", "--mscale-all-dim")
# These change how the model starts or is trained, and not what it computes from its weights.
_OF_TRAINING = (
    "--moe-z-loss-coeff",
    "--moe-input-jitter-eps",
    "--moe-use-upcycling",
    "--data-parallel-random-init",
    "--init-method-xavier-uniform",
    "--no-initialization",
)
_MLP_CHUNKS = "--mlp-chunks-for-training"
_BY_ROUTED_BATCH = ("--moe-z-loss-coeff", "--moe-expert-capacity-factor")
# How the names of the flags that only tune a feature start, by the flags that turn it on.
_TUNING = {
    (LATENT, "--experimental-attention-variant", "--hybrid-layer-pattern", "--hybrid-override-pattern"): (
        "q-lora-rank kv-lora-rank qk-head-dim qk-pos-emb-head-dim v-head-dim rope-type original-max-position-"
    ),
    ("--experimental-attention-variant", "--hybrid-layer-pattern", "--hybrid-override-pattern"): (
        "dsa- no-dsa- csa- gdp- linear-attention- linear-conv- linear-key- linear-num- linear-value- "
        "output-projection- attention-latent-norm-"
    ),
    ("--use-rope-scaling",): "rope-scaling-factor",
    ("--window-size",): "window-attn-skip-freq",
    ("--enable-mhc-connections",): "mhc- no-mhc-",
    ("--hybrid-layer-pattern", "--hybrid-override-pattern", "--is-hybrid-model", "--spec"): "mamba-",
    ("--mtp-num-layers", "--hybrid-layer-pattern"): "mtp-",
    ("--moe-shortcut-connection",): "moe-shortcut-",
    ("--wide-residual",): "wide-residual-",
    ("--moe-router-enable-expert-bias",): "moe-router-bias-update-rate",
    ("--moe-expert-capacity-factor", "--moe-expert-rank-capacity-factor"): "moe-token-drop-policy",
    ("--moe-router-group-topk",): "moe-router-num-groups",
    ("--moe-shared-expert-intermediate-size",): "moe-shared-expert-gate",
    ("--moe-use-upcycling",): "moe-upcycling-granularity",
}
_OF_POSITIONS = {"yarn": "yarn- no-yarn-", "mrope": "mrope-", "relative": "relative-attention-"}
_OF_OTHER_MODELS = r"dino-|img-[hw]$|num-c(?:hannels|lasses)$|patch-dim|swin-|vision-|decoder-num-layers"


def read_traits(args: MegatronArguments) -> None:
    """Call it once the sizes and the kind of positions are put."""
    is_latent = args.flag(LATENT) is not None
    if is_latent:
        _read_latent_attention(args)
    if args.draft.plan.model.positions == "rope" or is_latent:
        _read_rope(args, is_latent)
    _trait(args, "model.qk_norm", lambda _: "latent" if is_latent else "each head", "--qk-layernorm")
    _read_window(args)
    _read_experts(args)
    _trait(args, "model.embedding_init_std", float, "--embedding-init-method-std")
    _mark_the_rest(args)


def _trait(args: MegatronArguments, key: PlanKey, decide: Callable[..., Any], *names: str) -> Any:
    """Put a trait that is off unless the first flag is stated. `decide` gives None for what it cannot say."""
    value = compute(decide, *map(args.value, names)) if args.flag(names[0]) else None
    return None if value is None else args.draft.put(key, value, *args.stated(*names))


def _exists(args: MegatronArguments, name: str) -> bool:
    return schema("megatron")[name].exists_in(args.release)


def _read_latent_attention(args: MegatronArguments) -> None:
    draft = args.draft
    for name, key in LATENT_SIZES.items():
        draft.put(key, compute(lambda size, _: size, args.need(name), args.value(LATENT)), args.setting(name))
    draft.link("model.kv_rank", args.setting(LATENT))
    _trait(args, "model.query_rank", int, "--q-lora-rank")
    if args.flag("--qk-layernorm"):
        args.take("model.latent_norm_eps", "--norm-epsilon")
    args.mark("speed", "latent attention has head sizes of its own", "--kv-channels")


def _read_rope(args: MegatronArguments, is_latent: bool) -> None:
    draft, interpolation = args.draft, "--rotary-seq-len-interpolation-factor"
    if is_latent:
        draft.put("model.rope_interleaved", True, args.setting(LATENT))
        if args.value("--rope-type") != "rope":
            _read_yarn(args, is_latent)
        else:
            args.mark("inert", "--rope-type is not yarn", *_YARN_GAINS, "--original-max-position-embeddings")
        draft.link("model.positions", *args.stated("--rope-type"))
        return
    if args.value("--position-embedding-type") == "yarn" and not args.flag(
        "--use-rotary-position-embeddings"
    ):
        _read_yarn(args, is_latent)
        return
    args.mark("inert", "the positions are not YaRN's", *_YARN_GAINS)
    _trait(args, "model.rope_fraction", lambda share: share if share < 1 else None, "--rotary-percent")
    _trait(args, "model.rope_interleaved", bool, "--rotary-interleaved")
    if _trait(args, "model.rope_scaling", lambda _: "llama3", "--use-rope-scaling") is not None:
        factor = args.value("--rope-scaling-factor")
        draft.put("model.rope_factor", factor, *args.stated("--rope-scaling-factor", "--use-rope-scaling"))
        for key, value in LLAMA3.items():
            draft.put(key, value, args.setting("--use-rope-scaling"))
    elif args.value(interpolation) == 1:
        args.mark("default", "stretches nothing", interpolation)
    elif _trait(args, "model.rope_scaling", lambda _: "linear", interpolation) is not None:
        args.take("model.rope_factor", interpolation)


def _read_yarn(args: MegatronArguments, is_latent: bool) -> None:
    draft = args.draft
    original = (
        "--original-max-position-embeddings" if is_latent else "--yarn-original-max-position-embeddings"
    )
    factor, mscale, everywhere = map(args.value, _YARN_GAINS)
    if factor == 1:
        args.mark("inert", "YaRN stretches nothing at a factor of 1", *_YARN_GAINS, *YARN_TURNS, original)
        return
    kind = compute(lambda *_: "yarn", factor, args.value("--rope-type"))
    draft.put("model.rope_scaling", kind, args.setting(_YARN_GAINS[0]))
    args.take("model.rope_factor", _YARN_GAINS[0])
    draft.put(
        "model.rope_original_positions",
        compute(lambda length: length or 4096, args.value(original)),
        args.setting(original),
    )
    for name, (key, default) in YARN_TURNS.items():
        if is_latent or not args.flag(name):
            draft.put(key, default, args.setting(_YARN_GAINS[0]))
        else:
            args.take(key, name)
    gain, whole_gain = compute(yarn_gain, factor, mscale), compute(yarn_gain, factor, everywhere)
    draft.put(
        "model.rope_amplitude", compute(float.__truediv__, gain, whole_gain), *args.stated(*_YARN_GAINS)
    )
    if is_latent:
        draft.put("model.attention_scale", compute(pow, whole_gain, 2), *args.stated(*_YARN_GAINS[::-2]))
    if (rounding := args.flag("--yarn-correction-range-round-to-int")) and "--no-" not in rounding.spelling:
        args.mark("default", "it has the default value", rounding.spelling)


def _read_window(args: MegatronArguments) -> None:
    def tokens(text: str) -> int | None:
        before, after = map(int, text.strip("()").split(","))
        return before + 1 if before >= 0 and after == 0 else None

    if _trait(args, "model.window", tokens, "--window-size") is not None:
        _read_layers_without(args, "model.unwindowed_layers", "--window-attn-skip-freq", _skips_window)


def _skips_window(layer: int, period: int) -> bool:
    return (layer + 1) % period == 0


def _read_layers_without(
    args: MegatronArguments, key: PlanKey, name: str, lacks: Callable[[int, int], bool]
) -> None:
    """A flag that is a period, for `lacks`, or a Python list with a 0 for each layer that lacks a trait."""

    def without(text: object, count: int) -> tuple[int, ...]:
        layers = range(min(count, MOST_LAYERS))
        if re.fullmatch(r"\d+", str(text)):
            return tuple(layer for layer in layers if lacks(layer, int(str(text))))
        return tuple(layer for layer, kind in zip(layers, _listed(str(text)), strict=False) if not kind)

    if not args.flag(name) and name != "--expert-interval":
        return
    layers = compute(without, args.value(name), args.draft.get("model.layers"))
    if layers == ():
        args.mark("default", "every layer is alike", name)
    else:
        args.draft.put(key, layers, args.setting(name))


def _listed(text: str) -> list[int]:
    """The value of a Python list such as ([0]*3+[1]*58), cut at the most layers."""

    def value(node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value=int() as number):
                return min(number, MOST_LAYERS)
            case ast.List(elts=items):
                return [int(value(item)) for item in items]
            case ast.BinOp(left=left, op=ast.Add(), right=right):
                return cut(value(left) + value(right))
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                items, times = sorted((value(left), value(right)), key=lambda each: isinstance(each, int))
                size = max(1, len(items)) if isinstance(items, list) else 1
                return cut(items * min(times, MOST_LAYERS // size + 1))
        raise ValueError(text)

    def cut(result: Any) -> Any:
        return result[:MOST_LAYERS] if isinstance(result, list) else min(result, MOST_LAYERS)

    try:
        return list(value(parse_expression(text.strip())))
    except RecursionError:
        raise ValueError(text) from None


def _read_experts(args: MegatronArguments) -> None:
    draft, name = args.draft, args.first("--num-experts", "--num-experts-switch")
    count = args.value(name)
    if isinstance(count, list | tuple):
        # Megatron-DeepSpeed takes a count for each layer, and 1 is a dense layer.
        count = max(count) if max(count) > 1 else None
    if count in (None, 0):
        args.mark("inert", "the model has no experts", name)
        return
    draft.put("model.experts", count, args.setting(name))
    chosen = args.take("model.experts_per_token", *(["--topk"] if args.is_mds else []), "--moe-router-topk")
    if _exists(args, "--expert-interval"):
        _read_layers_without(args, "model.dense_layers", "--expert-interval", lambda n, p: (n + 1) % p > 0)
    else:
        _read_layers_without(args, "model.dense_layers", "--moe-layer-freq", lambda n, p: n % p > 0)
    _trait(args, "model.expert_ffn", int, "--moe-ffn-hidden-size")
    if (
        _trait(args, "model.shared_ffn", lambda width: width or None, "--moe-shared-expert-intermediate-size")
        is not None
    ):
        _trait(args, "model.shared_gate", bool, "--moe-shared-expert-gate")
    if _exists(args, "--moe-router-topk"):
        _read_router(args, chosen)
        _read_balancing(args)
    else:  # these drop tokens, or route by Sinkhorn's method
        router = "deepspeed" if args.is_mds and name == "--num-experts" else "switch"
        setting = draft.default("router", router, f"of Megatron {args.release}")
        draft.put("model.router", router, setting)
        if router == "switch":
            chosen = draft.put("model.experts_per_token", 1, setting)
        draft.put("model.router_normalized", compute(lambda count: count > 1, chosen), setting)


def _read_router(args: MegatronArguments, chosen: int | Unknown) -> None:
    draft, before = args.draft, "--moe-router-pre-softmax"
    if _trait(args, "model.router", str, "--moe-router-score-function") not in (None, "softmax"):
        normalized = compute(lambda count: count > 1, chosen)
        draft.put("model.router_normalized", normalized, *args.stated("--moe-router-score-function", before))
    else:
        _trait(args, "model.router_normalized", lambda _: False, before)
    _trait(args, "model.router_scale", lambda scale: scale or 1.0, "--moe-router-topk-scaling-factor")
    groups = ("--moe-router-group-topk", "--moe-router-num-groups")
    if args.flag(groups[0]) and args.value(groups[0]) == args.value(groups[1]):
        args.mark("default", "every group is chosen", *groups)
    elif (per_token := _trait(args, "model.router_groups_per_token", int, groups[0])) is not None:
        args.take("model.router_groups", groups[1])
        scores = compute(int.__floordiv__, chosen, per_token)
        draft.put("model.router_group_scores", scores, args.setting(groups[0]))
    bias = ("--moe-router-enable-expert-bias", "--moe-router-bias-update-rate")
    _trait(args, "model.router_bias_rate", lambda _, rate: rate, *bias)


def _read_balancing(args: MegatronArguments) -> None:
    draft, flags = args.draft, args.stated(BALANCING, BALANCE_COEFFICIENT)
    kinds, weights = (_as_list(args.value(name)) for name in (BALANCING, BALANCE_COEFFICIENT))
    if unknown := [value for value in (*kinds, *weights) if isinstance(value, Unknown)]:
        draft.put("model.balance_coefficient", unknown[0], *flags)
        return
    losses = [
        (BALANCE_LOSSES[k], w) for k, w in zip(kinds, weights, strict=False) if w and k in BALANCE_LOSSES
    ]
    if "quantile_balancing" not in kinds:
        tuning = ("qb-num-bins", "quantile-balancing-ema", "quantile-balancing-estimation-scope")
        args.mark("inert", "quantile balancing is off", *(f"--moe-router-{name}" for name in tuning))
    if not set(kinds) <= {*BALANCE_LOSSES, "none"}:
        args.mark("model", "chooses each token's experts in a way of its own", BALANCING)
    elif len(losses) > 1:
        args.mark("training", "several balancing losses are not carried over", BALANCING, BALANCE_COEFFICIENT)
    elif losses:
        draft.put("model.balance_loss", losses[0][0], *flags)
        draft.put("model.balance_coefficient", losses[0][1], args.setting(BALANCE_COEFFICIENT))
    else:
        args.mark("default", "adds no balancing loss", BALANCING, BALANCE_COEFFICIENT)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _mark_the_rest(args: MegatronArguments) -> None:
    has_experts = args.draft.has("model.experts")
    for name in _OF_TRAINING:
        if args.flag(name) and (has_experts or not name.startswith("--moe-")):
            args.mark("default" if args.value(name) == 0 else "training", "", name)
    by_batch = args.draft.has("model.balance_loss") or args.stated(*_BY_ROUTED_BATCH)
    if has_experts and by_batch and args.value(_MLP_CHUNKS) != 1:
        args.mark("training", "the router's losses and capacity are taken for each chunk", _MLP_CHUNKS)
    note = "each norm's weight is stored less 1, which trains the same where norms take no weight decay"
    args.mark("speed", note, "--apply-layernorm-1p")
    if args.value("--spec") == ["local"]:
        args.mark("speed", "the same layers, without Transformer Engine", "--spec")
    if args.value("--mtp-num-layers") == 0:
        args.mark("default", "adds no layer", "--mtp-num-layers")
    idle = list(_idle_starts(args))
    for flag in args.flags:
        setting = args.draft.settings[flag.name]
        if flag.key is None or flag.key.topic not in ("model", "moe") or setting.keys or setting.role:
            continue
        name = flag.key.name[2:]
        if why := next((why for starts, why in idle if name.startswith(tuple(starts.split()))), None):
            args.draft.mark(setting, "inert", why)
        elif args.draft.plan.model.family in ("gpt", "bert") and re.match(_OF_OTHER_MODELS, name):
            args.draft.mark(setting, "inert", "belongs to another kind of model")


def _idle_starts(args: MegatronArguments) -> Iterator[tuple[str, str]]:
    """How the names of the flags that do nothing in this job start, and why."""
    for switches, starts in _TUNING.items():
        if not any(map(args.flag, switches)):
            yield starts, f"does nothing without {switches[0]}"
    positions = args.value("--position-embedding-type")
    for kind, starts in _OF_POSITIONS.items():
        if isinstance(positions, str) and positions != kind:
            yield starts, f"does nothing without --position-embedding-type {kind}"
