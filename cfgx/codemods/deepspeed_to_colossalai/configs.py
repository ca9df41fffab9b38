"""Decides whether an engine's config is written out as code or read at run time, and what it rules out."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.deepspeed_to_colossalai.settings import translate
from cfgx.codemods.engine.nodes import constant, dotted, module_of, parent, scope_of
from cfgx.codemods.shared.deepspeed_configs import FoundConfig, Open
from cfgx.frameworks.deepspeed import CLIENT_SCHEDULER_WINS, CLIPS_BY_DEFAULT, COSINE_STOPS_AT_END
from cfgx.schemas.releases import order

_MONITORS = ("tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler")
_UNDECIDED = (TypeError, AttributeError, KeyError)


def release_options(release: str | None) -> dict[str, Any]:
    """The keyword that tells `translate` the release, unless that one trains as the latest does."""
    if release is None or (CLIPS_BY_DEFAULT.holds_in(release) and COSINE_STOPS_AT_END.holds_in(release)):
        return {}
    return {"release": order("deepspeed", release)}


def settle(engine: EngineCall, shard_weights: bool) -> None:
    change = engine.change
    engine.options |= release_options(engine.release)
    if not shard_weights and (
        not engine.configs or any(c.may_be("zero_optimization.stage", 3) for c in engine.configs)
    ):
        engine.options["shard_weights"] = False
    refusals = []
    for config in engine.configs:
        try:
            settings = translate(config.table, **engine.options)
            _refuse_live_sections(engine, settings)
        except ValueError as error:
            refusals.append((config, str(error)))
        except _UNDECIDED:
            continue
        else:
            _remark(engine, config, settings)
            if _is_fixed(engine, config, settings):
                engine.settings = settings
    for config, cause in refusals:
        at = config.node or engine.call
        if len(refusals) == len(engine.configs):
            change.block(at, "config", cause, "Take it out of the config, or migrate this job by hand.")
        else:
            change.todo(at, "config", cause, "A run with that config stops with this message; take it out.")
    if engine.settings is None:
        message = "the config is chosen at run time, so booster_setup.py translates it then"
        change.note(engine.call, "config-at-run-time", message)


def section_wins(engine: EngineCall) -> bool:
    """Whether the config's scheduler beats the script's own."""
    return not CLIENT_SCHEDULER_WINS.holds_in(engine.release)


def _refuse_live_sections(engine: EngineCall, settings: dict[str, Any]) -> None:
    live = {
        "optimizer": "optimizer" not in engine.given,
        "scheduler": "lr_scheduler" not in engine.given or section_wins(engine),
    }
    for name in (name for name in live if live[name] and engine.trains):
        section = settings[name] or {}
        if "refused" in section:
            raise ValueError(section["refused"])
        for key, value in section.get("params", {}).items():
            if isinstance(value, str) and value == "auto":
                raise ValueError(f"the config's {name}.params.{key} is 'auto', and nothing fills it")


def _remark(engine: EngineCall, config: FoundConfig, settings: dict[str, Any]) -> None:
    change, plugin, at = engine.change, settings["plugin"], config.position
    if settings["zero_stage"] == 3 and plugin["type"] != "GeminiPlugin":
        message = "ZeRO-3 becomes ZeRO-2, which trains the same but keeps all weights on each GPU"
        hint = "Gemini needs Adam, 16 bits, no clipping of offloaded bf16, and no direct access to weights."
        change.note(at, "sharding-lowered", message, hint, "warning")
    if settings["zero_stage"] == 0 and plugin["params"]["precision"] != "fp32" and engine.trains:
        message = (
            "in 16 bits without ZeRO, DeepSpeed takes one empty Adam step as it starts; Booster does not"
        )
        change.note(at, "first-step", message, "The first updates will be somewhat larger.", "warning")
    if any(
        str(config.get(f"zero_optimization.offload_{part}.device")) == "nvme"
        for part in ("optimizer", "param")
    ):
        hint = "Give HybridAdam an nvme_offload_fraction if the host's memory is too small."
        change.note(at, "nvme-offload", "what went to NVMe now stays in the host's memory", hint, "warning")
    for name in (name for name in _MONITORS if config.get(f"{name}.enabled") is True):
        change.note(
            at, "monitor-dropped", f"Booster writes nothing to {name}", "Log from the loop.", "warning"
        )


def _is_fixed(engine: EngineCall, config: FoundConfig, settings: dict[str, Any]) -> bool:
    given = engine.given.get("config")
    if given is None or len(engine.configs) > 1 or len(origins := engine.flow.origins(given)) > 1:
        return False
    if config.node is None:
        named = origins[0].node
        is_literal = isinstance(constant(named), str) and not isinstance(parent(named), ast.arguments)
        return is_literal and not config.start and not any(True for _ in _open_values(config.table))
    if any(map(_is_handed_on, (use for use in engine.flow.uses(config.node) if use is not given))):
        return False
    if any(each.node is None for each in _open_values(config.table)):
        return False
    return all(_is_steady(engine, each.node) for each in _open_values(settings) if each.node)


def _is_handed_on(use: ast.expr) -> bool:
    """A function that is given the dict may change it."""
    return isinstance(parent(use), ast.Call | ast.keyword)


def _open_values(value: Any) -> Iterator[Open]:
    if isinstance(value, Open):
        yield value
    elif isinstance(value, dict | list | tuple):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _open_values(each)


def _is_steady(engine: EngineCall, node: ast.expr) -> bool:
    """Whether the expression has the same value at the call as where the dict is built."""
    module, scope = module_of(engine.call), scope_of(engine.call)
    if scope_of(node) is not scope or any(isinstance(each, ast.Call) for each in ast.walk(node)):
        return False
    names = filter(None, map(dotted, ast.walk(node)))
    bindings = (binding for name in names for binding in module.bindings.get((scope, name), ()))
    return all(getattr(binding, "lineno", 0) < node.lineno for binding in bindings)
