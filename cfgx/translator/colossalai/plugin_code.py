"""The constants of the layout and the precision, and `build_plugin()`."""

from __future__ import annotations

import math

from cfgx.base.findings import CfgxError
from cfgx.codegen.literals import literal, whole
from cfgx.codegen.rendering import HoleItem
from cfgx.frameworks import colossalai
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.colossalai.layout import (
    DDP,
    GEMINI,
    HYBRID,
    LOW_LEVEL,
    MOE,
    VOCABULARY_BLOCK,
    BoosterLayout,
)
from cfgx.translator.output import Output
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.module import WrittenModule

Keywords = dict[str, str]
"""The code of each named argument."""

_LARGEST_SCALE = 2**32
_MEGA = 2**20
_USUAL_CHUNK = 32 * _MEGA
_FEWEST_CHUNKS = 64
_CHUNK_SETTINGS = (f"{GEMINI}.min_chunk_size_m", f"{GEMINI}.search_range_m")
_LAYER_MATRICES = 12  # about the size of a layer, in square matrices of the model's width
_ATTENTION_MATRICES = 4  # of each layer: a lower bound on the size of a model
_SCALE_KEYS: tuple[PlanKey, ...] = (
    "precision.loss_scale",
    "precision.dynamic_scale",
    "precision.min_scale",
    "precision.scale_window",
    "precision.hysteresis",
)
_REMARKS = {
    "enable_flash_attention": "without it, some layouts lose the causal mask",
    "make_vocab_size_divisible_by": "here ColossalAI fails on a padded vocabulary",
    "min_chunk_size_m": "a chunk must be far smaller than the model",
}


def switch(module: WrittenModule, name: str, key: PlanKey, value: bool, remark: str = "") -> str:
    """A constant that is True or False; a required input if `key` is unknown."""
    output = module.output
    if not output.reading.is_unknown(key):
        output.exact(key, name)
        return module.constant(name, value, remark)
    output.exact(key, name, "it is a required input of the converted job")
    return module.required(name, "switch", f"Required, 0 or 1: {output.require(name, key)}")


def write_parallel(module: WrittenModule, layout: BoosterLayout) -> Keywords:
    if not layout.hybrid:
        return {}
    output = module.output
    keywords = {"tp_size": "1", "pp_size": "1"}
    degrees: tuple[tuple[str, str, PlanKey, int], ...] = (
        ("tp_size", "TENSOR_PARALLEL", "parallel.tensor", layout.tensor),
        ("pp_size", "PIPELINE_PARALLEL", "parallel.pipeline", layout.pipeline),
        ("ep_size", "EXPERT_PARALLEL", "parallel.expert", layout.expert),
    )
    for keyword, name, key, degree in degrees:
        if degree > 1:
            keywords[keyword] = module.constant(name, degree)
            output.exact(key, name)
    if layout.tensor > 1 and output.plan.parallel.tensor_mode != "1d":
        output.manual("parallel.tensor_mode", None, "Booster splits layers in one dimension only")
    if layout.pipeline > 1:
        keywords["microbatch_size"] = "MICRO_BATCH"
        if layout.chunks > 1 or output.reading.is_unknown("parallel.chunks"):
            keywords["num_model_chunks"] = module.setting("MODEL_CHUNKS", "parallel.chunks", kind="int")
            keywords["pp_style"] = '"interleaved" if MODEL_CHUNKS > 1 else "1f1b"'
    if layout.sequence:
        keywords["enable_sequence_parallelism"] = switch(
            module, "SEQUENCE_PARALLEL", "parallel.sequence", True
        )
        keywords["sequence_parallelism_mode"] = '"split_gather"'
    if layout.context > 1:
        keywords["sp_size"] = module.constant("CONTEXT_PARALLEL", layout.context)
        keywords["enable_sequence_parallelism"] = "CONTEXT_PARALLEL > 1"
        keywords["sequence_parallelism_mode"] = literal(layout.context_mode)
        note = f"by ColossalAI's {layout.context_mode} mode; speed and rounding may differ"
        output.equivalent("parallel.context", "CONTEXT_PARALLEL", note)
    if layout.uses_own_attention:
        keywords["enable_flash_attention"] = "True"
    pads = layout.splits_model and colossalai.HYBRID_PADS_VOCABULARY.holds_in(output.release)
    shows_padding = output.plan.model.tied and layout.model_type in ("qwen2", "mixtral")
    # Without tensor ranks padding gains nothing, and saving fails on it.
    pads_in_vain = layout.tensor == 1 and (layout.vocabulary or 1) % VOCABULARY_BLOCK != 0
    if pads and (shows_padding or pads_in_vain or _leaves_a_rank_only_padding(layout)):
        keywords["make_vocab_size_divisible_by"] = "1"
    return keywords


def _leaves_a_rank_only_padding(layout: BoosterLayout) -> bool:
    if layout.vocabulary is None:
        return False
    share = math.ceil(layout.vocabulary / (VOCABULARY_BLOCK * layout.tensor)) * VOCABULARY_BLOCK
    return layout.vocabulary <= share * (layout.tensor - 1)


