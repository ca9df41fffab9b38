"""Which layouts the written setup gives the legacy engine, which knows no Transformers class itself."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.fallback import Fallback, fall_back
from cfgx.translator.output import Output
from cfgx.translator.pytorch.model_code import stock_config

_SPLITS: tuple[PlanKey, ...] = ("parallel.tensor", "parallel.pipeline")
_IN_A_ROW = ("gpt2", "gpt_neox", "llama", "mistral", "qwen2", "qwen3", "mixtral", "qwen3_moe", "deepseek_v3")


def fit_layout(output: Output) -> Fallback:
    plan = output.plan
    missing = _missing_layouts(plan, stock_config(output))
    stays_split = any(plan.get(key) != 1 and key not in missing for key in _SPLITS)
    has_zero = plan.precision.dtype != "fp32" and not stays_split
    return fall_back(output, missing, highest_stage=3 if has_zero else 0)


def _missing_layouts(plan: Plan, config: Mapping[str, Any]) -> dict[PlanKey, str]:
    missing: dict[PlanKey, str] = {"parallel.context": "the engine has no context parallelism"}
    if plan.objective.kind not in (None, "next-token"):
        missing["parallel.pipeline"] = f"the written pipeline has no {plan.objective.kind} loss"
    if not config:  # the model is the user's, and splits itself
        return missing
    missing["parallel.expert"] = "a gpc.config has no expert parallelism"
    if (plan.model.experts or 1) > 1:
        missing["parallel.tensor"] = "the engine's tensor-parallel layers cannot hold experts"
    if why := _against_pipeline(config):
        missing.setdefault("parallel.pipeline", why)
    return missing


def _against_pipeline(config: Mapping[str, Any]) -> str:
    if config["model_type"] not in _IN_A_ROW:
        return f"the written pipeline cannot split {config['architectures'][0]} into layers"
    if config.get("output_router_logits") and config.get("router_aux_loss_coef") != 0:
        return "the engine's pipeline would drop the routers' balancing loss"
    if config.get("use_sliding_window"):
        return "the written pipeline does not support a sliding window that differs between layers"
    return ""
