"""Says which plugins of a job the support module refuses to build, and keeps an old release's defaults."""

from __future__ import annotations

import ast
from typing import Any

from cfgx.codegen.literals import literal
from cfgx.codemods.colossalai_to_deepspeed.job import (
    BOOSTER_ARGUMENTS,
    DDP,
    GEMINI,
    HYBRID,
    ZERO,
    BoostedProgram,
    colossalai_name,
)
from cfgx.codemods.colossalai_to_deepspeed.reach import is_own_plugin, is_unreachable
from cfgx.codemods.colossalai_to_deepspeed.settings import IDLE_AT
from cfgx.codemods.engine.launches import Start
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, call_of, constant, has_spread, last_name
from cfgx.schemas.keys import schema

POSITIONAL = {
    DDP: ("broadcast_buffers",),
    ZERO: ("stage", "precision", "initial_scale"),
    GEMINI: (),
    HYBRID: ("tp_size", "pp_size"),
}
"""What the support module's classes take by position."""
_CHANGED_DEFAULTS = ("placement_policy", "initial_scale")
_FIXED_SCALING = ("growth_factor", "backoff_factor", "max_scale")
_BY_HAND = "Use another plugin, or set this one up by hand; `cfgx convert` writes a start."


def check_plugins(job: BoostedProgram) -> None:
    change = job.change
    for booster in job.constructions:
        if "plugin" not in arguments(booster, BOOSTER_ARGUMENTS) and not has_spread(booster):
            hint = "Give it TorchDDPPlugin(), and run again."
            change.unsupported(booster, "plugin-unknown", "this Booster has no plugin", hint)
    built = {call: name for call, name in job.plugins.items() if not is_unreachable(job, call)}
    refused = {call: found for call, name in built.items() if (found := _check(job, call, name))}
    for call in _own_plugins(job):
        refused[call] = [f"what {last_name(call.func)} overrides"]
        change.replace(call.func, f"{job.support(call, 'not_migrated')}({literal(last_name(call.func))})")
    usable = [call for call in built if call not in refused]
    for call, needs in refused.items():
        message, branch = f"a DeepSpeed config has nothing for {', '.join(needs)}", job.off_by_default(call)
        if not usable or (not branch and all(map(job.off_by_default, usable))):
            change.block(call, "plugin-unsupported", message, _BY_HAND)
        else:
            change.note(call, "plugin-limits", f"{message}, so choosing this raises", _BY_HAND, "warning")
            _mark_launches(job, branch.chosen_by if branch else [])


def _own_plugins(job: BoostedProgram) -> list[ast.Call]:
    classes = (node for each in job.modules for node in each.nodes if isinstance(node, ast.ClassDef))
    calls = (call_of(use) for cls in classes if is_own_plugin(job, cls) for use in job.named(cls.name))
    return [call for call in calls if call and not is_unreachable(job, call)]


def _mark_launches(job: BoostedProgram, starts: list[Start]) -> None:
    for start in starts:
        message = "this run asks for a plugin or a kind of parallelism that was not migrated"
        job.change.todo(start.launch.position, "plugin-unsupported", message, _BY_HAND)


def _check(job: BoostedProgram, call: ast.Call, name: str) -> list[str]:
    """What the plugin needs, as the job is usually started, that DeepSpeed lacks."""
    if name not in POSITIONAL:
        return [name]
    if len(call.args) > len(POSITIONAL[name]):
        hint = "Pass them as keywords, and run again."
        job.change.block(call, "plugin-unknown", "this plugin takes too many arguments by position", hint)
    given = arguments(call, POSITIONAL[name])
    _keep_old_defaults(job, call, name, given)
    _note_differences(job, call, name, given)
    if "custom_policy" in given and _is_stock(job, given["custom_policy"]):
        del given["custom_policy"]
    usual = {key: _usual_value(job, given[key]) for key in IDLE_AT if key in given}
    needs = [key for key, value in usual.items() if value not in (IDLE_AT[key], None, NOT_CONSTANT)]
    needs += ["custom_policy"] * (usual.get("custom_policy") is NOT_CONSTANT)
    chosen = [key for key in usual if key not in needs and constant(given[key]) is NOT_CONSTANT]
    if chosen and not needs:
        message = f"a run that sets {', '.join(chosen)} now raises here"
        job.change.note(call, "plugin-limits", message, _BY_HAND, "warning")
    branch = job.off_by_default(call) if chosen else None
    for key in chosen:
        asking = [s for s in (branch.chosen_by if branch else job.starts) if _turns_on(job, s, given[key])]
        if asking and len(asking) == len(job.starts):
            needs.append(key)
        _mark_launches(job, asking)
    return needs


def _keep_old_defaults(job: BoostedProgram, call: ast.Call, name: str, given: dict[str, ast.expr]) -> None:
    keys = (schema("colossalai").get(f"{name}.{each}") for each in _CHANGED_DEFAULTS if each not in given)
    old = {
        key.dest: literal(key.default_in(job.release), as_given=True)
        for key in keys
        if key and key.exists_in(job.release) and key.default_in(job.release) != key.default
    }
    if old and not has_spread(call):
        job.change.edit_call(call, put=old)


def _note_differences(job: BoostedProgram, call: ast.Call, name: str, given: dict[str, ast.expr]) -> None:
    stated = (each for each in _FIXED_SCALING if each in given and name != DDP)
    if own := [e for e in stated if constant(given[e]) != schema("colossalai")[f"{name}.{e}"].default]:
        message = f"DeepSpeed's loss scale doubles and halves without a ceiling, so {', '.join(own)} is lost"
        job.change.note(call, "loss-scale", message, "Other steps may be skipped for overflow.", "warning")
    if constant(given.get("enable_gradient_accumulation", ast.Constant(False))) is not False:
        message = "GeminiPlugin can weight accumulated micro-batches unequally, and DeepSpeed does not"
        job.change.note(call, "gemini-accumulation", message, "Such a run will differ.", "warning")


def _is_stock(job: BoostedProgram, policy: ast.expr) -> bool:
    """Whether it is one of ColossalAI's own, which leave a model on one shard as it is."""
    found = (node for node, _ in job.flow.origins(policy) if not isinstance(node, ast.Constant))
    return all(isinstance(each, ast.Call) and colossalai_name(job.flow.name(each.func)) for each in found)


def _usual_value(job: BoostedProgram, node: ast.expr) -> Any:
    """The value, or that of a command-line option which is left out. Else NOT_CONSTANT."""
    option = _option(job, node)
    if option is None:
        return job.flow.value(node)
    given = arguments(option)
    if "default" in given:
        return constant(given["default"])
    return {"store_true": False, "store_false": True}.get(constant(given.get("action")))


def _turns_on(job: BoostedProgram, start: Start, node: ast.expr) -> bool:
    """Whether the launch line sets the switch behind `node`, or gives that degree a value above 1."""
    option = _option(job, node)
    flags = [str(constant(each)) for each in option.args] if option else []
    if option and "action" in arguments(option):
        return any(word.shown in flags for word in start.launch.arguments)
    word = start.launch.argument(*flags)
    return word is not None and word.shown.isdigit() and int(word.shown) > 1


def _option(job: BoostedProgram, node: ast.expr) -> ast.Call | None:
    """The `add_argument` call behind `args.name`."""
    if not isinstance(node, ast.Attribute):
        return None
    found = (
        call
        for module in job.mentioning("add_argument")
        for call in module.calls.get("add_argument", ())
        if any(str(constant(flag)).lstrip("-").replace("-", "_") == node.attr for flag in call.args)
    )
    return next(found, None)
