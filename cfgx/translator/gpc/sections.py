"""Writes the keys of a gpc.config that the library itself reads."""

from __future__ import annotations

from cfgx.codegen.literals import literal, whole
from cfgx.codegen.python_file import InputKind
from cfgx.frameworks import colossalai
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan
from cfgx.translator.gpc.layout import fits
from cfgx.translator.gpc.modules import ConfigModule
from cfgx.translator.layout import refit
from cfgx.translator.output import Layout, Output
from cfgx.translator.pytorch import parts
from cfgx.translator.pytorch.model_code import stock_config

_BOOSTER = "the target `colossalai` writes Booster code, which can"
_ZERO_MAX_SCALE = 2**32
_LOST_DEGREES: tuple[tuple[PlanKey, object, str], ...] = (
    ("parallel.expert", 1, "a gpc.config has no expert parallelism, so each rank holds every expert"),
    ("parallel.sequence", False, "the 1d mode keeps whole sequences between layers, which needs more memory"),
    (
        "parallel.chunks",
        1,
        "the engine's interleaved schedule is faulty, so the plain one runs, with more idle time",
    ),
)
_UNSHARDED: dict[PlanKey, object] = {
    "sharding.stage": 0,
    "offload.optimizer": "none",
    "offload.parameters": "none",
}


def offloads(plan: Plan) -> bool:
    return (plan.offload.optimizer, plan.offload.parameters) != ("none", "none")


def takes_stock_model(output: Output) -> bool:
    """Whether `setup` can take the class of model/config.json. Only the 1d layers fit into one."""
    return bool(stock_config(output)) and output.plan.parallel.tensor_mode in (None, "1d")


def choose_layout(config: ConfigModule, why: str) -> Layout:
    """`why` says what freed any ranks."""
    output, plan = config.output, config.output.plan
    piped = plan.parallel.pipeline != 1
    output.exact("batch.micro", "BATCH_SIZE / NUM_MICRO_BATCHES" if piped else "BATCH_SIZE")
    repeats = "gradient_accumulation" if plan.batch.accumulation != 1 else "no gradient_accumulation"
    output.exact("batch.accumulation", "NUM_MICRO_BATCHES" if piped else repeats)
    output.exact("batch.global", "BATCH_SIZE")
    output.exact("parallel.pipeline", "parallel.pipeline")
    output.exact(("parallel.tensor", "parallel.tensor_mode"), "parallel.tensor")
    for key, off, note in _LOST_DEGREES:
        if plan.get(key) != off:
            output.manual(key, None, note)
    replica = plan.get("parallel.tensor") * plan.get("parallel.pipeline")
    return refit(output, replica, why)


def write_batch(config: ConfigModule, layout: Layout) -> None:
    total = layout.micro * layout.accumulation * layout.data
    remark = f"for each of {layout.data} data-parallel ranks; the global batch is {total}"
    if config.output.plan.parallel.pipeline != 1:
        # With a pipeline the engine would count micro-batches towards gradient_accumulation.
        config.constant("BATCH_SIZE", layout.micro * layout.accumulation, remark)
        config.constant("NUM_MICRO_BATCHES", layout.accumulation, f"of {layout.micro} each")
    else:
        config.constant("BATCH_SIZE", layout.micro, remark)
        if layout.accumulation > 1:
            config.constant("gradient_accumulation", layout.accumulation)
    parts.write_ramp(config)


def write_parallel(config: ConfigModule) -> None:
    output, parallel = config.output, config.output.plan.parallel
    size, mode = parallel.tensor or 1, parallel.tensor_mode or "1d"
    tensor = f"size={size}, mode={literal(mode if size > 1 else None)}"
    if size > 1 and mode == "2.5d":
        stated = [s.value for s in output.reading.settings if s.name == "parallel.tensor.depth"]
        depths = [depth for depth in (*stated, *range(1, size + 1)) if isinstance(depth, int)]
        tensor += f", depth={next(depth for depth in depths if fits(mode, size, depth))}"
    if size > 1 and takes_stock_model(output):
        output.exact("parallel.tensor", "parallel.tensor", "split_layers() splits the model's linear layers")
        message = "split_layers() gives each tensor rank whole activations and embeddings"
        hint = "Each GPU may need more memory. The target `colossalai` splits those too."
        output.report("warning", "layout-fallback", message, hint)
    elif size > 1:
        package = "colossalai.legacy.nn" if config.is_legacy else "colossalai.nn"
        note = f"the model must be built from the layers of {package}"
        output.exact("parallel.tensor", "parallel.tensor", note)
    config.assign("parallel", f"dict(pipeline={parallel.pipeline}, tensor=dict({tensor}))")


