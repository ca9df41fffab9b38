"""Each plugin becomes a DeepSpeed config, and the Booster becomes the config that was chosen."""

from __future__ import annotations

import ast
import math
from functools import partial
from operator import eq
from typing import Any

from cfgx.codegen.literals import literal
from cfgx.codemods.colossalai_to_deepspeed.job import (
    BOOSTER_ARGUMENTS,
    PROFILES,
    BoostedProgram,
    Traits,
    asks_for_autocast,
    colossalai_name,
)
from cfgx.codemods.colossalai_to_deepspeed.settings import (
    PluginArguments,
    PluginValue,
    both,
    either,
    fixed,
    launched_values,
    usual_value,
)
from cfgx.codemods.engine.changes import call_code, code
from cfgx.codemods.engine.module import imported_name
from cfgx.codemods.engine.nodes import NOT_CONSTANT, arguments, module_of

Section = dict[str, Any]
_POSITIONAL = {"zero": ("stage", "precision", "initial_scale"), "hybrid": ("tp_size", "pp_size")}
_POSITIONAL["moe"] = ("tp_size", "pp_size", "ep_size")
_IDLE: dict[str, Any] = dict.fromkeys(("tp_size", "pp_size", "sp_size", "ep_size", "moe_tp_size"), 1)
_IDLE |= {"use_fp8": False, "fp8_communication": False, "master_weights": True, "norm_type": 2.0}
_IDLE |= {"force_outputs_fp32": False}
"""Arguments that a DeepSpeed config cannot express, and the values at which they do nothing."""
_FIXED_SCALING = ("growth_factor", "backoff_factor", "max_scale")
"""DeepSpeed's loss scale moves as a plugin's does with the defaults of these."""
_BY_HAND = "Use another plugin's branch, or set this one up by hand; `cfgx convert` writes a start."


def rewrite_plugins(job: BoostedProgram) -> None:
    usable: dict[ast.AST, bool] = {}
    for booster, choices in job.choices.items():
        for choice in choices:
            if choice not in usable:
                usable[choice] = _rewrite_plugin(job, booster, choice)
        if not any(usable[choice] for choice in choices) and not job.change.blocked:
            message = "every plugin of this job needs something that a DeepSpeed config cannot express"
            hint = "Tensor, pipeline and expert parallelism, FSDP and fp8 have to be set up by hand."
            job.change.block(booster, "plugin-unsupported", message, hint)
        _rewrite_booster(job, booster)


def _rewrite_booster(job: BoostedProgram, booster: ast.Call) -> None:
    given = arguments(booster, BOOSTER_ARGUMENTS)
    if asks_for_autocast(booster):
        job.change.edit_call(booster, job.support(booster, "with_autocast"))
        job.gone.add(booster.func)
    elif "plugin" in given:
        job.change.replace(booster, code(given["plugin"]))
        job.gone.add(booster.func)


def _rewrite_plugin(job: BoostedProgram, booster: ast.Call, node: ast.AST) -> bool:
    """False if the job, as it is usually started, cannot run on this choice."""
    if isinstance(node, ast.Call) and _is_undefined(job, node.func):
        message = f"{ast.unparse(node.func)} is not imported, so this branch fails, as it did before"
        job.change.note(node, "undefined-plugin", message, "Write its config by hand.", "warning")
        return False
    names = job.flow.names(node.func) if isinstance(node, ast.Call) else []
    profile = PROFILES.get(colossalai_name(names[0])) if len(names) == 1 else None
    if not isinstance(node, ast.Call) or not profile or len(node.args) > len(_POSITIONAL.get(profile, ())):
        message = "this Booster may have no plugin, or one that cannot be read"
        hint = "Build each plugin by calling ColossalAI's class with keywords, and run again."
        job.change.block(booster, "plugin-unknown", message, hint)
        return False
    release = job.project.source_release or job.project.pinned(module_of(node).path, "colossalai")
    plugin = colossalai_name(names[0])
    settings = PluginArguments(job.flow, node, _POSITIONAL.get(profile, ()), plugin, release)
    config: Section = {"profile": fixed(profile)} if job.tests_class else {}
    if profile in ("ddp", "fsdp"):
        config |= {"zero_optimization": {"stage": fixed(0)}, "gradient_clipping": fixed(0.0)}
        job.traits[node] = Traits(profile)
    else:
        config |= _sharded(job, node, profile, settings)
    limits = {name: settings.get(name, idle) for name, idle in _IDLE.items()}
    limits = {name: each for name, each in limits.items() if each.value not in (_IDLE[name], None)}
    if profile == "fsdp":
        limits["fsdp"] = fixed(True)
    if "custom_policy" in settings.given and not _is_stock(job, settings.given["custom_policy"]):
        limits["custom_policy"] = settings.get("custom_policy", None)
    new = _render(config)
    if limits:
        guarded = {name: each.code for name, each in limits.items()}
        new = call_code(job.support(node, "data_parallel_only"), new, **guarded)
    job.change.replace(node, new)
    job.gone.add(node.func)
    values = (*node.args, *(keyword.value for keyword in node.keywords))
    job.gone.update(value for value in values if code(value) not in new)
    return _report_limits(job, node, limits)


def _is_undefined(job: BoostedProgram, node: ast.expr) -> bool:
    module = module_of(node)
    stars = (imported_name(alias)[:-2] for alias in module.aliases if alias.name == "*")
    has_star = not all(job.project.resolve(module.path, star) for star in stars)
    return isinstance(node, ast.Name) and node.id in PROFILES and not has_star and not job.flow.bindings(node)