def write_sharding(module: WrittenModule, layout: BoosterLayout) -> Keywords:
    output, keywords = module.output, {}
    if layout.plugin == GEMINI:
        return _write_gemini(module, layout)
    if layout.stage:
        keywords["stage" if layout.plugin == LOW_LEVEL else "zero_stage"] = module.constant(
            "ZERO_STAGE", layout.stage
        )
        output.exact("sharding.stage", "ZERO_STAGE")
    if layout.offloads_optimizer:
        keywords["cpu_offload"] = module.constant("CPU_OFFLOAD", True, "the optimizer state")
        output.exact(("offload.optimizer", "offload.fraction"), "CPU_OFFLOAD")
    return keywords


def _write_gemini(module: WrittenModule, layout: BoosterLayout) -> Keywords:
    output = module.output
    module.constant("ZERO_STAGE", 3, "2 keeps the weights gathered")
    output.exact("sharding.stage", GEMINI)
    keywords = {"placement_policy": '"static"', "shard_param_frac": "1.0 if ZERO_STAGE == 3 else 0.0"}
    if layout.offloads_optimizer:
        name, remark = "OFFLOAD_OPTIMIZER", "the share of its state that leaves the GPU"
        whole_state = layout.offloads_parameters or layout.nvme
        if whole_state or "offload.fraction" not in output.reading.origins:
            module.constant(name, 1.0, remark)
            output.exact("offload.fraction", name)
        else:
            module.setting(name, "offload.fraction", remark)
        output.exact("offload.optimizer", name)
        keywords["offload_optim_frac"] = name
    if layout.offloads_parameters:
        keywords["offload_param_frac"] = module.constant("OFFLOAD_PARAMETERS", 1.0)
        output.exact("offload.parameters", "OFFLOAD_PARAMETERS")
    if layout.accumulates:
        keywords["enable_gradient_accumulation"] = "True"
    return keywords | _chunk_sizes(output, layout)


