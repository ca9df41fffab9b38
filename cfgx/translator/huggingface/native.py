"""The job's own arguments and files as the installed Trainer takes them, for the smoke driver."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.accelerate import Accelerate
from cfgx.translator.huggingface.arguments import TrainerArguments
from cfgx.translator.pytorch.native import encode

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import AccelerateInput

# The arguments that a `--set` of a Plan key fills as they are, where the job leaves them open.
_FILLED_BY: dict[str, PlanKey] = {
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
_OF_A_RECIPE = (
    *_FILLED_BY,
    *_OF_THE_OPTIMIZER,
    *_OF_THE_SCHEDULE,
    *("bf16", "fp16", "gradient_checkpointing", "average_tokens_across_devices", "fsdp"),
)
_LAUNCHER_KEYS = ("distributed_type", "mixed_precision", "deepspeed_config", "fsdp_config", "use_cpu")
_LAUNCHER_FLAGS = ("use_deepspeed", "use_fsdp", "multi_gpu", "cpu", "mixed_precision")
# These name the cluster's hosts and files, which the run must not reach for.
_HOSTS = (
    "deepspeed_hostfile",
    "deepspeed_multinode_launcher",
    "deepspeed_inclusion_filter",
    "deepspeed_exclusion_filter",
)


class DriverArguments:
    """A job's arguments as the installed Trainer takes them, with notes of what that changes or loses."""

    def __init__(self, args: TrainerArguments, tables: dict[str, Any]) -> None:
        """`tables` are the files that the arguments name."""
        self._args = args
        self.flags: list[str] = []
        self.fields: dict[str, Any] = {}
        self.upgrades: list[str] = []
        self.gaps: list[str] = []
        self.unknown: list[str] = []
        front, defaulted = args.front_end, list(args.program.defaults)
        if front is not None and args.hidden is None:
            defaulted += [name for name in _OF_A_RECIPE if front.trainer_default(name) is not NotImplemented]
        for name in dict.fromkeys((*defaulted, *args.stated, *_FILLED_BY)):
            key = schema(SCHEMA).get(name)
            if key is None or key.affects == "neither" or name == "deepspeed":
                continue
            value = tables.get(name, args.value(name))
            origin = args.draft.origins.get(_FILLED_BY[name]) if name in _FILLED_BY else None
            is_open = isinstance(value, Unknown) or (name == "max_steps" and (value or 0) <= 0)
            if is_open and origin is not None and (origin.kind == "given" or args.hidden is not None):
                self._add(name, args.draft.get(_FILLED_BY[name]))
            elif name in args.stated or name in defaulted or isinstance(value, Unknown):
                self._add(name, value)
        changed = {name: each.position for name, each in args.program.changed.items()} | args.program.replaced
        for position in dict.fromkeys(changed.values()):
            names = ", ".join(name for name in changed if changed[name] == position)
            self.gaps.append(f"{position} sets {names}, and that line was not run")
        self.gaps += [
            f"a part of the command that cfgx cannot determine may hold more arguments: {each.reason}"
            for each in args.loose
        ]

    def _add(self, name: str, value: Any) -> None:
        key, each = schema(SCHEMA)[name], self._args.stated.get(name)
        if isinstance(value, Unknown):
            if name in _OF_THE_OPTIMIZER:
                self.unknown.append("optimizer")
            elif name in _OF_THE_SCHEDULE:
                self.unknown.append("schedule")
            elif key.affects == "training" and name != "max_steps":
                self.gaps.append(f"{name} is not known, so it ran at its default")
        elif name == "warmup_ratio":
            if value and self._args.value("warmup_steps") == 0:
                self.fields["warmup_steps"] = min(value, 1 - 1e-12)
                self.upgrades.append("warmup_ratio ran as warmup_steps, which now also accepts a fraction")
        elif name in _RENAMED:
            if value:
                self.fields[_RENAMED[name]] = value
        elif not key.exists_in(None) or (key.choices and value not in key.choices):
            if value and value != key.default:
                notes = self.gaps if key.affects == "training" and key.topic != "data" else self.upgrades
                notes.append(f"{name} {value} is left out: the installed Trainer no longer has it")
        elif (
            each
            and each.words is not None
            and not isinstance(value, Table)
            and isinstance(each.value, str | bool)
        ):
            self.flags += [f"--{name}", *(word.shown for word in each.words)]
        elif value is not None:
            self.fields.setdefault(name, encode(value))


def stated_steps(args: TrainerArguments) -> int | None:
    """The run's length as `--set` gives it, else the job's own `max_steps` where that is a length."""
    if args.draft.origins["run.steps"].kind == "given":
        return args.draft.plan.run.steps
    steps = args.value("max_steps")
    return int(steps) if isinstance(steps, int | float) and steps > 0 and steps % 1 == 0 else None


def launcher_input(launcher: Accelerate) -> AccelerateInput | None:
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