def write_precision(config: ConfigModule) -> str:
    """`fp16` or `zero`. Returns the kind of engine: fp32, NAIVE or zero."""
    output, plan = config.output, config.output.plan
    if plan.sharding.stage != 0 or offloads(plan):
        if plan.precision.dtype == "fp32":
            why = "the engine's `zero` is 16-bit only"
        elif plan.parallel.tensor != 1 or plan.parallel.pipeline != 1:
            why = "the engine's `zero` cannot clip or share weights across model-parallel ranks"
        else:
            _write_zero(config)
            return "zero"
        lost = tuple(key for key, off in _UNSHARDED.items() if plan.get(key) != off)
        output.manual(lost, None, f"{why}, so each rank keeps its whole state on the GPU")
    if plan.precision.dtype == "fp32":
        output.exact(("precision.dtype", "precision.weights", "precision.gradients"), "no fp16 section")
        return "fp32"
    config.define("AMP_TYPE")
    _settle_storage(config, "fp16.mode", "fp16", "half")
    keywords = {"mode": "AMP_TYPE.NAIVE", **_scale(config, "fp16")}
    if plan.precision.dynamic_scale is False:
        keywords |= {"dynamic_grad_scale": "False", "verbose": "False"}  # its constant scaler has no default
    config.assign("fp16", _dict(keywords, len("fp16 = ")))
    return "NAIVE"


def zero_dtype(config: ConfigModule) -> str:
    has_bf16 = colossalai.ENGINE_ZERO_HAS_BF16.holds_in(config.output.release)
    return "bf16" if config.output.plan.precision.dtype == "bf16" and has_bf16 else "fp16"


def shards_parameters(plan: Plan) -> bool:
    """On one rank the engine's stage 2 fails in its first step, and stage 3 holds the same."""
    return plan.sharding.stage == 3 or plan.parallel.data == 1


def _write_zero(config: ConfigModule) -> None:
    output, plan = config.output, config.output.plan
    config.define("TensorShardStrategy")
    config.constant("SHARD_PARAMETERS", shards_parameters(plan), "True is ZeRO stage 3, False stage 2")
    if shards_parameters(plan) and plan.sharding.stage != 3:
        output.manual(
            "sharding.stage",
            "zero",
            "on one GPU, `zero` runs only as stage 3, which does not change training",
        )
    elif plan.sharding.stage in (2, 3):
        output.exact("sharding.stage", "zero", "setup takes a function that builds the model")
    else:
        output.manual(
            "sharding.stage",
            "zero",
            "`zero` supports no stage below 2, so stage 2 is used, which needs less memory",
        )
    on_host = offloads(plan)
    policy = "zero.model_config.tensor_placement_policy"
    for key in ("offload.optimizer", "offload.parameters"):
        if plan.get(key) == ("cpu" if on_host else "none"):
            output.exact(key, policy)
        else:
            note = '"cpu" puts both weights and optimizer state in host memory, and nothing on NVMe'
            output.manual(key, policy, note)
    dtype = zero_dtype(config)
    _settle_storage(config, "zero", dtype, "fp32")
    model = {
        "shard_strategy": "TensorShardStrategy()",
        "tensor_placement_policy": '"cpu"' if on_host else '"cuda"',
    }
    scale = {} if dtype == "bf16" else _scale(config, "zero.optimizer_config")
    if dtype == "bf16":
        model["bf16"] = "True"
    elif plan.precision.dynamic_scale is False:
        scale |= dict.fromkeys(("min_scale", "max_scale"), scale["initial_scale"])
    elif (plan.precision.loss_scale or 0) > _ZERO_MAX_SCALE:
        scale["max_scale"] = scale["initial_scale"]
    sections = {"model_config": _dict(model, 17, 4), "optimizer_config": _dict(scale, 21, 4)}
    config.assign("zero", _dict(sections, 100))


