"""The fate of the settings that fed no key of the Plan."""

from __future__ import annotations

import re

from cfgx.base.patterns import lazy_pattern
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.gpc import conventions
from cfgx.translator.gpc.config import GpcConfig
from cfgx.translator.reading import Setting

_SCHEDULE_NOTE = "shapes a schedule that the config does not show; use it in your own scheduler"
_OUTSIDE = lazy_pattern(
    r"(?i)(?:^|_|\.)(?:(?:data)?(?:path|dir|root|file|url)|log\w*|debug|verbose|resume|workers|device|eval|save|output"
    r"|transform|dataset|monitor|method|interval|freq)(?:_|$)"
)
_REDUCERS = lazy_pattern(r"(?:DataParallel|SequenceParallel|ZeRO|PipelineSharedModule|Moe)GradientHandler")
_STAGE_SHAPE = "only describes what the stages send each other"
# What a setup module passes on from its config, and the key that each one decides.
_PASSED_ON: dict[str, PlanKey] = {
    "SHARD_PARAMETERS": "sharding.stage",
    "NO_DECAY": "optimizer.no_decay_names",
}


def account(config: GpcConfig, script_text: str | None) -> list[Setting]:
    """Give each a role or a key, and return those that shape a schedule which the job does not show.

    `script_text` is the code that reads the config, where that is in sight.
    """
    draft = config.draft
    config.mark("TENSOR_SHAPE", "speed", _STAGE_SHAPE)
    config.mark("schedule", "speed", _STAGE_SHAPE)
    handlers = config.first("gradient_handler")
    if handlers and isinstance(handlers.value, list):
        types = [str(each.get("type")) if isinstance(each, dict) else "" for each in handlers.value]
        if types and all(map(_REDUCERS.fullmatch, types)):
            draft.mark(handlers, "speed", "names a reduction of gradients that every framework does")
    schedule_constants = _link_conventions(config, script_text)
    helpers = [(leaf, fed) for leaf in _open(config) if (fed := config.fed_by(leaf.name.partition(".")[0]))]
    for leaf, fed in helpers:
        keys = [key for setting in fed if setting.role != "inert" for key in setting.keys]
        for key in keys:
            draft.link(key, leaf)
        if not keys and not _stands_alone(leaf):
            draft.mark(leaf, "inert", f"only feeds {fed[0].name}")
    for leaf in _open(config):
        if leaf.name not in schema(draft.dialect) and _OUTSIDE.search(leaf.name):
            draft.mark(leaf, "outside", "only the train script reads it")
    return schedule_constants


def _open(config: GpcConfig) -> list[Setting]:
    return [leaf for leaf in config.leaves.values() if not leaf.keys and leaf.role is None]


def _stands_alone(leaf: Setting) -> bool:
    """Whether a script would read this constant too, whatever else it feeds."""
    key = schema(leaf.schema).get(leaf.name)
    return key is not None and key.topic != "parallel" and leaf.name != "DEPTH"


def _link_conventions(config: GpcConfig, script_text: str | None) -> list[Setting]:
    draft = config.draft
    schedule_constants: list[Setting] = []
    for leaf in _open(config):
        if script_text is not None and leaf.name in _PASSED_ON and draft.has(_PASSED_ON[leaf.name]):
            draft.link(_PASSED_ON[leaf.name], leaf)
        key = _conventional_key(leaf, has_script=script_text is not None)
        if key is None:
            continue
        section, of_schedule = leaf.name.partition(".")[0], key.startswith("schedule.")
        if script_text is not None and not re.search(rf"\b{re.escape(section)}\b", script_text):
            if not config.fed_by(section):
                draft.mark(leaf, "inert", "the train script never reads it")
        elif of_schedule and draft.plan.get(key) is None:
            draft.mark(leaf, "training", _SCHEDULE_NOTE)
            schedule_constants.append(leaf)
        elif draft.has(key) and (script_text or of_schedule or draft.get(key) == leaf.value):
            draft.link(key, leaf)
    return schedule_constants


def _conventional_key(leaf: Setting, *, has_script: bool) -> PlanKey | None:
    """The key that a setting of this name usually decides."""
    name, section = leaf.name.lower(), leaf.name.partition(".")[0]
    if conventions.SCHEDULE.search(name) or section in ("lr_scheduler", "scheduler"):
        return "schedule.warmup" if "warm" in name else "schedule.decay"
    if section == "optimizer" and has_script:
        return next((key for key in conventions.OPTIMIZER if key == leaf.name), "optimizer.name")
    spellings = conventions.OPTIMIZER | conventions.RUN
    return next((key for key, names in spellings.items() if name in names), None)
