"""What the pretraining programs and the Trainer do alike: AdamW, the annealing curve, the model."""

from __future__ import annotations

import math
from typing import Any

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.paddle.arguments import PaddleArguments
from cfgx.translator.reading import Setting

# Layers, width, heads, positions and vocabulary of the built-in names.
_ERNIE = dict.fromkeys(("ernie-1.0", "ernie-1.0-base-zh"), (12, 768, 12, 513, 18000))
_GPT = {
    "gpt2-small-en": (4, 1024, 4, 1024, 50304),
    "gpt2-en": (12, 768, 12, 1024, 50257),
    "gpt2-medium-en": (24, 1024, 16, 1024, 50304),
    "gpt2-large-en": (36, 1280, 20, 1024, 50257),
    "gpt2-xl-en": (48, 1600, 25, 1024, 50257),
    "gpt3-1.3B-en": (24, 2048, 16, 1024, 50304),
    "gpt3-13B-en": (40, 5120, 128, 1024, 50304),
}
_DROPOUTS: dict[PlanKey, str] = {
    "model.hidden_dropout": "hidden_dropout_prob",
    "model.attention_dropout": "attention_probs_dropout_prob",
}
_FAMILIES = {"ernie": "bert", "bert": "bert", "gpt": "gpt", "gpt-cn": "gpt", "llama": "gpt", "t5": "t5"}


def read_world(args: PaddleArguments) -> None:
    draft, launch = args.draft, args.line.launch
    if launch is None:
        return
    # Without a launcher, Paddle runs one process however many devices it sees.
    plain = launch.launcher == "python"
    world, per_node = (1, 1) if plain else (launch.world, launch.ranks_per_node)
    if isinstance(world, Unknown) and draft.has("parallel.world"):
        return
    setting = draft.state("world size", world, launch.world_position)
    world = draft.take("parallel.world", setting)
    if isinstance(per_node, int) and per_node > 0 and isinstance(world, int) and world % per_node == 0:
        draft.put("parallel.ranks_per_node", per_node, setting)


def may_have_more_nodes(args: PaddleArguments) -> bool:
    """Whether the launch fills a node and leaves the number of nodes to the cluster's variables."""
    launch = args.line.launch
    if launch is None or args.draft.origins["parallel.world"].kind == "given":
        return False
    return launch.world == 8 and not launch.options.keys() & {"nnodes", "ips"}


def read_adamw(args: PaddleArguments, clip: str) -> None:
    draft = args.draft
    args.take("optimizer.weight_decay", "weight_decay")
    args.take("optimizer.beta1", "adam_beta1")
    args.take("optimizer.beta2", "adam_beta2")
    args.take("optimizer.eps", "adam_epsilon")
    draft.put(
        "optimizer.decay_mode", "decoupled", draft.default("decay mode", "decoupled", "of Paddle's AdamW")
    )
    spared = draft.default("spared from decay", "bias, norm", "names that hold `bias` or `norm`")
    draft.put("optimizer.no_decay", "names", spared)
    draft.put("optimizer.no_decay_names", ("bias", "norm"), spared)
    draft.put(
        "optimizer.clip_norm", compute(lambda limit: max(0.0, limit), args.value(clip)), args.setting(clip)
    )


def read_loss_scale(args: PaddleArguments, scale: Setting, *, static: bool) -> None:
    draft = args.draft
    scaler = draft.default("loss scaler", "dynamic", "of Paddle 2.6")
    draft.take("precision.loss_scale", scale)
    draft.put("precision.dynamic_scale", True, scaler)
    draft.put("precision.scale_window", 1000 if static else 2000, scaler)
    draft.put("precision.hysteresis", 2 if static else 1, scaler)
    if static:
        note = "after an overflow the scale is multiplied by 0.8, where others halve it; rounding may differ"
        draft.mark(draft.default("loss scale back-off", 0.8), "speed", note)


def put_annealing(
    args: PaddleArguments, shape: Setting, warmup: tuple[Any, list[Setting]], end: Any, floor: str
) -> None:
    """PaddleNLP's own two schedulers. The programs start them at 1, so every mark comes one step early."""
    draft, (length, behind) = args.draft, warmup
    peak_at = compute(lambda steps: max(0, steps) - 1, length)
    how = "the schedule counts the first update as 1"
    kind = draft.put(
        "schedule.warmup", compute(lambda steps: "linear" if steps > 0 else "none", length), *behind
    )
    if kind != "none":
        draft.put("schedule.warmup_start", -1, *behind, how=how)
        draft.put("schedule.warmup_end", peak_at, *behind, how=how)
        draft.put("schedule.start_lr", 0.0, *behind, how="warm-up starts from 0")
    draft.take("schedule.decay", shape)
    draft.put("schedule.decay_start", peak_at, *behind, how="the end of warm-up")
    # Where warm-up outlasts the decay, the rate drops from the peak to the floor at once.
    floor_at = compute(lambda last, steps: last - 1 if last > steps else math.floor(steps), end, length)
    draft.put("schedule.decay_end", floor_at, *args.behind("decay_steps"), how=how)
    args.take("schedule.min_lr", floor)


def put_offload(args: PaddleArguments, stage: Any, place: Any, setting: Setting) -> None:
    """Sharding offloads the optimizer's state, and at stage 3 the parameters too."""
    args.draft.put("offload.optimizer", place, setting)
    if stage == 3:
        args.draft.put("offload.parameters", place, setting)


def put_constant(args: PaddleArguments, *settings: Setting) -> None:
    args.draft.put("schedule.warmup", "none", *settings)
    args.draft.put("schedule.decay", "constant", *settings)


def read_model(args: PaddleArguments, *, pretraining: bool) -> None:
    draft, name = args.draft, args.value("model_name_or_path")
    if pretraining or args.settings("max_seq_length", "max_seq_len", "max_length"):
        own = "max_seq_len" if args.release in ("ernie", "gpt") else "max_seq_length"
        args.take("model.sequence", own, "max_seq_length", "max_seq_len", "max_length")
    kind = args.value("model_type")
    if isinstance(kind, str) and kind in _FAMILIES:
        draft.put("model.family", _FAMILIES[kind], args.setting("model_type"))
    if not pretraining or not isinstance(name, str) or name not in _ERNIE | _GPT:
        return
    layers, hidden, heads, positions, vocab = (_ERNIE | _GPT)[name]
    is_ernie = name in _ERNIE
    shape: dict[PlanKey, object] = {
        "model.layers": layers,
        "model.hidden": hidden,
        "model.heads": heads,
        "model.ffn": 4 * hidden,
        "model.norm": "layernorm",
        "model.positions": "learned",
        "model.bias": True,
        "model.tied": True,
        "model.init_std": 0.02,
        "model.max_positions": positions,
        "model.vocab": vocab,
        "model.family": "bert" if is_ernie else "gpt",
        "model.activation": "relu" if is_ernie else "gelu-tanh",
        "model.norm_eps": 1e-12 if is_ernie else 1e-5,
    }
    if is_ernie:
        shape |= {"model.norm_position": "after", "model.token_types": 2}
    for key, value in shape.items():
        draft.put(key, value, args.setting("model_name_or_path"), how=f"the shape of {name}")
    exact = args.value("check_accuracy")
    for key, flag in _DROPOUTS.items():
        draft.put(key, compute(_dropout, exact, args.value(flag)), *args.behind(flag, "check_accuracy"))


def _dropout(is_off: bool | None, stated: float | None) -> float:
    if is_off:
        return 0.0
    return 0.1 if stated is None else stated
