"""Precision, sharding and offload, on DeepSpeed, on FSDP, or on neither."""

from __future__ import annotations

from typing import Any

from cfgx.codegen.shell import beside_script
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config.json_writer import write_memory
from cfgx.translator.ds_config.meaning import AUTO
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.filling import BY_WIDTH
from cfgx.translator.huggingface.read_torch import SCALER
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.pytorch.parts import settle_recompute

DEEPSPEED_FILE, FSDP_FILE = "ds_config.json", "fsdp_config.json"
_GROUP = "MEMORY"
_OFFLOAD: tuple[PlanKey, ...] = ("offload.optimizer", "offload.parameters")
_DECIDED = ("version", "reshard_after_forward", "cpu_offload", "activation_checkpointing", "use_orig_params")


def write_precision_switch(script: TrainerScript) -> None:
    dtype = script.plan.precision.dtype
    if dtype in ("fp16", "bf16"):
        script.add(_GROUP, dtype, keys="precision.dtype")
    else:
        script.output.exact("precision.dtype", "neither --fp16 nor --bf16")


def write_recompute(script: TrainerScript) -> None:
    name = (
        "activation_checkpointing" if script.offers("activation_checkpointing") else "gradient_checkpointing"
    )
    if settle_recompute(script.output, f"--{name}"):
        script.add(_GROUP, name)


def write_deepspeed(script: TrainerScript) -> dict[str, Any]:
    """The config, which leaves to "auto" all that the Trainer has an argument for."""
    shared = ("train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps")
    config: dict[str, Any] = dict.fromkeys((*shared, "gradient_clipping"), AUTO)
    write_memory(script.output, config, piped=False, autocasts=False)
    for section in config.keys() & {"fp16", "bf16"}:
        config[section]["enabled"] = AUTO
    script.add(_GROUP, "deepspeed", beside_script(DEEPSPEED_FILE))
    return config


def keep_open_sizes(script: TrainerScript, config: dict[str, Any]) -> None:
    """Bucket sizes that the source left to the model's width stay so."""
    engine = script.job.deepspeed if script.job else None
    for path in BY_WIDTH if engine else ():
        leaf = engine.config.leaves.get(path) if engine and path in engine.filling.filled else None
        if leaf is not None and leaf.role != "inert":
            config["zero_optimization"][path.partition(".")[2]] = AUTO
            script.output.carry(leaf, path)


def write_ddp(script: TrainerScript) -> None:
    script.output.exact(("sharding.stage", *_OFFLOAD), "neither --deepspeed nor --fsdp")
    _settle_precision(script, "autocast", "fp32", "an fp32 model under autocast")


def write_fsdp(script: TrainerScript) -> dict[str, Any]:
    output, stage = script.output, script.plan.sharding.stage
    offloads = _settle_offload(script)
    config: dict[str, Any] = {"version": 2, "reshard_after_forward": stage == 3}
    target = f"{FSDP_FILE}: reshard_after_forward"
    if transformers.FSDP_IS_A_SWITCH.holds_in(output.release):
        script.add(_GROUP, "fsdp")
        config |= {"cpu_offload": True} if offloads else {}
    else:
        options = ["full_shard" if stage == 3 else "shard_grad_op", "auto_wrap"]
        if offloads:
            options.append("offload")
        script.add(_GROUP, "fsdp", " ".join(options))
    if not transformers.REACHES_FSDP2.holds_in(output.release):
        config, target = {"use_orig_params": True}, "--fsdp"
        message = f"the arguments of transformers {output.release} reach only FSDP1, so that is written"
        output.report("warning", "fsdp1", message, "For FSDP2, name a release from 5.0 on.")
    script.add(_GROUP, "fsdp_config", beside_script(FSDP_FILE))
    if script.job is not None and script.job.engine == "fsdp" and stage:
        output.exact("sharding.stage", target)
    elif stage in (2, 3):
        output.equivalent(
            "sharding.stage", target, f"FSDP's nearest to ZeRO-{stage}; speed and memory differ"
        )
    else:
        note = f"FSDP has nothing like stage {stage}, so gradients and optimizer state are both sharded"
        output.manual("sharding.stage", target, note)
    _settle_precision(script, "master", "half", "fp32 shards that are gathered and reduced in 16 bits")
    return config | _own_fsdp_keys(script)


def _settle_offload(script: TrainerScript) -> bool:
    output = script.output
    devices = [script.plan.get(key) for key in _OFFLOAD]
    offloads = devices != ["none", "none"]
    for key, device in zip(_OFFLOAD, devices, strict=True):
        if offloads and device != "cpu":
            note = "FSDP offloads the parameters and the optimizer together, and only to host memory"
            output.manual(key, "cpu_offload", note)
        else:
            output.exact(key, "cpu_offload")
    return offloads


def _own_fsdp_keys(script: TrainerScript) -> dict[str, Any]:
    """An FSDP source's wrapping and saving options."""
    keys = {}
    for setting in script.output.reading.settings:
        section, _, name = setting.schema_key.removeprefix("accelerate.").partition(".")
        if setting.schema != SCHEMA or setting.role not in ("speed", "outside"):
            continue
        name = (name if section == "fsdp_config" else section).removeprefix("fsdp_")
        known = schema(SCHEMA).get(f"fsdp_config.{name}") if section.startswith("fsdp_") else None
        if (
            known
            and script.offers(known.name)
            and name not in _DECIDED
            and isinstance(setting.value, str | int | list)
        ):
            keys[name] = setting.value
            script.output.carry(setting, f"{FSDP_FILE}: {name}")
    return keys


def _settle_precision(script: TrainerScript, weights: str, gradients: str, how: str) -> None:
    output, precision = script.output, script.plan.precision
    values: dict[PlanKey, object] = {"precision.weights": weights, "precision.gradients": gradients}
    if precision.dtype == "fp16":
        values |= SCALER
    for key, value in values.items() if precision.dtype != "fp32" else ():
        if script.plan.get(key) == value:
            output.exact(key, f"--{precision.dtype}")
        else:
            instead = "torch's GradScaler keeps its own settings" if key in SCALER else how
            output.equivalent(key, None, f"{instead}; rounding differs")
