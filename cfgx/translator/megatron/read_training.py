"""Precision and the optimizer."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.megatron.arguments import MegatronArguments

SCALE_FLAGS: dict[PlanKey, tuple[str, ...]] = {
    "precision.loss_scale": ("--initial-loss-scale",),
    "precision.min_scale": ("--min-loss-scale", "--min-scale"),
    "precision.scale_window": ("--loss-scale-window",),
    "precision.hysteresis": ("--hysteresis",),
}
ALL_SCALE_FLAGS = ("--loss-scale", *(name for names in SCALE_FLAGS.values() for name in names))
GRADIENT_FLAGS = ("--accumulate-allreduce-grads-in-fp32", "--grad-reduce-in-bf16")
FSDP_GRADIENTS = "--megatron-fsdp-main-grads-dtype"
FP8_FLAGS = ("--fp8-format", "--fp8-hybrid", "--fp8-e4m3")
OPTIMIZER_FLAGS: dict[str, dict[PlanKey, str]] = {
    "adam": {
        "optimizer.beta1": "--adam-beta1",
        "optimizer.beta2": "--adam-beta2",
        "optimizer.eps": "--adam-eps",
    },
    "sgd": {"optimizer.momentum": "--sgd-momentum"},
    "lion": {"optimizer.beta1": "--lion-beta1", "optimizer.beta2": "--lion-beta2"},
}


def own_decay_mode(optimizer: str | None) -> str:
    """How Megatron's optimizer of that name applies the weight decay."""
    return "coupled" if optimizer == "sgd" else "decoupled"


def stated_dtype(args: MegatronArguments) -> Any:
    fp16, bf16 = args.value("--fp16"), args.value("--bf16")
    if fp16 is True and bf16 is True:
        message = "--fp16 and --bf16 exclude each other"
        return Unknown(message, args.position("--bf16"))
    if fp16 is True or bf16 is True:
        return "fp16" if fp16 is True else "bf16"
    unknown = first_unknown([fp16, bf16, args.unread(r"precision|dtype|fp16|bf16|\bpr_")])
    return "fp32" if unknown is None else unknown


def read_precision(args: MegatronArguments) -> None:
    """Without DeepSpeed."""
    draft = args.draft
    settings = args.stated("--fp16", "--bf16") or [
        draft.default("--fp16", False, "neither 16-bit flag is given")
    ]
    dtype = draft.put("precision.dtype", stated_dtype(args), *settings)
    if isinstance(dtype, Unknown):
        draft.link("precision.dtype", *args.stated(*ALL_SCALE_FLAGS, *GRADIENT_FLAGS))
        return
    if dtype == "fp32":
        args.mark("inert", "the job is in fp32 throughout", *GRADIENT_FLAGS)
    else:
        draft.put("precision.weights", "master", how="Megatron keeps fp32 master weights")
        name = GRADIENT_FLAGS[dtype == "bf16"]
        gradients = compute(lambda on: "fp32" if on == (dtype == "fp16") else "half", args.value(name))
        if args.flag("--use-megatron-fsdp") and args.value(FSDP_GRADIENTS) in ("bf16", "fp16"):
            gradients = "half"
        draft.put("precision.gradients", gradients, *args.behind(name, *GRADIENT_FLAGS, FSDP_GRADIENTS))
    if dtype == "fp16":
        _read_loss_scale(args)
    else:
        args.mark("inert", "only fp16 needs a scaled loss", *ALL_SCALE_FLAGS)


def _read_loss_scale(args: MegatronArguments) -> None:
    draft, fixed = args.draft, args.value("--loss-scale")
    setting = (args.stated("--loss-scale") or [draft.default("--loss-scale", "dynamic")])[0]
    draft.put("precision.dynamic_scale", compute(lambda scale: not scale, fixed), setting)
    if fixed not in (None, 0):
        args.take("precision.loss_scale", "--loss-scale")
        args.mark("inert", "the loss scale is fixed", *ALL_SCALE_FLAGS[1:])
        return
    for key, names in SCALE_FLAGS.items():
        args.take(key, *names)


def read_fp8(args: MegatronArguments) -> None:
    if stated := args.stated(*FP8_FLAGS):
        values = [args.value(setting.schema_key) for setting in stated]
        args.draft.put("precision.fp8", compute(lambda *_: True, *values), *stated)


def read_optimizer(args: MegatronArguments) -> None:
    draft = args.draft
    name = args.take("optimizer.name", "--optimizer")
    if name == "adamw":  # a fork's name for what Megatron calls adam
        name = draft.put("optimizer.name", "adam", args.setting("--optimizer"))
    args.take("optimizer.lr", "--lr")
    args.take("optimizer.weight_decay", "--weight-decay")
    everything = [flag for flags in OPTIMIZER_FLAGS.values() for flag in flags.values()]
    if isinstance(name, Unknown):
        draft.link("optimizer.name", *args.stated(*everything))
        return
    # The others, such as Muon, leave part of the parameters to Adam.
    own = OPTIMIZER_FLAGS.get(name, OPTIMIZER_FLAGS["adam"])
    for key, flag in own.items():
        args.take(key, flag)
    args.mark("inert", f"the optimizer is {name}", *(flag for flag in everything if flag not in own.values()))
    mode = own_decay_mode(name)
    draft.put("optimizer.decay_mode", mode, draft.default("decay mode", mode, f"of Megatron's {name}"))
    spared = draft.default(
        "spared from decay", "biases and norms", "Megatron applies no weight decay to 1-D parameters"
    )
    draft.put("optimizer.no_decay", "vectors", spared)
    if args.value("--weight-decay-incr-style") == "constant":
        draft.link("optimizer.weight_decay", *args.stated("--start-weight-decay", "--end-weight-decay"))


def read_clipping(args: MegatronArguments) -> None:
    norm = compute(lambda limit: max(0.0, limit), args.value("--clip-grad"))
    args.draft.put("optimizer.clip_norm", norm, args.setting("--clip-grad"))
