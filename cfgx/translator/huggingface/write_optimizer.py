"""The optimizer: by the Trainer's arguments, by a section of the DeepSpeed config, or by a method."""

from __future__ import annotations

from typing import Any

from cfgx.codegen.literals import number
from cfgx.frameworks import transformers
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.ds_config.meaning import AUTO
from cfgx.translator.ds_config.section_writer import optimizer_section
from cfgx.translator.huggingface import SCHEMA, entry_code
from cfgx.translator.huggingface.read_training import ADAM_ARGUMENTS, TORCH_OPTIONS
from cfgx.translator.huggingface.script import TrainerScript
from cfgx.translator.pytorch.model_code import stock_config
from cfgx.translator.pytorch.module import WrittenModule

_GROUP = "OPTIMIZER"
_KIND: tuple[PlanKey, ...] = ("optimizer.name", "optimizer.decay_mode")
_GROUPS: tuple[PlanKey, ...] = ("optimizer.no_decay", "optimizer.no_decay_names")


def write_optimizer(script: TrainerScript, module: WrittenModule, config: dict[str, Any] | None) -> None:
    """`config` is DeepSpeed's, where that is the engine."""
    output, optimizer = script.output, script.plan.optimizer
    by_section = config is not None and _write_section(script, config)
    if not by_section:
        _write_kind(script)
        _write_groups(script, module)
    script.put(_GROUP, "learning_rate", "optimizer.lr")
    script.put(_GROUP, "weight_decay", "optimizer.weight_decay")
    for key, name in ADAM_ARGUMENTS.items():
        if key in output.reading.origins and (by_section or optimizer.name != "adagrad"):
            script.put(_GROUP, name, key)
    script.put(_GROUP, "max_grad_norm", "optimizer.clip_norm")
    if config is not None and not by_section and "offload_optimizer" in config["zero_optimization"]:
        # Otherwise Accelerate would put DeepSpeed's Adam in the place of any optimizer.
        config |= {"zero_force_ds_cpu_optimizer": False} if optimizer.name != "adam" else {}


def _write_section(script: TrainerScript, config: dict[str, Any]) -> bool:
    """DeepSpeed's own optimizer decays every parameter, which the Trainer's does not."""
    output, optimizer = script.output, script.plan.optimizer
    origin = output.reading.origins["optimizer.name"]
    had_one = origin.setting == "optimizer.type" and output.reading.dialect != "megatron"
    if (
        optimizer.name == "adam"
        and transformers.HAS_DECAY_NAMES_METHOD.holds_in(output.release)
        and not (script.source and had_one)
    ):
        return False  # entry.py says outright what is decayed, where a section would only imply it
    decays_all = optimizer.no_decay == "none" and optimizer.weight_decay != 0
    section = optimizer_section(output) if decays_all or (had_one and optimizer.weight_decay == 0) else None
    if section is None or (optimizer.name != "adam" and not had_one):
        return False
    section["params"].update(
        {name: AUTO for name in section["params"] if name in ("lr", "betas", "eps", "weight_decay")}
    )
    config["optimizer"] = section
    if optimizer.name not in ("adam", "adagrad", "lion"):
        config["zero_allow_untested_optimizer"] = True
    output.exact(_GROUPS, "optimizer")
    return True


