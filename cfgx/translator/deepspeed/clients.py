"""Who builds the optimizer and the scheduler: the script, a section of the config, or something unseen."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from cfgx.base.values import Unknown
from cfgx.frameworks.deepspeed import CLIENT_SCHEDULER_WINS
from cfgx.translator.draft import Draft
from cfgx.translator.ds_config import sections
from cfgx.translator.ds_config.config import DeepSpeedConfig
from cfgx.translator.pytorch import optimizers
from cfgx.translator.pytorch.native import encode

if TYPE_CHECKING:
    from cfgx.translator.deepspeed.driver_input import DeepSpeedInput
    from cfgx.translator.deepspeed.script import DeepSpeedScript
    from cfgx.translator.driver_input import EncodedCall, NoDecayRule


def read_without_config(
    draft: Draft, script: DeepSpeedScript | None, missing: Unknown, native: DeepSpeedInput
) -> None:
    """What the script passes wins over any config, so it holds without one."""
    from cfgx.translator.pytorch import schedulers

    optimizer, scheduler = (script.argument("optimizer"), script.scheduler()) if script else (None, None)
    built = optimizers.read_optimizer(draft, missing if optimizer is None else optimizer)
    native["optimizer"], native["no_decay"] = built["optimizer"], built["no_decay"]
    native["scheduler"] = schedulers.read_scheduler(draft, missing if scheduler is None else scheduler)


def read_optimizer(
    config: DeepSpeedConfig, script: DeepSpeedScript | None
) -> tuple[EncodedCall | None, NoDecayRule | None]:
    """Put the optimizer. The smoke driver gets the script's own, if any, and its parameter groups."""
    draft = config.draft
    client = script.argument("optimizer") if script else None
    if client is not None:
        config.mark_inert("optimizer", "the script passes its own optimizer")
        built = optimizers.read_optimizer(draft, client)
        return built["optimizer"], built["no_decay"]
    if "optimizer.type" not in config.leaves:
        reason = "the config has no optimizer section, so the script builds the optimizer"
        built = optimizers.put_unseen_optimizer(draft, Unknown(reason, config.table.position))
        return built["optimizer"], built["no_decay"]
    if script is not None:
        from cfgx.translator.pytorch.groups import put_groups, read_groups

        groups = read_groups(script.argument("model_parameters"))
        sections.read_optimizer_section(config, groups)
        return None, put_groups(draft, groups, script.position)
    sections.read_optimizer_section(config)
    groups_origin = draft.origins.get("optimizer.no_decay")
    if draft.plan.optimizer.weight_decay != 0 and groups_origin and groups_origin.kind != "given":
        draft.assume(
            "the train script was not read, so cfgx assumes that this optimizer applies weight decay to "
            "every parameter",
            config.leaves["optimizer.type"].position,
            "If the script applies no weight decay to biases and norms, give --set "
            "optimizer.no_decay=vectors.",
        )
    return None, {"vectors": True} if draft.plan.optimizer.no_decay == "vectors" else None


def read_scheduler(config: DeepSpeedConfig, script: DeepSpeedScript | None) -> Any:
    draft = config.draft
    passed = script is not None and script.argument("lr_scheduler") is not None
    client_wins = passed and CLIENT_SCHEDULER_WINS.holds_in(config.release)
    if "scheduler.type" in config.leaves and not client_wins:
        sections.read_scheduler_section(config)
        return None
    if not passed and (unread := config.open.get("")) is not None:
        draft.put("schedule.warmup", unread)
        draft.put("schedule.decay", unread)
        return encode(unread)
    if script is not None:
        from cfgx.translator.pytorch import schedulers

        config.mark_inert("scheduler", "the script passes its own scheduler")
        return schedulers.read_scheduler(
            draft, script.scheduler() if passed else schedulers.set_by_hand(script.run)
        )
    # Whatever fills "auto" brings a scheduler of its own.
    if "optimizer.type" not in config.leaves or config.autos:
        unknown = Unknown(
            "the config has no scheduler section, so any scheduler comes from the train script",
            config.table.position,
        )
        draft.put("schedule.warmup", unknown)
        draft.put("schedule.decay", unknown)
        return encode(unknown)
    none = draft.default("scheduler", "none", "the config has no scheduler section")
    draft.put("schedule.warmup", "none", none)
    draft.put("schedule.decay", "constant", none)
    draft.assume(
        "the config has no scheduler section, so cfgx assumes a constant learning rate",
        config.table.position,
        "If the script passes a scheduler, give its launch script or the script itself.",
    )
    return None
