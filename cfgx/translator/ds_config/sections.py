"""The batch keys, and the `optimizer` and `scheduler` sections."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks.optimizers import OptimizerClass, optimizer_class
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.arithmetic import compute, solve_batch
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.ds_config.meaning import ACCUMULATION, MICRO, TOTAL
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.curves import CURVES, Curve
from cfgx.translator.pytorch.optimizers import put_optimizer, put_unseen_optimizer

if TYPE_CHECKING:
    from cfgx.translator.pytorch.groups import Groups

_DECAY_MODES: dict[str, bool | tuple[str, ...]] = {
    "adam": ("adam_w_mode",),
    "adamw": True,
    "lamb": True,
    "lion": True,
}


def read_batch(config: DeepSpeedConfig, replicas: Any = 1, overruled: Mapping[PlanKey, Unknown] = {}) -> None:
    """`replicas` is how many ranks DeepSpeed counts for each data-parallel rank, as under AutoTP.

    `overruled` are the keys that the train script sets anew on its engine.
    """
    draft = config.draft
    total, micro, accumulation = (config.leaves.get(path) for path in (TOTAL, MICRO, ACCUMULATION))
    if micro is not None and micro.value is not None:
        draft.take("batch.micro", micro)
    if accumulation is not None and accumulation.value is not None:
        draft.take("batch.accumulation", accumulation)
    if total is not None and total.value is not None:
        if replicas == 1:
            draft.take("batch.global", total)
        else:
            true_total = compute(lambda size, count: size / count, total.value, replicas)
            draft.put(
                "batch.global",
                true_total,
                total,
                how=f"{TOTAL} / autotp_size, since DeepSpeed counts every rank",
            )
    for key in ("batch.micro", "batch.accumulation") if "" in config.open else ():
        if not draft.has(key) and not (micro and total) and not (accumulation and total):
            draft.put(key, config.open[""])
    # A lone micro or global batch means no accumulation.
    if draft.has("batch.micro") != draft.has("batch.global") and not draft.has("batch.accumulation"):
        draft.take("batch.accumulation", draft.default(ACCUMULATION, 1))
    for key, unknown in overruled.items():
        draft.put(key, unknown)
    solve_batch(draft)


def read_optimizer_section(config: DeepSpeedConfig, groups: Groups | None = None) -> None:
    draft, chosen = config.draft, config.setting("optimizer.type")
    if not isinstance(chosen.value, str):
        odd = Unknown("optimizer.type is not a name", chosen.position)
        unknown = chosen.value if isinstance(chosen.value, Unknown) else odd
        put_unseen_optimizer(draft, unknown, chosen)
        return
    name = chosen.value.lower()
    if own := schema("deepspeed").get(f"optimizer.params.{name}"):
        kind = OptimizerClass(
            "adam" if name == "adamw" else name, "deepspeed", own.name, _DECAY_MODES.get(name, False)
        )
    else:
        kind = optimizer_class(f"torch.optim.{chosen.value}")
    arguments = _arguments(config, "optimizer.params", kind.table, kind.owner)
    if kind.algorithm == "adam":
        _adam_quirks(arguments, name)
    if groups is not None:
        groups.apply(arguments)
    put_optimizer(draft, kind, chosen, arguments)
    if groups is None:
        draft.take(
            "optimizer.no_decay",
            draft.default("parameter groups", "none", "a JSON config cannot describe parameter groups"),
        )


def _adam_quirks(arguments: CallArguments, name: str) -> None:
    if name == "adamw":
        arguments.ignore("AdamW is always decoupled", "adam_w_mode")
    torch_adam = arguments.stated.get("torch_adam")
    decoupled = name == "adamw" or arguments["adam_w_mode"].value is not False
    if torch_adam is not None and decoupled:
        arguments.default("weight_decay", compute(lambda on: 0.01 if on else 0.0, torch_adam.value))


def read_scheduler_section(config: DeepSpeedConfig) -> None:
    draft, chosen = config.draft, config.setting("scheduler.type")
    name = chosen.value if isinstance(chosen.value, str) else ""
    package, table, owner = ("deepspeed", "deepspeed", f"scheduler.params.{name}")
    if (package, name) not in CURVES:
        package, table, owner = ("torch", "torch", f"torch.optim.lr_scheduler.{name}")
    curve = Curve(draft, chosen, _arguments(config, "scheduler.params", table, owner))
    if (package, name) in CURVES:
        CURVES[package, name](curve)
    else:
        curve.give_up(
            chosen.value.reason
            if isinstance(chosen.value, Unknown)
            else f"cfgx cannot translate the scheduler {name}"
        )


def _arguments(config: DeepSpeedConfig, path: str, table: str, owner: str) -> CallArguments:
    whole = config.leaves.get(path)
    hidden = (
        whole.value if whole is not None and isinstance(whole.value, Unknown) else config.open.get(f"{path}.")
    )
    if whole is not None:
        config.draft.link("optimizer.lr" if path.startswith("optimizer") else "schedule.decay", whole)
    values = config.parameters.pop(path, None) or Table(config.table.position)
    release = config.release if table == "deepspeed" else None
    arguments = CallArguments(config.draft, path, table, owner, values, release, hidden)
    callee = schema(table).get(owner)
    for name, setting in arguments.stated.items():
        if callee is not None and "free-form" not in callee.marks and f"{owner}.{name}" not in schema(table):
            config.draft.mark(setting, "unknown", f"not an argument of {callee.dest}")
    config.leaves.update({setting.name: setting for setting in arguments.stated.values()})
    return arguments
