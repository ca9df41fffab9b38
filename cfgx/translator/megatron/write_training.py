"""Batch, run length, optimizer and precision."""

from __future__ import annotations

from cfgx.codegen.shell import ShellCode
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.schemas.plan import samples_before
from cfgx.translator.megatron import entry_code
from cfgx.translator.megatron.ramp import Ramp
from cfgx.translator.megatron.read_batch import BATCH_SCHEDULE, GLOBAL
from cfgx.translator.megatron.read_objective import NO_BINARY_HEAD
from cfgx.translator.megatron.read_training import (
    FSDP_GRADIENTS,
    GRADIENT_FLAGS,
    OPTIMIZER_FLAGS,
    own_decay_mode,
)
from cfgx.translator.megatron.script import MegatronScript
from cfgx.translator.megatron.write_entry import MegatronEntry
from cfgx.translator.output import Layout

_GROUP = "TRAINING"
_USUAL_SCALE = 65536


def write_batch(script: MegatronScript, layout: Layout) -> None:
    plan, output = script.plan, script.output
    script.add(_GROUP, "--micro-batch-size", layout.micro)
    if plan.batch.ramp and script.offers(BATCH_SCHEDULE):
        script.add(
            _GROUP, BATCH_SCHEDULE, _thresholds(script, plan.batch.ramp), keys=("batch.ramp", "batch.global")
        )
    else:
        script.put(_GROUP, GLOBAL, "batch.global")
        if plan.batch.ramp:
            output.changed("batch.ramp", None, f"Megatron {output.release} has no {BATCH_SCHEDULE}")
    if plan.batch.loss_mean == "token":
        script.add(_GROUP, "--calculate-per-token-loss", keys="batch.loss_mean")
    elif plan.batch.loss_mean is None:
        output.changed("batch.loss_mean", None, "not known; Megatron takes the mean within each micro-batch")
    _write_objective(script)
    _write_seed(script)


def _write_objective(script: MegatronScript) -> None:
    objective, program = script.plan.objective, script.source.get("program")
    is_kept = script.has_megatron_source and "--task" not in script.source
    if is_kept and (program is None or program.value != "main.py"):
        script.output.exact("objective.kind", "the same program")
    if frozen := [flag for flag in script.source if "freeze" in flag and script.has(flag)]:
        script.output.exact("objective.trained", frozen[0])
    if objective.kind == "masked-lm" and script.plan.model.family == "bert":
        script.output.exact(("objective.kind", "objective.sentence_order"), "pretrain_bert.py")
        if objective.sentence_order is False:
            script.add("MODEL", NO_BINARY_HEAD, keys="objective.sentence_order")


def _thresholds(script: MegatronScript, ramp: Ramp) -> str:
    """They count tokens."""
    sequence = script.plan.model.sequence
    if sequence is not None:
        return " ".join(f"{samples_before(ramp, first) * sequence}:{size}" for first, size in ramp)
    entries = (f"$(({samples_before(ramp, first)} * SEQ_LENGTH)):{size}" for first, size in ramp)
    return ShellCode(f'"{" ".join(entries)}"')


def _write_seed(script: MegatronScript) -> None:
    seed, output = script.plan.run.seed, script.output
    if seed is not None and not 0 < seed < 2**31:
        output.equivalent(
            "run.seed",
            None,
            "Megatron rejects this seed, so its default seed is used, which gives different random numbers",
        )
    elif "run.seed" in output.reading.origins:
        script.put(_GROUP, "--seed", "run.seed")
        if seed is not None and not script.has_megatron_source:
            output.equivalent(
                "run.seed", "--seed", "the same seed gives different random numbers in this framework"
            )


def write_optimizer(script: MegatronScript, entry: MegatronEntry) -> None:
    output, name = script.output, script.plan.optimizer.name
    own = output.reading.dialect == "megatron" and name in schema("megatron")["--optimizer"].choices
    usable = own or name in OPTIMIZER_FLAGS
    if name is None:
        script.ask(_GROUP, "--optimizer", "optimizer.name", "adam is AdamW and spares biases and norms")
    else:
        script.add(_GROUP, "--optimizer", name if usable else "adam", keys="optimizer.name")
        if not usable:
            output.changed("optimizer.name", "--optimizer", f"Megatron has no {name}, so AdamW is written")
    script.put(_GROUP, "--lr", "optimizer.lr")
    write = script.put if usable or name is None else script.offer
    for key, flag in OPTIMIZER_FLAGS.get(name or "", OPTIMIZER_FLAGS["adam"]).items():
        write(_GROUP, flag, key)
    script.put(_GROUP, "--weight-decay", "optimizer.weight_decay")
    script.put(_GROUP, "--clip-grad", "optimizer.clip_norm")
    keys: tuple[PlanKey, ...] = ("optimizer.decay_mode", "optimizer.no_decay", "optimizer.no_decay_names")
    output.exact(keys, "--weight-decay")
    if script.plan.optimizer.weight_decay != 0:
        _write_decay_mode(script, entry)
        _write_spared(script, entry)


def _write_decay_mode(script: MegatronScript, entry: MegatronEntry) -> None:
    optimizer, module = script.plan.optimizer, entry.module
    key: PlanKey = "optimizer.decay_mode"
    native = own_decay_mode(optimizer.name)
    if optimizer.decay_mode == native or key not in script.output.reading.origins:
        return
    if optimizer.name in ("sgd", "lion"):
        if optimizer.decay_mode is not None:
            script.output.changed(key, None, f"Megatron's {optimizer.name} has {native} decay only")
        return
    if not entry.patch(entry_code.DECAY_MODE, key, f"Megatron's flags give only {native} decay"):
        return
    script.output.exact(key, "entry.py: DECOUPLED_DECAY")
    if optimizer.decay_mode is not None:
        module.constant("DECOUPLED_DECAY", False, "the decay is added to the gradient")
    else:
        reason = script.output.require("DECOUPLED_DECAY", key)
        module.required("DECOUPLED_DECAY", "int", f"Required, 1 or 0: {reason}")


