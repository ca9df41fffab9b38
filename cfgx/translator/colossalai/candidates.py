"""Reads the plugin that reaches Booster. Where several may, only what they disagree on is unknown."""

from typing import Any, NamedTuple

from cfgx.base.values import Unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan_keys import NEUTRAL
from cfgx.syntax.python import PythonRun
from cfgx.syntax.python.tracing import agreed, undecided
from cfgx.syntax.python.values import render, settle
from cfgx.translator.colossalai import dtypes, upgrading
from cfgx.translator.colossalai.driver_input import BoosterInput
from cfgx.translator.colossalai.layout import DDP, GEMINI, LOW_LEVEL
from cfgx.translator.colossalai.plugins import read_plugin
from cfgx.translator.colossalai.sites import Candidate, Site, is_plugin
from cfgx.translator.colossalai.wrappers import read_wrappers
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments
from cfgx.translator.pytorch.native import encode

_DECIDED_BY_A_PLUGIN: tuple[PlanKey, ...] = (
    "parallel.tensor", "parallel.pipeline", "parallel.context", "sharding.stage", "offload.optimizer",
    "offload.parameters", "precision.dtype", "optimizer.clip_norm",
)  # fmt: skip


class ChosenPlugin(NamedTuple):
    """The plugin that the job runs with."""

    kind: str | None
    """The plugin's class, or the one that acts like the job's wrappers. None where it is not known."""
    arguments: CallArguments | None
    native: BoosterInput


def read_candidates(draft: Draft, run: PythonRun, site: Site) -> ChosenPlugin:
    if len(site.candidates) == 1:
        return _read_one(draft, run, site, site.candidates[0])
    drafts, kinds = [], []
    for candidate in site.candidates:
        own = Draft(draft.dialect, {}, None)
        own.release = draft.release
        kinds.append(_read_one(own, run, site, candidate).kind)
        drafts.append(own)
    unknown = undecided("the plugin", site.tests, site.call.position if site.call else None)
    choice = draft.state("plugin", unknown, unknown.position)
    for key in dict.fromkeys(key for own in drafts for key in own.origins):
        absent = 0.0 if key == "optimizer.clip_norm" else NEUTRAL.get(key)
        values = [own.get(key) if own.has(key) else absent for own in drafts]
        value = agreed([value for value in values if value is not None], unknown)
        if isinstance(value, Unknown) and value is not unknown:
            value = Unknown(
                value.reason, value.position, tuple(dict.fromkeys((*unknown.inputs, *value.inputs)))
            )
        draft.put(key, value, choice)
    for own in drafts:
        for name, setting in own.settings.items():
            if setting.stated or setting.role:
                draft.settings.setdefault(name, setting)
    kind = kinds[0] if len(set(kinds)) == 1 else None
    return ChosenPlugin(kind, None, {"plugin": encode(unknown), "booster": {}})


def _read_one(draft: Draft, run: PythonRun, site: Site, candidate: Candidate) -> ChosenPlugin:
    upgrades: list[str] = []
    native: BoosterInput = {"plugin": None, "booster": {}, "upgrades": upgrades}
    if candidate.is_wrapped:
        wrappers = read_wrappers(draft, candidate, dtypes.model_dtype(run, site.model))
        native["plugin"] = upgrading.native_wrappers(draft, wrappers, upgrades)
        return ChosenPlugin(GEMINI if draft.plan.sharding.stage == 3 else LOW_LEVEL, None, native)
    plugin, booster, arguments = candidate.plugin, candidate.booster, None
    if is_plugin(plugin):
        arguments = read_plugin(draft, plugin)
        native["plugin"] = upgrading.native_plugin(draft, plugin, arguments, upgrades)
    elif plugin is not None:
        unknown = put_unseen(draft, plugin)
        return ChosenPlugin(None, None, native | {"plugin": encode(unknown)})
    kind = arguments.owner if arguments else DDP
    mixed, setting = dtypes.mixed_precision_of(booster, plugin), None
    if mixed is not None and booster is not None:
        setting = draft.state("Booster.mixed_precision", mixed, booster.kwargs.where("mixed_precision"))
    if kind == DDP:
        dtypes.read_script_precision(draft, run, site.model, mixed, setting)
        native["booster"] = {} if mixed is None else {"mixed_precision": encode(mixed)}
    elif setting is not None:
        draft.mark(setting, "inert", f"{kind} decides the precision itself")
    if kind == DDP and mixed is None and draft.plan.precision.dtype != "fp32":
        native["gaps"] = ["The script's own cast to 16 bits is not reproduced."]
    return ChosenPlugin(kind, arguments, native)


def put_unseen(draft: Draft, plugin: Any) -> Unknown:
    """All that a plugin decides is unknown where it is built out of sight."""
    plain = settle(plugin)
    inputs = plain.inputs if isinstance(plain, Unknown) else ()
    reason = (
        plain.reason
        if plain is plugin and isinstance(plain, Unknown)
        else f"the plugin comes from `{render(plugin)}`"
    )
    unknown = Unknown(reason, getattr(plugin, "position", None), inputs)
    for key in _DECIDED_BY_A_PLUGIN:
        draft.put(key, unknown)
    return unknown
