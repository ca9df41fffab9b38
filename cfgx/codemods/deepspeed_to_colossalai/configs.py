"""What the configs that are known rule out, and what the report should say of them."""

from __future__ import annotations

import ast
from collections.abc import Iterator
from typing import Any

from cfgx.base.files import to_text
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.deepspeed_to_colossalai.planned import planned_settings
from cfgx.codemods.deepspeed_to_colossalai.settings import LATEST_RELEASE, parse_config, translate
from cfgx.codemods.engine.branches import off_by_default
from cfgx.codemods.engine.nodes import dotted, module_of, parent, scope_of
from cfgx.codemods.shared.deepspeed_configs import FoundConfig, Open
from cfgx.frameworks import deepspeed
from cfgx.schemas.releases import order

_MONITORS = ("tensorboard", "wandb", "comet", "csv_monitor", "flops_profiler")
_UNDECIDED = (TypeError, AttributeError, KeyError)
_NAME_THE_RELEASE = "If the job ran on an older one, name it, as in 'deepspeed@0.14.4->colossalai'."


def release_options(release: str | None) -> dict[str, Any]:
    """The keyword that tells `translate` and `initialize` the release, unless it is the latest."""
    numbers = order("deepspeed", release) if release else LATEST_RELEASE
    return {"release": numbers} if numbers < LATEST_RELEASE else {}


def check(engine: EngineCall) -> None:
    change, refusals = engine.change, []
    for config in engine.configs:
        try:
            _refuse_live_sections(engine, translate(config.table, **release_options(engine.release)))
        except ValueError as error:
            if "nothing fills it" not in str(error) or not _is_loaded_by_script(engine):
                refusals.append((config, str(error)))
        except _UNDECIDED:
            pass
        _remark(engine, config)
    for config, cause in refusals:
        hint = "A run with this config stops as it starts; take the feature out."
        if len(refusals) == len(engine.configs):
            hint = "Take it out of the config, or migrate this job by hand."
            change.block(config.node or engine.call, "config", cause, hint)
        elif config.start:
            change.todo(config.start.launch.position, "config", cause, hint)
        elif config.node and not off_by_default(change.project, config.node, engine.call):
            change.todo(config.node, "config", cause, hint)
        else:
            change.note(config.position, "config", cause, hint, "warning")
    if not engine.configs:
        message = "the config is not known before the run, so booster_setup.py checks it as the job starts"
        change.note(engine.call, "config-at-run-time", message, "Give it with --config to check it now.")
    if engine.release is None and engine.trains:
        _note_assumed_release(engine)


def _is_loaded_by_script(engine: EngineCall) -> bool:
    """A script that reads the file itself may fill its "auto" values."""
    given = engine.given.get("config")
    return any(isinstance(node, ast.Call) for node, _ in (engine.flow.origins(given) if given else ()))


def section_wins(engine: EngineCall) -> bool:
    """Whether the config's scheduler beats the script's own."""
    return not deepspeed.CLIENT_SCHEDULER_WINS.holds_in(engine.release)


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


def _remark(engine: EngineCall, config: FoundConfig) -> None:
    change, at = engine.change, config.position
    if config.file in change.project and not _is_loaded_by_script(engine):
        try:
            parse_config(to_text(change.project.data(config.file)).removeprefix("\ufeff"))
        except ValueError:
            message = "this config is not JSON, and needs the hjson package, which came with DeepSpeed"
            change.note(at, "config", message, "Add hjson to the job's requirements.", "warning")
    devices = (config.get(f"zero_optimization.offload_{part}.device") for part in ("optimizer", "param"))
    if "nvme" in map(str, devices):
        hint = "Give HybridAdam an nvme_offload_fraction if the host's memory is too small."
        change.note(at, "nvme-offload", "what went to NVMe now stays in the host's memory", hint, "warning")
    for name in (name for name in _MONITORS if config.get(f"{name}.enabled") is True):
        message = f"Booster writes nothing to {name}"
        change.note(at, "monitor-dropped", message, "Log from the loop.", "warning")
    is_faulty = deepspeed.HALF_PRECISION_FAULTY_WITHOUT_ZERO.holds_in(engine.release)
    if (
        is_faulty
        and config.get("fp16.enabled") is True
        and str(config.get("zero_optimization.stage", 0)) == "0"
    ):
        message = "in fp16 without ZeRO, this DeepSpeed wrongly divides the gradients by the loss scale"
        change.note(
            at, "training-changed", message, "Booster does not, so its updates may be larger.", "warning"
        )


def _note_assumed_release(engine: EngineCall) -> None:
    assumed = "no release of DeepSpeed is pinned, so the latest is assumed"
    if not engine.configs or any(each.get("gradient_clipping") is None for each in engine.configs):
        message = (
            f"{assumed}: without gradient_clipping in the config it clips at 1.0, "
            f"which releases before {deepspeed.CLIPS_BY_DEFAULT.since} do not"
        )
        engine.change.note(engine.call, "release-assumed", message, _NAME_THE_RELEASE, "warning")
    scopes = {scope_of(use) for use in engine.uses}
    entered = (each for scope in scopes for each in module_of(scope).calls.get("autocast", ()))
    for call in (each for each in entered if scope_of(each) in scopes):
        since = deepspeed.DISABLES_OUTER_AUTOCAST.since
        message = f"{assumed}: from {since} the engine turns off a GPU autocast that is entered outside it"
        engine.change.note(call, "autocast", message, _NAME_THE_RELEASE, "warning")


def note_lowered_sharding(engine: EngineCall) -> None:
    if not engine.configs or engine.may_be_at(3):
        message = "ZeRO-3 runs as ZeRO-2, which trains the same but keeps all weights on each GPU"
        hint = (
            "For Gemini, give --set sharding.stage=3. It needs Adam, 16 bits, every trained layer in every "
            "forward pass, and no access to the weights outside the engine."
        )
        engine.change.note(
            engine.call, "sharding-lowered", message, hint, "warning" if engine.configs else "info"
        )


def fixed_settings(engine: EngineCall, gemini: bool) -> dict[str, Any] | None:
    """The settings, if the code holds the config as a dict that nothing changes."""
    given = engine.given.get("config")
    if given is None or len(engine.configs) != 1 or len(engine.flow.origins(given)) > 1:
        return None
    (config,) = engine.configs
    if config.node is None or any(each.node is None for each in _open_values(config.table)):
        return None
    if is_handed_on(engine, config):
        return None
    settings = planned_settings(engine, config, gemini)
    return (
        settings
        if all(_is_steady(engine, each.node) for each in _open_values(settings) if each.node)
        else None
    )


def is_literally(value: Any, wanted: int) -> bool:
    return isinstance(value, int | float) and value == wanted


def is_handed_on(engine: EngineCall, config: FoundConfig) -> bool:
    """Another function that is given the dict may change it."""
    uses = engine.flow.uses(config.node) if config.node else ()
    others = (use for use in uses if use is not engine.given.get("config"))
    return any(isinstance(parent(use), ast.Call | ast.keyword) for use in others)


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