def _write_spared(script: MegatronScript, entry: MegatronEntry) -> None:
    output, optimizer, module = script.output, script.plan.optimizer, entry.module
    keys: tuple[PlanKey, ...] = ("optimizer.no_decay", "optimizer.no_decay_names")
    has_names = optimizer.no_decay == "names" and optimizer.no_decay_names is not None
    if optimizer.no_decay != "none" and not has_names and not any(map(script.is_unknown, keys)):
        return
    patch = entry_code.DECAY_ALL if optimizer.no_decay == "none" else entry_code.DECAY_BY_NAME
    if not entry.patch(patch, keys, "Megatron has no weight decay on biases and norms, and decays the rest"):
        return
    if optimizer.no_decay == "none":
        output.exact(keys, "entry.py: patch()")
    elif optimizer.no_decay == "names" and optimizer.no_decay_names is not None:
        module.constant("NO_DECAY", list(optimizer.no_decay_names), "parts of parameter names")
        output.exact(keys, "entry.py: NO_DECAY", "matched against a Hugging Face Llama's parameter names")
        # Megatron fuses the projections, so a name for one of them cannot be honoured.
        fused = [part for part in optimizer.no_decay_names if "proj" in part or "attn" in part]
        if fused:
            output.changed(keys, "entry.py: NO_DECAY", f"Megatron has no parameter named like {fused[0]}")
    else:
        reason = output.require("NO_DECAY", keys[0])
        remark = f'Required, parts of parameter names such as "bias norm", or empty: {reason}'
        module.required("NO_DECAY", "words", remark)
        output.exact(keys, "entry.py: NO_DECAY", "it is a required input of the converted job")


def write_precision(script: MegatronScript) -> None:
    """Call it once sharding and offload are written."""
    output, precision = script.output, script.plan.precision
    if precision.fp8 is None:
        output.changed("precision.fp8", None, "left off, as it is not known")
    elif precision.fp8 and not script.keep("PRECISION", "--fp8-format", "precision.fp8"):
        recipe = "e4m3" if "--fp8-e4m3" in script.source else "hybrid"
        script.add("PRECISION", "--fp8-format", recipe, keys="precision.fp8")
    if precision.dtype == "fp32":
        output.exact(("precision.dtype", "precision.weights", "precision.gradients"), "no 16-bit flag")
        return
    flag = f"--{precision.dtype}"
    script.add("PRECISION", flag, keys=("precision.dtype", "precision.weights"))
    if precision.weights != "master":
        output.equivalent(
            "precision.weights",
            flag,
            "the output trains a 16-bit model with fp32 master weights, so rounding differs",
        )
    _write_gradients(script)
    if precision.dtype == "fp16":
        _write_loss_scale(script)


def _write_gradients(script: MegatronScript) -> None:
    precision = script.plan.precision
    key: PlanKey = "precision.gradients"
    usual = "fp32" if precision.dtype == "bf16" else "half"
    # Clipping crashes on offloaded gradients that are not in fp32.
    chosen = "fp32" if script.has("--optimizer-cpu-offload") else precision.gradients or usual
    script.output.exact(key, f"--{precision.dtype}")
    if chosen != usual:
        script.add("PRECISION", GRADIENT_FLAGS[precision.dtype == "bf16"], keys=key)
    elif script.has("--use-megatron-fsdp"):
        script.add("PRECISION", FSDP_GRADIENTS, "fp32")
    if chosen != precision.gradients:
        script.output.equivalent(
            key, None, f"gradients accumulate in {chosen} precision; rounding may differ"
        )


def _write_loss_scale(script: MegatronScript) -> None:
    precision, output = script.plan.precision, script.output
    details: dict[str, PlanKey] = {
        "--min-loss-scale": "precision.min_scale",
        "--loss-scale-window": "precision.scale_window",
        "--hysteresis": "precision.hysteresis",
    }
    keys: tuple[PlanKey, ...] = ("precision.dynamic_scale", "precision.loss_scale", *details.values())
    if script.is_unknown("precision.dynamic_scale"):
        script.ask(
            "PRECISION", "--loss-scale", "precision.dynamic_scale", "a fixed scale, or 0 for a dynamic one"
        )
        output.equivalent(keys, "--loss-scale", "it is a required input of the converted job")
        return
    if precision.dynamic_scale is False:
        output.exact(keys, "--loss-scale")
        script.put("PRECISION", "--loss-scale", "precision.loss_scale")
        return
    output.exact("precision.dynamic_scale", "--initial-loss-scale")
    script.offer("PRECISION", "--initial-loss-scale", "precision.loss_scale")
    script.add("PRECISION", "--initial-loss-scale", _USUAL_SCALE)
    first = precision.loss_scale or _USUAL_SCALE
    for flag, key in details.items():
        value = script.plan.get(key)
        if value == 0 or (key == "precision.min_scale" and (1 if value is None else value) > first):
            script.add("PRECISION", flag, min(1, first) if key == "precision.min_scale" else 1)
            output.equivalent(key, flag, "the nearest that Megatron accepts; other steps may be skipped")
        else:
            script.offer("PRECISION", flag, key)
