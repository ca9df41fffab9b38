"""What LLaMA-Factory's parser stops at. `scripts/front_ends/llamafactory_cases.py` confirms each kind."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, NamedTuple

from cfgx.base.findings import Severity
from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.job.launch.front_ends import LLAMAFACTORY, front_end_started
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.arguments import key_of
from cfgx.translator.huggingface.front_ends.llamafactory_files import file_word

if TYPE_CHECKING:
    from cfgx.translator.huggingface.front_ends.llamafactory import LlamaFactory


class _Conflict(NamedTuple):
    """Any of `switches` is refused while `holds` is true of the values of `others`."""

    switches: str
    others: str
    holds: Callable[..., object]
    when: str
    hint: str


def _count(names: object) -> int:
    return len(names.split(",")) if isinstance(names, str) else len(names) if isinstance(names, list) else 0


_ZERO_3, _TORCHRUN = "ZeRO-3", "torchrun"
_QUANTIZED = "on a quantized model"
_CONFLICTS = (
    _Conflict(
        "predict_with_generate pure_bf16 pissa_init use_unsloth use_kt",
        _ZERO_3,
        bool,
        "with DeepSpeed ZeRO-3",
        "Remove it, or use ZeRO stage 2.",
    ),
    _Conflict(
        "use_galore use_apollo", "deepspeed", bool, "with DeepSpeed", "Remove one of the two settings."
    ),
    _Conflict(
        "use_galore use_apollo use_badam",
        "finetuning_type",
        lambda method: method == "lora",
        "with LoRA, which is the default finetuning_type",
        "Set finetuning_type: full.",
    ),
    _Conflict("use_apollo use_badam", "use_galore", bool, "with use_galore", "Keep only one of the two."),
    _Conflict("use_badam", "use_apollo", bool, "with use_apollo", "Keep only one of the two."),
    _Conflict(
        "galore_layerwise",
        f"use_galore {_TORCHRUN}",
        lambda *on: all(on),
        "under torchrun",
        "Remove it, or train on one GPU.",
    ),
    _Conflict(
        "apollo_layerwise",
        f"use_apollo {_TORCHRUN}",
        lambda *on: all(on),
        "under torchrun",
        "Remove it, or train on one GPU.",
    ),
    _Conflict(
        "use_badam",
        f"{_TORCHRUN} badam_mode {_ZERO_3}",
        lambda ranks, mode, zero: ranks and (mode == "ratio" or not zero),
        "under torchrun, except with badam_mode: layer and DeepSpeed ZeRO-3",
        "Use those two, or train on one GPU.",
    ),
    _Conflict(
        "quantization_bit",
        "finetuning_type",
        lambda method: method in ("full", "freeze"),
        "unless adapters are trained",
        "Remove it, or set finetuning_type: lora.",
    ),
    _Conflict(
        "adapter_name_or_path loraplus_lr_ratio use_rslora use_dora pissa_init",
        "finetuning_type",
        lambda method: method != "lora",
        "without LoRA",
        "Remove it, or set finetuning_type: lora.",
    ),
    _Conflict(
        "use_llama_pro",
        "finetuning_type",
        lambda method: method == "full",
        "in a full fine-tune",
        "Set finetuning_type: freeze.",
    ),
    _Conflict(
        "pissa_init resize_vocab fp8",
        "quantization_bit",
        bool,
        _QUANTIZED,
        "Remove it, or remove quantization_bit.",
    ),
    _Conflict(
        "adapter_name_or_path",
        "quantization_bit create_new_adapter adapter_name_or_path",
        lambda bits, new, names: bits and (new or _count(names) > 1),
        f"{_QUANTIZED} with more than one adapter",
        "Merge the earlier adapters into the model first.",
    ),
    _Conflict("quantization_device_map", "do_train", bool, "in training", "Remove it."),
    _Conflict(
        "predict_with_generate neat_packing train_on_prompt mask_history",
        "stage",
        lambda stage: stage != "sft",
        "unless stage is sft",
        "Remove it.",
    ),
    _Conflict("mask_history", "train_on_prompt", bool, "with train_on_prompt", "Keep only one of the two."),
    _Conflict(
        "pissa_init",
        "stage pref_loss",
        lambda stage, loss: stage in ("ppo", "kto") or (stage == "dpo" and loss not in ("orpo", "simpo")),
        "in a stage that has a reference model",
        "Remove it.",
    ),
    _Conflict(
        "dpo_label_smoothing",
        "stage pref_loss",
        lambda stage, loss: stage == "dpo" and loss != "sigmoid",
        "unless pref_loss is sigmoid",
        "Remove it.",
    ),
    _Conflict(
        "stage",
        "stage reward_model",
        lambda stage, reward: stage == "ppo" and not reward,
        "ppo without a reward_model",
        "Set reward_model.",
    ),
    _Conflict(
        "stage",
        "stage reward_model_type finetuning_type",
        lambda stage, kind, method: stage == "ppo" and kind == "lora" != method,
        "ppo with reward_model_type: lora, which is the default, unless the policy has LoRA too",
        "Set reward_model_type: full.",
    ),
    _Conflict(
        "load_best_model_at_end",
        "stage",
        lambda stage: stage in ("rm", "ppo"),
        "in the stages rm and ppo",
        "Remove it.",
    ),
    _Conflict(
        "do_predict",
        "stage predict_with_generate",
        lambda stage, generates: stage == "sft" and not generates,
        "without predict_with_generate",
        "Set predict_with_generate: true.",
    ),
    _Conflict(
        "compute_accuracy",
        "predict_with_generate",
        bool,
        "with predict_with_generate",
        "Keep only one of the two.",
    ),
    _Conflict(
        "do_train",
        "dataset",
        lambda names: not names,
        "without a dataset",
        "Name the training data in dataset.",
    ),
    _Conflict(
        "do_eval do_predict predict_with_generate eval_strategy evaluation_strategy",
        "eval_dataset val_size",
        lambda *data: not any(data),
        "without evaluation data",
        "Set eval_dataset or val_size.",
    ),
    _Conflict("val_size", "eval_dataset", bool, "with eval_dataset", "Keep only one of the two."),
    _Conflict(
        "streaming",
        "max_steps",
        lambda steps: steps == -1,
        "without max_steps",
        "Set max_steps, since a stream has no length.",
    ),
    _Conflict(
        "val_size",
        "streaming val_size",
        lambda on, size: on and isinstance(size, float) and size < 1,
        "as a fraction with streaming",
        "Give a number of samples.",
    ),
    _Conflict("max_samples", "streaming", bool, "with streaming", "Remove it."),
    _Conflict(
        "interleave_probs",
        "mix_strategy",
        lambda mix: mix == "concat",
        "with mix_strategy: concat, which is the default",
        "Set mix_strategy: interleave_under or interleave_over.",
    ),
    _Conflict(
        "interleave_probs",
        "interleave_probs dataset",
        lambda shares, names: isinstance(shares, str) and names and _count(shares) != _count(names),
        "unless it has one number for each dataset",
        "Give one probability for each.",
    ),
    _Conflict(
        "infer_backend", "infer_backend", lambda name: name in ("vllm", "sglang"), "in training", "Remove it."
    ),
)
# Its parser checks the choices of other arguments only where they are flags.
_ALWAYS_CHECKED = ("finetuning_type", "stage")


def refusals(front: LlamaFactory) -> Iterator[Refusal]:
    yield from _of_the_launch(front)
    if front.hidden is not None or front.args.loose:
        return
    yield from _of_the_names(front)
    for conflict in _CONFLICTS:
        for name in conflict.switches.split():
            setting = front.own.get(name) or front.args.settings.get(name)
            if (
                setting is None
                or isinstance(setting.value, Unknown)
                or not setting.value
                or setting.value == "no"
            ):
                continue
            values = [_value(front, other) for other in conflict.others.split()]
            if first_unknown(values) is None and conflict.holds(*values):
                message = f"LLaMA-Factory rejects {setting.name} {conflict.when}"
                yield Refusal(message, setting.position, conflict.hint, _severity(front, conflict))


def _severity(front: LlamaFactory, conflict: _Conflict) -> Severity:
    """The command that is not in sight may add to a file."""
    is_stated = any(
        name in front.own or name in front.args.stated or name == _ZERO_3 for name in conflict.others.split()
    )
    return "error" if front.launch is not None or is_stated else "warning"


def _value(front: LlamaFactory, name: str) -> Any:
    if name == _TORCHRUN:
        return _is_distributed(front)
    if name == _ZERO_3:
        stage = front.draft.get("sharding.stage")
        if isinstance(stage, Unknown) or (stage == 3 and not front.args.is_set("deepspeed")):
            return Unknown("the launcher may start DeepSpeed")
        return stage == 3
    return front.args.value(name) if key_of(name) else front.value(name)


def _is_distributed(front: LlamaFactory) -> bool | Unknown:
    launch, unknown = front.launch, Unknown("the launch command does not show this")
    if launch is None:
        return unknown
    if launch.launcher != LLAMAFACTORY.programs[0]:
        return True if isinstance(launch.world, int) and launch.world > 1 else unknown
    switches = [front.switch(name) for name in ("FORCE_TORCHRUN", "USE_RAY")]
    if True in switches or (isinstance(launch.world, int) and launch.world > 1):
        return True
    # NPROC_PER_NODE=1 on a machine with more GPUs still starts torchrun.
    devices = front.variable("CUDA_VISIBLE_DEVICES")
    is_single = isinstance(devices, str) and _count(devices) == 1 and first_unknown(switches) is None
    return False if is_single else unknown


def _of_the_launch(front: LlamaFactory) -> Iterator[Refusal]:
    launch, file = front.launch, file_word(front)
    if launch is None:
        return
    if (
        "deepspeed" in front.args.stated
        and front.args.is_set("deepspeed")
        and _is_distributed(front) is False
    ):
        message = (
            "on one GPU LLaMA-Factory starts no torchrun, and then rejects DeepSpeed without FORCE_TORCHRUN=1"
        )
        if not isinstance(front.args.value("deepspeed"), Unknown):
            yield Refusal(message, launch.position, "Put FORCE_TORCHRUN=1 before the command.")
    if file is None or not file.shown.endswith((".yaml", ".yml", ".json")):
        return
    script = front.job.script(launch)
    is_sure = front_end_started(launch, script.text if script else "") is LLAMAFACTORY
    opt_out = {"deepspeed": "no_local_rank", "torch.distributed.launch": "use_env"}.get(launch.launcher)
    if opt_out is not None and opt_out not in launch.options:
        message = f"{launch.launcher} puts --local_rank before {file.shown}, and "
        message += "LLaMA-Factory reads a file only as its first argument"
        hint = f"Start it with torchrun, or give the launcher --{opt_out}."
        yield Refusal(message, file.position, hint, "error" if is_sure else "warning")
    for flag in front.misplaced:
        message = f"LLaMA-Factory does not take {flag.spelling} after a file of arguments"
        is_fatal = is_sure and front.switch("ALLOW_EXTRA_ARGS") is False
        yield Refusal(
            message, flag.position, f"Write it as {flag.name}=VALUE.", "error" if is_fatal else "warning"
        )


def _of_the_names(front: LlamaFactory) -> Iterator[Refusal]:
    if front.value("model_name_or_path") is None:
        position = front.launch.position if front.launch else Position(front.job.source.path)
        message = "LLaMA-Factory rejects a job without model_name_or_path"
        yield Refusal(message, position, "Set model_name_or_path.", "error" if front.launch else "warning")
    for name, setting in front.own.items():
        choices, value = front.table.choices.get(name), setting.value
        is_checked = name in _ALWAYS_CHECKED or setting.name.startswith("--")
        if choices and is_checked and isinstance(value, str) and value not in choices:
            message = f"LLaMA-Factory {front.table.release} has no {name} {value}"
            yield Refusal(message, setting.position, f"Choose one of {', '.join(choices)}.", "warning")
        if setting.role == "unknown" and front.switch("ALLOW_EXTRA_ARGS") is False:
            close = get_close_matches(name, front.known_names(), n=1, cutoff=0.85)
            message = f"LLaMA-Factory {front.table.release} has no argument {setting.name}, and fails on it"
            hint = f"Did you mean {close[0]}?" if close else "Remove it, unless your release or fork has it."
            yield Refusal(message, setting.position, hint, "warning", (setting.name,))
