"""The fate of the settings that fed no key of the Plan."""

from __future__ import annotations

import re

from cfgx.schemas.keys import schema
from cfgx.translator.gpc import conventions
from cfgx.translator.gpc.config import Config
from cfgx.translator.reading import Setting

SCHEDULE_NOTE = "shapes a schedule that the config does not show; use it in your own scheduler"
_OUTSIDE = re.compile(
    r"(?i)(?:^|_|\.)(?:(?:data)?(?:path|dir|root|file|url)|log\w*|debug|verbose|resume|workers|device|eval|save|output"
    r"|transform|dataset|monitor|method|interval|freq)(?:_|$)"
)
_REDUCERS = re.compile(r"(?:DataParallel|SequenceParallel|ZeRO|PipelineSharedModule|Moe)GradientHandler")
_STAGE_SHAPE = "only describes what the stages send each other"
# What a setup module passes on from its config, and the key that each one decides.
_PASSED_ON = {"SHARD_PARAMETERS": "sharding.stage", "NO_DECAY": "optimizer.no_decay_names"}


def account(config: Config, script_text: str | None) -> None:
    """`script_text` is the code that reads the config, where that is in sight."""
    draft = config.draft
    config.mark("TENSOR_SHAPE", "speed", _STAGE_SHAPE)
    config.mark("schedule", "speed", _STAGE_SHAPE)
    handlers = config.first("gradient_handler")
    if handlers and isinstance(handlers.value, list):
        types = [str(each.get("type")) if isinstance(each, dict) else "" for each in handlers.value]
        if types and all(map(_REDUCERS.fullmatch, types)):
            draft.mark(handlers, "speed", "names a reduction of gradients that every framework does")
    for leaf in _open(config):
        if script_text is not None and leaf.name in _PASSED_ON and draft.has(_PASSED_ON[leaf.name]):
            draft.link(_PASSED_ON[leaf.name], leaf)
        _link_convention(config, leaf, script_text)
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


def _open(config: Config) -> list[Setting]:
    return [leaf for leaf in config.leaves.values() if not leaf.keys and leaf.role is None]


def _stands_alone(leaf: Setting) -> bool:
    """Whether a script would read this constant too, whatever else it feeds."""
    key = schema(leaf.schema).get(leaf.name)
    return key is not None and key.topic != "parallel" and leaf.name != "DEPTH"


def _link_convention(config: Config, leaf: Setting, script_text: str | None) -> None:
    draft, name = config.draft, leaf.name.lower()
    keys = [key for key, names in (conventions.OPTIMIZER | conventions.RUN).items() if name in names]
    section = leaf.name.partition(".")[0]
    if conventions.SCHEDULE.search(name) or section in ("lr_scheduler", "scheduler"):
        keys = ["schedule.warmup" if "warm" in name else "schedule.decay"]
    elif section == "optimizer" and script_text is not None:
        keys = [leaf.name if leaf.name in conventions.OPTIMIZER else "optimizer.name"]
    if not keys:
        return
    settled = draft.plan.get(keys[0]) is not None
    if script_text is not None and not re.search(rf"\b{re.escape(section)}\b", script_text):
        if not config.fed_by(section):
            draft.mark(leaf, "inert", "the train script never reads it")
    elif keys[0].startswith("schedule.") and not settled:
        draft.mark(leaf, "training", SCHEDULE_NOTE)
    elif draft.has(keys[0]) and (
        script_text or keys[0].startswith("schedule.") or draft.get(keys[0]) == leaf.value
    ):
        draft.link(keys[0], leaf)
