"""The ZeRO and Gemini wrappers that scripts used before Booster."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Table, Unknown
from cfgx.frameworks.colossalai import GEMINI_OPTIMIZER_RENAMED
from cfgx.syntax.python.values import SPREAD, Call, render, settle
from cfgx.translator.arithmetic import compute
from cfgx.translator.colossalai import plugins
from cfgx.translator.colossalai.sites import Candidate, arguments_of_wrapper
from cfgx.translator.draft import Draft
from cfgx.translator.pytorch.arguments import CallArguments, bind

_SINCE = f"from {GEMINI_OPTIMIZER_RENAMED.since}"
_CLIP_NAMES = {"ZeroOptimizer": "clipping_norm", "LowLevelZeroOptimizer": "clip_grad_norm"}


def read_wrappers(draft: Draft, candidate: Candidate, model_dtype: Any) -> list[CallArguments]:
    """Put what the wrappers decide, and return their arguments: the model's, then the optimizer's."""
    model, optimizer = candidate.model_wrapper, candidate.optimizer_wrapper
    found: list[CallArguments] = []
    stage: Any = 3
    if model is not None and model.method == "zero_model_wrapper":
        found.append(plugins.arguments_of(draft, model, arguments_of_wrapper(model)))
        stage = draft.take("sharding.stage", found[0]["zero_stage"])
    elif optimizer is not None and optimizer.method == "LowLevelZeroOptimizer":
        stage = None
    elif model is None:
        stage = Unknown(
            "cannot find the code that wraps the model", optimizer.position if optimizer else None
        )
        draft.put("sharding.stage", stage if optimizer and optimizer.method == "zero_optim_wrapper" else 3)
    if isinstance(stage, Unknown):
        for key in ("offload.optimizer", "offload.parameters", "precision.dtype"):
            draft.put(key, stage)
    elif stage == 3 and model is not None:
        found.append(_read_gemini(draft, model))
    else:
        draft.put("precision.dtype", model_dtype, how="the type that the script gives its model")
    if optimizer is None:
        draft.put("optimizer.clip_norm", Unknown("cannot find the code that wraps the optimizer"))
        return found
    return found + _read_optimizer_wrapper(draft, optimizer, stage)


def _nested(draft: Draft, call: Call, name: str, owner: str) -> CallArguments:
    """The arguments that a wrapper passes on to `owner` from one dict."""
    config = bind(call, "colossalai", call.method, draft.release).get(name)
    values, hidden = Table(call.position), None
    if isinstance(config, Table):
        for key in (key for key in config if isinstance(key, str)):
            values.put(key, config[key], config.where(key))
    if config is not None and (not isinstance(config, Table) or SPREAD in config):
        plain = settle(config)
        hidden = (
            plain
            if isinstance(plain, Unknown)
            else Unknown(f"it may come from `{render(config)}`", call.position)
        )
    return plugins.arguments_from(draft, owner, values, hidden)


def _read_gemini(draft: Draft, call: Call) -> CallArguments:
    chosen = draft.state(call.method, call.name, call.position)
    policy = None
    if call.method == "zero_model_wrapper":
        arguments = _nested(draft, call, "gemini_config", "GeminiDDP")
    else:
        arguments = plugins.arguments_of(draft, call, arguments_of_wrapper(call))
    if call.method == "ZeroDDP":
        manager = call.argument(1, "gemini_manager")
        value = manager.argument(0, "placement_policy") if isinstance(manager, Call) else manager
        policy = arguments.stated["placement_policy"] = draft.state(
            "GeminiManager.placement_policy", settle(value), call.position
        )
    plugins.read_placement(draft, arguments, chosen, policy)
    dtype = plugins.option(arguments, "mixed_precision", "torch.float16")
    draft.put("precision.dtype", plugins.dtype_of(dtype.value), dtype)
    plugins.read_master_weights(draft, arguments)
    if "enable_gradient_accumulation" in arguments.stated:
        draft.link("batch.accumulation", arguments["enable_gradient_accumulation"])
    return arguments


def _read_optimizer_wrapper(draft: Draft, call: Call, stage: Any) -> list[CallArguments]:
    renamed = GEMINI_OPTIMIZER_RENAMED.holds_in(draft.release)
    gemini_optimizer = "GeminiOptimizer" if renamed else "ZeroOptimizer"
    arguments = plugins.arguments_of(draft, call, arguments_of_wrapper(call))
    found = [arguments]
    if call.method == "GeminiAdamOptimizer":
        arguments.owner = gemini_optimizer
        for name, setting in arguments.stated.items():
            setting.schema_key = f"{arguments.owner}.{name}"
    elif call.method == "zero_optim_wrapper":
        inner = "LowLevelZeroOptimizer" if stage != 3 else gemini_optimizer
        found.append(_nested(draft, call, "optim_config", inner))
    if stage is None:
        partition = arguments["partition_grad"]
        draft.put("sharding.stage", compute(lambda on: 2 if on else 1, partition.value), partition)
    if stage in (None, 1, 2):
        plugins.put_cpu_offload(draft, found[-1]["cpu_offload"])
        plugins.read_master_weights(draft, found[-1])
    plugins.read_scale(draft, arguments)
    if call.method == "zero_optim_wrapper" and stage == 3 and renamed:
        arguments.ignore(
            f"{_SINCE} the wrapper passes it on under a name that Gemini no longer reads", "max_norm"
        )
        plugins.read_clipping(draft, found[-1], "max_norm")
    else:
        plugins.read_clipping(draft, arguments, _CLIP_NAMES.get(arguments.owner, "max_norm"))
    if arguments.owner == "GeminiOptimizer":
        arguments.ignore(f"{_SINCE} Gemini reads max_norm instead", "clipping_norm")
    for each in found:
        if each.owner in ("ZeroOptimizer", "GeminiOptimizer") and call.method != "GeminiAdamOptimizer":
            strays = [name for name in each.stated if not each.takes(name) and not each[name].role]
            each.ignore(f"{each.owner} silently ignores keywords that it does not know", *strays)
    return found
