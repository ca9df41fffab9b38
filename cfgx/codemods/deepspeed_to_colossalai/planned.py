"""The settings that the plain form writes out, as the translator reads them from a dict in the code."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Files
from cfgx.base.findings import CfgxError
from cfgx.codemods.deepspeed_to_colossalai.engines import EngineCall
from cfgx.codemods.shared.deepspeed_configs import FoundConfig, Open
from cfgx.frameworks.booster_plugins import data_parallel_plugin

if TYPE_CHECKING:
    from cfgx.schemas.plan import Optimizer, Plan

BATCH_KEYS = {
    "micro": "train_micro_batch_size_per_gpu",
    "accumulation": "gradient_accumulation_steps",
    "global": "train_batch_size",
}
_PASSED_ON = ("lr", "betas", "eps", "weight_decay", "momentum")
"""These mean the same to every class, so they may be expressions."""
_SWITCHES = ("torch_adam", "adam_w_mode")
_WRITTEN_AS_GIVEN = (*BATCH_KEYS.values(), "scheduler", "steps_per_print")


def planned_settings(engine: EngineCall, config: FoundConfig, suits_gemini: bool) -> dict[str, Any] | None:
    """None where an expression or an unusual key leaves the meaning open, or in fp16, which may overflow."""
    params = config.get("optimizer.params", {})
    if not isinstance(params, dict) or not params.keys() <= {*_PASSED_ON, *_SWITCHES}:
        return None
    plan = _read(engine, config, params)
    if plan is None or plan.precision.dtype not in ("fp32", "bf16") or plan.sharding.stage is None:
        return None
    is_clients = "optimizer" in engine.given
    if not is_clients and plan.optimizer.name not in ("adam", "sgd"):
        return None
    plugin = _plugin(plan, suits_gemini and (is_clients or plan.optimizer.name == "adam"))
    if isinstance(limit := config.get("gradient_clipping"), Open):
        plugin["params"]["max_norm"] = limit
    batch = {name: config.get(key) for name, key in BATCH_KEYS.items()}
    if batch["accumulation"] is None and (batch["micro"] is None or batch["global"] is None):
        batch["accumulation"] = plan.batch.accumulation
    optimizer = None if is_clients else _optimizer(plan.optimizer, params, plugin)
    return {"plugin": plugin, "batch": batch, "optimizer": optimizer, "scheduler": config.get("scheduler")}


def _read(engine: EngineCall, config: FoundConfig, params: dict[str, Any]) -> Plan | None:
    from cfgx.translator.read import read_job

    table = {key: value for key, value in config.table.items() if key not in _WRITTEN_AS_GIVEN}
    table[BATCH_KEYS["micro"]] = 1
    if isinstance(table.get("gradient_clipping"), Open):
        del table["gradient_clipping"]
    if params:
        switches = {name: params[name] for name in _SWITCHES if name in params}
        table["optimizer"] = {**table["optimizer"], "params": switches}
    try:
        files = Files({"ds.json": json.dumps(table)})
        return read_job(
            "ds.json", files, dialect=f"deepspeed@{engine.release or 'latest'}", world_size=1
        ).plan
    except (TypeError, CfgxError):  # an `Open` is no JSON
        return None


def _plugin(plan: Plan, suits_gemini: bool) -> dict[str, Any]:
    stage, dtype = plan.sharding.stage or 0, plan.precision.dtype
    offloads_state, offloads_weights = plan.offload.optimizer != "none", plan.offload.parameters != "none"
    kind = data_parallel_plugin(stage, dtype != "fp32", offloads_state, suits_gemini)
    params: dict[str, Any] = {"precision": dtype, "max_norm": plan.optimizer.clip_norm or 0.0}
    if kind == "GeminiPlugin" and (offloads_state or offloads_weights):
        params.update(offload_optim_frac=1.0, offload_param_frac=float(offloads_weights))
    elif kind == "LowLevelZeroPlugin":
        params = {"stage": min(stage, 2), **params, **({"cpu_offload": True} if offloads_state else {})}
    return {"type": kind, "params": params}


def _optimizer(planned: Optimizer, written: dict[str, Any], plugin: dict[str, Any]) -> dict[str, Any]:
    params = {name: value for name, value in written.items() if name in _PASSED_ON}
    if planned.name == "sgd":
        return {"type": "SGD", "params": params}
    if isinstance(params.get("betas"), list):
        params["betas"] = tuple(params["betas"])
    params.setdefault("weight_decay", planned.weight_decay)
    is_decoupled = planned.decay_mode == "decoupled"
    if plugin["type"] == "GeminiPlugin" or "cpu_offload" in plugin["params"]:
        return {"type": "HybridAdam", "params": params | ({} if is_decoupled else {"adamw_mode": False})}
    return {"type": "AdamW" if is_decoupled else "Adam", "params": params}
