"""A script's plugin or wrappers as the plugin call that does the same on the installed release."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown
from cfgx.frameworks.colossalai import GEMINI_RENAMED_ARGUMENTS
from cfgx.schemas.keys import schema
from cfgx.syntax.python.values import Call
from cfgx.translator.colossalai.layout import GEMINI, LOW_LEVEL
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments, bind
from cfgx.translator.pytorch.native import encode

_PACKAGE = "colossalai.booster.plugin"
_RENAMED = {
    **GEMINI_RENAMED_ARGUMENTS,
    "clipping_norm": "max_norm",
    "clip_grad_norm": "max_norm",
    "zero_stage": "stage",
}
_OLD_PLACEMENTS = {"cuda": 0.0, "cpu": 1.0}
_OBJECTS = ("device", "chunk_init_device")


def native_plugin(draft: Draft, call: Call, arguments: CallArguments, upgrades: list[str]) -> Any:
    if arguments.hidden is not None:
        return encode(arguments.hidden)
    given = dict(bind(call, "colossalai", call.method, draft.release))
    keywords = _installed(call.method, {**_changed_defaults(arguments), **given}, upgrades)
    return {"call": f"{_PACKAGE}.{call.method}", "args": [], "kwargs": encode(keywords)}


def native_wrappers(draft: Draft, wrappers: list[CallArguments], upgrades: list[str]) -> Any:
    """The plugin is given the wrappers' own values, stated or default."""
    stage, dtype = draft.get("sharding.stage"), draft.get("precision.dtype")
    for value in (stage, dtype, *(arguments.hidden for arguments in wrappers)):
        if isinstance(value, Unknown):
            return encode(value)
    gemini = any(arguments.owner in ("GeminiDDP", "ZeroDDP") for arguments in wrappers)
    plugin = GEMINI if gemini else LOW_LEVEL
    given: dict[str, Any] = {}
    for arguments in wrappers:
        own = (
            s
            for s in draft.settings.values()
            if s.name.startswith(f"{arguments.label}.") and s.role != "inert"
        )
        given |= {setting.name.partition(".")[2]: setting.value for setting in own}
        if "placement_policy" in arguments.stated:
            given["placement_policy"] = arguments["placement_policy"].value
    given |= {"precision": dtype} if gemini else {"precision": dtype, "stage": stage}
    upgrades.append(f"The wrappers from before Booster run as {plugin}.")
    upgrades.append("left out: the sharding stage and the precision, which the run takes from cfgx's reading")
    return {"call": f"{_PACKAGE}.{plugin}", "args": [], "kwargs": encode(_installed(plugin, given, []))}


def _changed_defaults(arguments: CallArguments) -> dict[str, Any]:
    keys = schema("colossalai").children(arguments.owner) if arguments.release else []
    return {
        key.dest: key.default_in(arguments.release)
        for key in keys
        if key.exists_in(arguments.release) and key.default_in(arguments.release) != key.default
    }


def _installed(plugin: str, given: dict[str, Any], upgrades: list[str]) -> dict[str, Any]:
    table, keywords = schema("colossalai"), {}

    def exists(name: str) -> bool:
        key = table.get(f"{plugin}.{name}")
        return key is not None and key.exists_in(None)

    for name, value in given.items():
        new = name if exists(name) else _RENAMED.get(name, name)
        if name in _OBJECTS:
            continue
        if exists(new) or not table.children(plugin):
            keywords[new] = value
        if new != name or new not in keywords:
            upgrades.append(
                f"{name} is now {new}." if new in keywords else f"{name} no longer exists, and is left out."
            )
    policy = keywords.get("placement_policy")
    if isinstance(policy, str) and policy in _OLD_PLACEMENTS:
        share = _OLD_PLACEMENTS[policy]
        keywords |= {"placement_policy": "static", "offload_optim_frac": share, "offload_param_frac": share}
        upgrades.append(f'placement_policy="{policy}" is now "static" with offload fractions of {share:g}.')
    return keywords
