"""Precision, clipping and sharding where PyTorch's own DDP or FSDP runs the job."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.syntax.shell.results import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import TrainerArguments, truth
from cfgx.translator.reading import Setting

# In the order of their numbers, from 1.
_STAGES = {"full_shard": 3, "shard_grad_op": 2, "no_shard": 0, "hybrid_shard": 3, "hybrid_shard_zero2": 2}
STRATEGY_VARIABLE = "FSDP_SHARDING_STRATEGY"
# What torch's GradScaler starts with.
SCALER: dict[PlanKey, object] = {
    "precision.dynamic_scale": True,
    "precision.loss_scale": 65536.0,
    "precision.scale_window": 2000,
    "precision.hysteresis": 1,
}


def mixed_precision(args: TrainerArguments, launcher: Accelerate) -> tuple[Any, list[Setting]]:
    """The precision in Accelerate's words, and its settings. The Trainer's switches beat the launcher's."""
    switches = {
        dtype: args[dtype] for dtype in ("fp16", "bf16") if args.hidden is None or dtype in args.stated
    }
    on = [dtype for dtype, switch in switches.items() if switch.value is True]
    if on[1:]:
        return Unknown("fp16 and bf16 are both on", switches["fp16"].position), list(switches.values())
    if on:
        return on[0], [switches[on[0]], *(each for each in switches.values() if each.stated)]
    settings = [each for each in switches.values() if each.stated] or list(switches.values())[1:]
    if launcher.is_used:
        settings.insert(0, launcher.setting("mixed_precision", "no"))
    unknown = first_unknown(setting.value for setting in settings)
    if unknown is None and args.hidden is not None and not launcher.is_used:
        unknown = args.hidden
    return launcher.value("mixed_precision", "no") if unknown is None else unknown, settings


def runs_on_cpu(args: TrainerArguments, launcher: Accelerate) -> Setting | None:
    switches = (
        *map(args.settings.get, ("use_cpu", "no_cuda")),
        *map(launcher.options.get, ("cpu", "use_cpu")),
    )
    return next((switch for switch in switches if switch and switch.value is True), None)


def read_precision(args: TrainerArguments, launcher: Accelerate, sharded: bool) -> None:
    draft = args.draft
    name, settings = mixed_precision(args, launcher)
    if name == "fp16" and runs_on_cpu(args, launcher):
        draft.mark(settings[0], "inert", "fp16 does nothing on a CPU")
        draft.put("precision.dtype", "fp32", how="fp16 does nothing on a CPU")
        return
    dtype = compute(lambda text: {"no": "fp32", "fp8": "bf16"}.get(text, text), name)
    dtype = draft.put("precision.dtype", dtype, *settings)
    if name == "fp8":
        draft.put("precision.fp8", True, settings[0])
    if dtype in ("fp16", "bf16"):
        engine = draft.default("mixed precision", "FSDP's policy" if sharded else "autocast", "of Accelerate")
        draft.put("precision.weights", "master" if sharded else "autocast", engine)
        draft.put("precision.gradients", "half" if sharded else "fp32", engine)
    for key, value in SCALER.items() if dtype == "fp16" else ():
        draft.put(key, value, draft.default("GradScaler", "dynamic", "torch's defaults"))


def read_clipping(args: TrainerArguments) -> None:
    limit = args["max_grad_norm"]
    args.draft.put("optimizer.clip_norm", compute(lambda value: max(0, value or 0), limit.value), limit)


