"""The job's own arguments and files as the installed Trainer takes them, for the smoke driver."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.schemas.keys import schema
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import Arguments
from cfgx.translator.pytorch.native import encode

# The arguments that a `--set` of a Plan key fills as they are, where the job leaves them open.
_FILLED_BY = {
    "per_device_train_batch_size": "batch.micro",
    "gradient_accumulation_steps": "batch.accumulation",
    "learning_rate": "optimizer.lr",
    "weight_decay": "optimizer.weight_decay",
    "max_grad_norm": "optimizer.clip_norm",
    "max_steps": "run.steps",
}
_RENAMED = {"per_gpu_train_batch_size": "per_device_train_batch_size", "no_cuda": "use_cpu"}
_OF_THE_OPTIMIZER = (
    "optim",
    "optim_args",
    "learning_rate",
    "weight_decay",
    "adam_beta1",
    "adam_beta2",
    "adam_epsilon",
)
_OF_THE_SCHEDULE = ("lr_scheduler_type", "lr_scheduler_kwargs", "warmup_steps", "warmup_ratio")
_LAUNCHER_KEYS = ("distributed_type", "mixed_precision", "deepspeed_config", "fsdp_config", "use_cpu")
_LAUNCHER_FLAGS = ("use_deepspeed", "use_fsdp", "multi_gpu", "cpu", "mixed_precision")
# These name the cluster's hosts and files, which the run must not reach for.
_HOSTS: tuple[str, ...] = ("deepspeed_hostfile", "deepspeed_multinode_launcher", "deepspeed_inclusion_filter")
_HOSTS += ("deepspeed_exclusion_filter",)


def native_arguments(args: Arguments, tables: dict[str, Any]) -> dict[str, Any]:
    """`flags` are words for the real parser, and `fields` values. `tables` are the files that they name."""
    draft = args.draft
    native: dict[str, Any] = {"flags": [], "fields": {}, "upgrades": [], "gaps": [], "unknown": []}
    for name in dict.fromkeys((*args.program.defaults, *args.stated, *_FILLED_BY)):
        key = schema(SCHEMA).get(name)
        if key is None or key.affects == "neither" or name == "deepspeed":
            continue
        value, origin = tables.get(name, args.value(name)), draft.origins.get(_FILLED_BY.get(name, ""))
        is_open = isinstance(value, Unknown) or (name == "max_steps" and (value or 0) <= 0)
        if is_open and origin is not None and (origin.kind == "given" or args.hidden is not None):
            value = draft.get(_FILLED_BY[name])
        elif name not in args.stated and name not in args.program.defaults and not isinstance(value, Unknown):
            continue
        _add(args, name, value, native)
    native["gaps"] += [f"an unknown word may hold more arguments: {each.reason}" for each in args.loose]
    return native


def _add(args: Arguments, name: str, value: Any, native: dict[str, Any]) -> None:
    key, each = schema(SCHEMA)[name], args.stated.get(name)
    if isinstance(value, Unknown):
        part = "optimizer" if name in _OF_THE_OPTIMIZER else "schedule" if name in _OF_THE_SCHEDULE else ""
        if part:
            native["unknown"].append(part)
        elif key.affects == "training" and name != "max_steps":
            native["gaps"].append(f"{name} is not known, so it ran at its default")
    elif name == "warmup_ratio":
        if value and args.value("warmup_steps") == 0:
            native["fields"]["warmup_steps"] = min(value, 1 - 1e-12)
            native["upgrades"].append("warmup_ratio ran as warmup_steps, which now takes a share too")
    elif name in _RENAMED:
        native["fields"].update({_RENAMED[name]: value} if value else {})
    elif not key.exists_in(None) or (key.choices and value not in key.choices):
        if value and value != key.default:
            kind = "gaps" if key.affects == "training" and key.topic != "data" else "upgrades"
            native[kind].append(f"{name} {value} is left out: the installed Trainer no longer has it")
    elif (
        each
        and each.words is not None
        and not isinstance(value, Table)
        and isinstance(each.value, str | bool)
    ):
        native["flags"] += [f"--{name}", *(word.shown for word in each.words)]
    elif value is not None:
        native["fields"].setdefault(name, encode(value))


def native_launcher(launcher: Accelerate) -> dict[str, Any] | None:
    """What of the YAML and the flags decides how the job trains."""
    if not launcher.is_used:
        return None
    config = {name: _known(value) for name, value in (launcher.table or {}).items() if name in _LAUNCHER_KEYS}
    flags: list[str] = []
    for name, value in launcher.flags.items():
        section = launcher.options[name].schema_key.split(".")[1]
        if (
            (name in _LAUNCHER_FLAGS or section in _LAUNCHER_KEYS)
            and name not in _HOSTS
            and not isinstance(value, Unknown)
        ):
            flags += [f"--{name}"] if value is True else [f"--{name}", value]
    return {"config": config or None, "flags": flags}


def _known(value: Any) -> Any:
    if not isinstance(value, Table):
        return None if isinstance(value, Unknown) else encode(value)
    return {
        name: _known(item)
        for name, item in value.items()
        if name not in _HOSTS and not isinstance(item, Unknown)
    }