def _chunk_sizes(output: Output, layout: BoosterLayout) -> Keywords:
    """Every rank holds the chunk in use whole, and Gemini's usual one is a large part of a small model."""
    model = output.plan.model
    matrices = (model.layers or 0) * (model.hidden or 0) ** 2
    if layout.accumulates and _ATTENTION_MATRICES * matrices < _USUAL_CHUNK:
        return {"min_chunk_size_m": "0"}
    chunk = _LAYER_MATRICES * matrices // _FEWEST_CHUNKS
    is_chosen = any(each.stated and each.schema_key in _CHUNK_SETTINGS for each in output.reading.settings)
    if is_chosen or not _MEGA <= chunk < _USUAL_CHUNK:
        return {}
    return dict.fromkeys(("min_chunk_size_m", "search_range_m"), str(chunk // _MEGA))


def write_precision(module: WrittenModule, layout: BoosterLayout) -> Keywords:
    """The plugin's keywords; under DDP, those of the fp16 autocast wrapper."""
    output, precision = module.output, module.output.plan.precision
    module.setting("PRECISION", "precision.dtype")
    keywords = {} if layout.plugin == DDP else {"precision": "PRECISION"}
    if not layout.half:
        output.exact(("precision.weights", "precision.gradients"), "PRECISION")
        return keywords
    weights, gradients = ("autocast", "fp32") if layout.plugin == DDP else ("master", "half")
    if precision.weights == "half" and layout.plugin in (LOW_LEVEL, GEMINI) and not layout.offloads_optimizer:
        weights, keywords["master_weights"] = "half", "False"
    if precision.weights == weights:
        output.exact("precision.weights", "PRECISION")
    else:
        note = f"{layout.plugin} trains a 16-bit model with fp32 master weights; rounding differs"
        output.equivalent("precision.weights", "PRECISION", note)
    if precision.gradients == gradients:
        output.exact("precision.gradients", "PRECISION")
    else:
        kind = "fp32" if gradients == "fp32" else precision.dtype
        output.equivalent("precision.gradients", None, f"gradients accumulate in {kind}; rounding differs")
    if precision.fp8 or output.reading.is_unknown("precision.fp8"):
        keywords["use_fp8"] = switch(module, "FP8", "precision.fp8", True)
        if output.reading.dialect != output.target:
            output.equivalent("precision.fp8", "FP8", "ColossalAI has its own fp8 scaling; rounding differs")
    if precision.dtype == "fp16":
        keywords |= _write_autocast_scale(module) if layout.plugin == DDP else _write_scale(module)
    return keywords


def _write_initial_scale(module: WrittenModule) -> str:
    output, name = module.output, "INITIAL_LOSS_SCALE"
    if output.reading.is_unknown("precision.loss_scale"):
        return module.setting(name, "precision.loss_scale")
    output.exact(_SCALE_KEYS, name)
    return module.constant(name, whole(output.plan.precision.loss_scale or parts.USUAL_SCALE))


def _write_autocast_scale(module: WrittenModule) -> Keywords:
    output, precision = module.output, module.output.plan.precision
    keywords = {"init_scale": _write_initial_scale(module)}
    if "precision.scale_window" in output.reading.origins:
        keywords["growth_interval"] = module.setting(
            "LOSS_SCALE_WINDOW", "precision.scale_window", kind="int"
        )
    note = "PyTorch's scaler is always dynamic, and halves at every overflow; rounding may differ"
    output.equivalent(("precision.min_scale", "precision.hysteresis"), None, note)
    if not precision.dynamic_scale:
        output.equivalent("precision.dynamic_scale", None, note)
    return keywords


def _write_scale(module: WrittenModule) -> Keywords:
    output, precision = module.output, module.output.plan.precision
    initial = _write_initial_scale(module)
    keywords = {"initial_scale": initial}
    if precision.dynamic_scale is False:
        return keywords | {"min_scale": initial, "max_scale": initial}
    if output.reading.is_unknown("precision.dynamic_scale"):
        output.equivalent(
            "precision.dynamic_scale", initial, "the loss scale is dynamic, so rounding may differ"
        )
    for keyword, name, key, kind in parts.SCALER_SETTINGS:
        if key in output.reading.origins:
            keywords[keyword] = module.setting(name, key, kind=kind)
    start = precision.loss_scale or parts.USUAL_SCALE
    if start < (1 if precision.min_scale is None else precision.min_scale):
        keywords["min_scale"] = initial
        output.equivalent(
            "precision.min_scale", initial, "ColossalAI rejects a minimum loss scale above the initial one"
        )
    if start > _LARGEST_SCALE:
        keywords["max_scale"] = initial
    return keywords


def write_plugin(module: WrittenModule, layout: BoosterLayout, keywords: Keywords) -> None:
    carried = _carried(module, layout, keywords)
    _demand_release(module, layout.plugin, keywords | carried)
    chosen = [HoleItem(f"{name}={code}", _REMARKS.get(name, "")) for name, code in keywords.items()]
    if "max_norm" not in keywords and _measures_only_to_clip(module, layout):
        chosen.append(HoleItem("max_norm=1e30", "no clipping, but without a limit the norm is not measured"))
    takes_policy = schema("colossalai")[f"{HYBRID}.custom_policy"].exists_in(module.output.release)
    module.choose(
        plugin=layout.plugin, keeps_model=layout.hybrid and not layout.splits_model and takes_policy
    )
    pins = layout.plugin == GEMINI and colossalai.GEMINI_REDUCES_ASYNCHRONOUSLY.holds_in(
        module.output.release
    )
    module.choose(unpins_shards=pins and not layout.offloads_optimizer and "pin_memory" not in carried)
    module.fill(plugin_arguments=[*chosen, *arguments(carried)])
    module.define("build_plugin")


def _measures_only_to_clip(module: WrittenModule, layout: BoosterLayout) -> bool:
    reports = colossalai.OPTIMIZER_REPORTS_NORM.holds_in(module.output.release)
    return reports and (layout.plugin == GEMINI or (layout.hybrid and not layout.stage))


def arguments(keywords: Keywords) -> list[str]:
    return [f"{name}={code}" for name, code in keywords.items()]


def _carried(module: WrittenModule, layout: BoosterLayout, written: Keywords) -> Keywords:
    """The source's own arguments of this same plugin that the Plan has no key for."""
    output, keywords = module.output, {}
    for setting in output.reading.settings:
        owner, _, name = setting.schema_key.partition(".")
        if setting.schema != "colossalai" or owner != layout.plugin or setting.keys or not setting.stated:
            continue
        key = schema("colossalai").get(setting.schema_key)
        plain = isinstance(setting.value, bool | int) or (
            isinstance(setting.value, float) and abs(setting.value) < 1e300
        )
        if key and plain and key.exists_in(output.release) and setting.role in ("speed", "training", "model"):
            if name not in written:
                keywords[name] = literal(setting.value)
            if name not in written or written[name] == literal(setting.value):
                output.carry(setting, f"{layout.plugin}({name}=)")
    return keywords


def _demand_release(module: WrittenModule, plugin: str, keywords: Keywords) -> None:
    release = module.output.release
    if release is None:
        return
    from cfgx.schemas.releases import order

    table = schema("colossalai")
    needed = [table[name] for name in (plugin, *(f"{plugin}.{keyword}" for keyword in keywords))]
    missing = [key for key in needed if not key.exists_in(release)]
    if missing:
        last = max(missing, key=lambda key: order("colossalai", key.since))
        other = "" if plugin == MOE else ", or the target colossalai-gpc"
        raise CfgxError(
            "release-too-old",
            f"this job needs {last.name}, which colossalai {release} does not have",
            hint=f"Use colossalai@{last.since} or later{other}.",
        )