def read_trainer_fsdp(
    args: TrainerArguments, config: dict[str, Setting], launcher: Accelerate, exported: Word | None
) -> int:
    """Read the Trainer's own FSDP, and return its version.

    `config` holds the keys of `fsdp_config`, or under "" the unknown that stands for all of them.
    `exported` is the launch's FSDP_SHARDING_STRATEGY, which Accelerate's FSDP1 falls back on.
    """
    draft, switch = args.draft, args["fsdp"]
    text = switch.value
    listed = text.split() if isinstance(text, str) else text
    options = [str(option).lower() for option in listed] if isinstance(listed, list) else []
    strategy = next((option for option in options if option in _STAGES), None)
    doubt = first_unknown([text, config[""].value if "" in config else None])
    reshard, version = config.get("reshard_after_forward"), config.get("version")
    asks_second = (
        str(version.value) == "2" if version else transformers.FSDP2_BY_DEFAULT.holds_in(args.release)
    )
    is_second = asks_second and transformers.REACHES_FSDP2.holds_in(args.release)
    config_decides = transformers.FSDP_CONFIG_CHOOSES_SHARDING.holds_in(args.release)
    settings = [switch, *filter(None, [version])]
    stage: Any = _STAGES.get(strategy or "", 3)
    if reshard is not None and config_decides:
        stage, settings = stage_of(reshard.value), [reshard, *settings]
    elif is_second and not transformers.FSDP2_RESHARDS_BY_DEFAULT.holds_in(args.release):
        stage = 2
    elif strategy is None and not config_decides and "fsdp_sharding_strategy" in launcher.options:
        settings.insert(0, launcher.options["fsdp_sharding_strategy"])
        stage = stage_of(settings[0].value)
    elif strategy is None and not config_decides and exported is not None:
        settings.insert(0, draft.state(STRATEGY_VARIABLE, exported.value, exported.position))
        stage = stage_of(exported.value)
    doubt = doubt if config_decides or isinstance(text, Unknown) else None
    draft.put("sharding.stage", stage if doubt is None else doubt, *settings)
    offload = (
        config.get("cpu_offload") if transformers.FSDP_CONFIG_CHOOSES_OFFLOAD.holds_in(args.release) else None
    )
    by_flag = "offload" in options if doubt is None else doubt
    on = truth(offload.value) if offload else by_flag
    if on is False and not offload and "fsdp_offload_params" in launcher.options:
        offload, on = launcher.options["fsdp_offload_params"], launcher.is_on("fsdp_offload_params")
    _put_offload(args, on, offload or switch)
    _put_recompute(
        args, config.get("activation_checkpointing") or launcher.options.get("fsdp_activation_checkpointing")
    )
    _note_hybrid(args, strategy, switch)
    if not is_second:
        _read_flat_parameters(args, config.get("use_orig_params"))
    return 2 if is_second else 1


def read_launcher_fsdp(args: TrainerArguments, launcher: Accelerate, chosen: list[Setting]) -> None:
    draft, version = args.draft, launcher.setting("fsdp_version", 1)
    is_second = str(version.value) == "2"
    decisive, idle = "fsdp_sharding_strategy", "fsdp_reshard_after_forward"
    if is_second:
        decisive, idle = idle, decisive
    setting = launcher.setting(decisive, True if is_second else "FULL_SHARD")
    stage = version.value if isinstance(version.value, Unknown) else stage_of(setting.value)
    draft.put("sharding.stage", stage, setting, version, *chosen)
    if idle in launcher.options:
        draft.mark(launcher.options[idle], "inert", f"FSDP{version.value} takes {decisive} instead")
    _put_offload(args, launcher.is_on("fsdp_offload_params"), launcher.setting("fsdp_offload_params", False))
    _put_recompute(args, launcher.options.get("fsdp_activation_checkpointing"))
    _note_hybrid(args, str(setting.value).lower(), setting)
    if not is_second:
        _read_flat_parameters(args, launcher.options.get("fsdp_use_orig_params"))
    elif "fsdp_use_orig_params" in launcher.options:
        draft.mark(launcher.options["fsdp_use_orig_params"], "inert", "FSDP2 has no flat parameters")


def stage_of(value: Any) -> Any:
    if isinstance(value, Unknown):
        return value
    text = str(value).lower()
    numbered = {str(number): stage for number, stage in enumerate(_STAGES.values(), 1)}
    unknown = Unknown(f"`{value}` is not a sharding strategy")
    return (_STAGES | numbered | {"true": 3, "false": 2}).get(text, unknown)


def _put_offload(args: TrainerArguments, on: Any, setting: Setting) -> None:
    for key in ("offload.optimizer", "offload.parameters"):
        args.draft.put(key, compute(lambda offloads: "cpu" if offloads else "none", on), setting)


def _put_recompute(args: TrainerArguments, switch: Setting | None) -> None:
    if switch is not None and truth(switch.value) is not False:
        args.draft.put("recompute.mode", compute(lambda _: "full", switch.value), switch)
    elif switch is not None:
        args.draft.link("recompute.mode", switch)


def _note_hybrid(args: TrainerArguments, strategy: str | None, setting: Setting) -> None:
    if strategy in ("hybrid_shard", "hybrid_shard_zero2", "4", "5"):
        hybrid = args.draft.state("hybrid sharding", strategy, setting.position)
        args.draft.mark(hybrid, "speed", "shards span all ranks instead of one node; speed and memory differ")


def _read_flat_parameters(args: TrainerArguments, switch: Setting | None) -> None:
    """A flat parameter's name says nothing of the biases and norms in it."""
    if switch is not None and truth(switch.value) is False:
        args.draft.put("optimizer.no_decay", "none", switch)
    elif switch is not None:
        args.draft.link("optimizer.no_decay", switch)