def _settle_storage(config: ConfigModule, target: str, dtype: str, gradients: str) -> None:
    output, precision = config.output, config.output.plan.precision
    if precision.dtype == dtype:
        output.exact("precision.dtype", target)
    else:
        note = f"fp16 with a loss scale runs instead: a gpc.config has no bf16 mode; {_BOOSTER} keep bf16"
        output.changed("precision.dtype", target, note)
    storage: tuple[tuple[PlanKey, str, str], ...] = (
        (
            "precision.weights",
            "master",
            "the output trains a 16-bit model with fp32 master weights, so rounding differs",
        ),
        (
            "precision.gradients",
            gradients,
            f"gradients accumulate in {gradients} precision; rounding differs",
        ),
    )
    for key, value, note in storage:
        if output.plan.get(key) == value:
            output.exact(key, target)
        else:
            output.equivalent(key, target, note)


def _scale(config: ConfigModule, section: str) -> dict[str, str]:
    output, precision = config.output, config.output.plan.precision
    first = _value(config, "precision.loss_scale", "INITIAL_LOSS_SCALE", "float", f"{section}.initial_scale")
    keywords = {"initial_scale": first or "2**16"}
    if output.reading.is_unknown("precision.dynamic_scale"):
        output.equivalent(
            "precision.dynamic_scale", section, "the loss scale is dynamic, so rounding may differ"
        )
    else:
        output.exact("precision.dynamic_scale", section)
    if precision.dynamic_scale is False:
        return keywords
    for keyword, name, key, kind in parts.SCALER_SETTINGS:
        if code := _value(config, key, name, kind, f"{section}.{keyword}"):
            keywords[keyword] = code
    floor = precision.min_scale if precision.min_scale is not None else int(section != "fp16")
    if floor > (precision.loss_scale or parts.USUAL_SCALE):
        keywords["min_scale"] = keywords["initial_scale"]
        output.equivalent(
            "precision.min_scale", section, "the engine rejects a minimum loss scale above the initial one"
        )
    return keywords


def _value(config: ConfigModule, key: PlanKey, name: str, kind: InputKind, target: str) -> str | None:
    """The code for a number of the Plan; None where the source leaves it open."""
    if config.output.reading.is_unknown(key):
        return config.setting(name, key, kind=kind)
    value = config.output.plan.get(key)
    if value is None:
        return None
    config.output.exact(key, target)
    number = whole(value)
    is_power = isinstance(number, int) and number > 2**10 and number.bit_count() == 1 and kind == "float"
    return f"2**{int(number).bit_length() - 1}" if is_power else literal(number)


def _dict(keywords: dict[str, str], taken: int, indent: int = 0) -> str:
    """A dict call, on one line if that fits after `taken` columns."""
    items = [f"{name}={code}" for name, code in keywords.items()]
    line, margin = f"dict({', '.join(items)})", " " * indent
    if taken + len(line) < 100:
        return line
    return "\n".join(["dict(", *(f"{margin}    {item}," for item in items), f"{margin})"])


def write_clipping(config: ConfigModule, kind: str) -> None:
    output, limit = config.output, config.output.plan.optimizer.clip_norm
    is_faulty = colossalai.ENGINE_CLIPS_WRONGLY.holds_in(output.release) and kind != "NAIVE"
    if limit is None:
        config.assign("clip_grad_norm", config.setting("CLIP_NORM", "optimizer.clip_norm"), "0 is off")
        return
    output.exact("optimizer.clip_norm", "clip_grad_norm")
    if limit == 0 and kind == "fp32" and is_faulty:
        config.assign("clip_grad_norm", "1e30", "no clipping: in fp32 the engine takes 0 as a limit")
    else:
        config.constant("clip_grad_norm", limit, "" if limit else "no clipping")