def _is_stock(job: BoostedProgram, policy: ast.expr) -> bool:
    """Whether it is one of ColossalAI's own, which leave a model on one shard as it is."""
    found = (node for node, _ in job.flow.origins(policy) if not isinstance(node, ast.Constant))
    return all(isinstance(each, ast.Call) and colossalai_name(job.flow.name(each.func)) for each in found)


def _report_limits(job: BoostedProgram, call: ast.Call, limits: dict[str, PluginValue]) -> bool:
    usual = {name: usual_value(job, each) for name, each in limits.items()}
    always = [name for name, value in usual.items() if value not in (_IDLE.get(name), None, NOT_CONSTANT)]
    asked = [name for name, each in limits.items() if set(launched_values(job, each)) - {"1"}]
    unknown = [name for name, each in limits.items() if usual[name] is NOT_CONSTANT and each.node]
    if needed := list(dict.fromkeys((*always, *asked, *unknown))):
        message = (
            f"DeepSpeed's config has nothing for {', '.join(needed)}, so a run that asks for it stops here"
        )
        job.change.todo(call, "plugin-unsupported", message, _BY_HAND)
    elif limits:
        message = f"a run that sets {', '.join(limits)} now stops here"
        job.change.note(call, "plugin-limits", message, _BY_HAND, "warning")
    return not always


def _sharded(job: BoostedProgram, call: ast.Call, profile: str, settings: PluginArguments) -> Section:
    precision = settings["precision"]
    fp16, bf16 = (precision.through(partial(eq, name), f'{{}} == "{name}"') for name in ("fp16", "bf16"))
    parameters = fixed(False)
    if profile == "gemini":
        stage, offload, parameters = _gemini(settings)
    elif profile == "zero":
        stage, offload = settings["stage"], settings["cpu_offload"]
    else:
        stage = settings["zero_stage"]
        offload = both(settings["cpu_offload"], stage.through(bool, "{} > 0"))
        # At stage 0 DeepSpeed's 16-bit wrappers take an empty step, and mis-scale fp16 gradients.
        least = precision.through(lambda name: int(name in ("fp16", "bf16")), 'int({} != "fp32")')
        if not stage.truth:
            stage = least if stage.is_fixed else PluginValue(f"{stage.code} or {least.code}")
    zero: Section = {"stage": stage}
    for key, wanted in (("offload_optimizer", offload), ("offload_param", parameters)):
        if wanted.truth is not False:
            zero[key] = {"device": wanted.through(lambda _: "cpu", '"cpu" if {} else "none"')}
    if profile != "gemini":
        size = settings["reduce_bucket_size_in_m" if profile == "zero" else "zero_bucket_size_in_m"]
        zero["reduce_bucket_size"] = PluginValue(f"{size.code} * 2**20")
    config: Section = {"zero_optimization": zero}
    if fp16.truth is not False:
        config["fp16"] = {"enabled": fp16} | _loss_scale(job, call, settings)
    if bf16.truth is not False:
        config["bf16"] = {"enabled": bf16}
    config["gradient_clipping"] = settings.get("max_norm", float(settings.default("max_norm")))
    if settings.get("cast_inputs", True).value is not True:
        config["cast_inputs"] = settings.get("cast_inputs", True)
    job.traits[call] = Traits(profile, fp16.truth, offload.truth)
    return config


def _gemini(settings: PluginArguments) -> tuple[PluginValue, PluginValue, PluginValue]:
    """The stage, and whether the optimizer and the parameters are on the host. A fraction counts as all."""
    policy = settings["placement_policy"]
    moves = policy.through(lambda name: name in ("auto", "cpu"), '{} in ("auto", "cpu")')
    optimizer, parameters = (
        either(moves, settings[name].through(bool, "{} > 0"))
        for name in ("offload_optim_frac", "offload_param_frac")
    )
    shards = either(moves, settings["shard_param_frac"].through(bool, "{} > 0"))
    return shards.through(lambda on: 3 if on else 2, "3 if {} else 2"), optimizer, both(shards, parameters)


def _loss_scale(job: BoostedProgram, call: ast.Call, settings: PluginArguments) -> Section:
    scale = settings["initial_scale"]
    if isinstance(scale.value, int | float) and scale.value > 0:
        power = fixed(round(math.log2(scale.value)))
    else:
        power = PluginValue(f"round({job.change.package(call, 'math')}.log2({scale.code}))")
    if own := [name for name in _FIXED_SCALING if settings[name].value != settings.default(name)]:
        message = f"DeepSpeed's loss scale doubles and halves without a ceiling, so {', '.join(own)} is lost"
        job.change.note(call, "loss-scale", message, "Other steps may be skipped for overflow.", "warning")
    least = settings["min_scale"]
    return {
        "initial_scale_power": power,
        "loss_scale_window": settings["growth_interval"],
        "hysteresis": settings["hysteresis"],
        "min_loss_scale": least
        if isinstance(least.value, int)
        else PluginValue(f"max(1, int({least.code}))"),
    }


def _render(section: Section, depth: int = 1) -> str:
    items = [
        f"{literal(key)}: {_render(value, depth + 1) if isinstance(value, dict) else value.code}"
        for key, value in section.items()
    ]
    if depth > 1 and len(items) < 3 and sum(map(len, items)) < 70:
        return f"{{{', '.join(items)}}}"
    return "{\n" + "".join(f"{'    ' * depth}{item},\n" for item in items) + "    " * (depth - 1) + "}"