def _write_kind(script: TrainerScript) -> None:
    output, optimizer, source = script.output, script.plan.optimizer, script.source
    origin = output.reading.origins["optimizer.name"]
    if optimizer.name is None:
        script.add(_GROUP, "optim", script.required("OPTIMIZER", "optimizer.name"))
        output.exact(
            (*_KIND, *_GROUPS, "optimizer.momentum"), "--optim", "it is a required input of the converted job"
        )
    elif source and "optim" in source.stated and origin.setting == source["optim"].name and _can_keep(script):
        for name in ("optim", "optim_args", "optim_target_modules"):
            if name in source.stated and source[name].role != "inert" and script.offers(name):
                script.keep(_GROUP, name)
        output.exact((*_KIND, "optimizer.momentum", "optimizer.eps"), "--optim")
    elif optimizer.name == "adam":
        script.add(_GROUP, "optim", "adamw_torch", keys=_KIND)
    elif optimizer.name in TORCH_OPTIONS:
        _write_plain(script, optimizer.name)
    else:
        note = f"the Trainer has no {optimizer.name} optimizer that is known to compute the same"
        script.add(_GROUP, "optim", script.required("OPTIMIZER", "optimizer.name", note))
        output.changed((*_KIND, *_GROUPS, "optimizer.momentum"), "--optim", note)
    if optimizer.name != "adam" or optimizer.weight_decay == 0:
        return
    if optimizer.decay_mode == "coupled" and output.native:
        output.changed("optimizer.decay_mode", "--optim", "the Trainer's own Adam decouples the decay")
    elif optimizer.decay_mode == "coupled":
        script.methods.append(entry_code.COUPLED_ADAM)
        output.exact("optimizer.decay_mode", f"{entry_code.FILE}: torch.optim.Adam")
    elif optimizer.decay_mode is None:
        output.changed("optimizer.decay_mode", "--optim", "not known; the Trainer's Adam decouples the decay")


def _can_keep(script: TrainerScript) -> bool:
    assert script.source is not None
    return script.source.value("optim") in schema(SCHEMA)["optim"].at(script.output.release).choices


def _write_plain(script: TrainerScript, name: str) -> None:
    output, option = script.output, TORCH_OPTIONS[name]
    field, key, default = option.keyword, option.key, option.default()
    script.add(_GROUP, "optim", name, keys=(*_KIND, key))
    value = script.plan.get(key)
    if value is None or (
        value != default and not transformers.SGD_AND_ADAGRAD_READ_OPTIM_ARGS.holds_in(output.release)
    ):
        output.changed(key, None, f"the Trainer's {name} runs with {field} {default} here")
    elif value != default:
        script.add(_GROUP, "optim_args", f"{field}={number(value)}", keys=key)
    if script.plan.optimizer.decay_mode == "decoupled" and script.plan.optimizer.weight_decay != 0:
        output.changed("optimizer.decay_mode", "--optim", f"torch's {name} adds the decay to the gradient")


def _would_decay_norms(script: TrainerScript) -> bool:
    if not script.writes_train or not transformers.DECAYS_SOME_NORMS.holds_in(script.output.release):
        return False
    is_llama = stock_config(script.output).get("model_type", "llama") == "llama"
    return script.plan.model.norm == "rmsnorm" and not is_llama


def _write_groups(script: TrainerScript, module: WrittenModule) -> None:
    output, optimizer = script.output, script.plan.optimizer
    if "optimizer.no_decay" in output.outcomes:
        return
    if optimizer.weight_decay != 0 and optimizer.no_decay == "vectors" and _would_decay_norms(script):
        if output.native or not transformers.HAS_DECAY_NAMES_METHOD.holds_in(output.release):
            output.changed(_GROUPS, None, "this release decays an RMSNorm that is called norm or q_norm")
        else:
            script.methods.append(entry_code.SPARES_NORMS)
            output.exact(_GROUPS, f"{entry_code.FILE}: get_decay_parameter_names")
    elif optimizer.weight_decay == 0 or optimizer.no_decay == "vectors":
        note = "" if optimizer.weight_decay == 0 else "the Trainer finds the biases and norms by their names"
        output.exact(_GROUPS, "the Trainer's own groups", note)
    elif (
        optimizer.no_decay is None
        or output.native
        or not transformers.HAS_DECAY_NAMES_METHOD.holds_in(output.release)
    ):
        output.changed(
            _GROUPS,
            None,
            "the Trainer applies no weight decay to biases and norms, and cannot exclude other parameters",
        )
    else:
        names = list(optimizer.no_decay_names or ()) if optimizer.no_decay == "names" else []
        module.constant("NO_DECAY", names, "parts of the names of parameters that are not decayed")
        script.methods.append(entry_code.DECAY_BY_NAME)
        output.exact(_GROUPS, f"{entry_code.FILE}: NO_DECAY")
