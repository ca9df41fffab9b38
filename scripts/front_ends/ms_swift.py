"""ms-swift's `swift sft`, `swift pt` and `swift rlhf`."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from scripts.front_ends.case import Case
from scripts.front_ends.swift_parts import parsing
from scripts.front_ends.swift_parts.example_scripts import examples_of
from scripts.front_ends.swift_parts.former import former_arguments
from scripts.front_ends.swift_parts.parsing import case, named, replace

REQUIREMENTS = parsing.REQUIREMENTS
SOURCE = "."
_CLASSES = {"sft": "SftArguments", "pt": "PretrainArguments", "rlhf": "RLHFArguments"}
_GRPO = "NPROC_PER_NODE=4 swift rlhf --rlhf_type grpo --reward_funcs accuracy"
_YAML = "ENV:\n  NPROC_PER_NODE: 4\ntuner_type: full\nlearning_rate: 2e-5\ndeepspeed: zero2\nmax_steps: 90\n"
_FSDP = '{"fsdp": "shard_grad_op auto_wrap", "fsdp_config": {"reshard_after_forward": false}}'
CASES = [
    case("defaults", "swift sft"),
    case("full", "NPROC_PER_NODE=3 swift sft --tuner_type full --max_steps 200 --warmup_ratio 0.05"),
    case("nodes", "NNODES=2 NPROC_PER_NODE=2 swift pt --per_device_train_batch_size 3 --deepspeed zero1"),
    case("visible GPUs start no ranks", "CUDA_VISIBLE_DEVICES=0,1 swift sft --max_length 2048"),
    case("offload", "NPROC_PER_NODE=8 swift sft --deepspeed zero3_offload --gradient_checkpointing false"),
    case("float32 trains in fp16", "swift sft --torch_dtype float32"),
    case("fp32", "swift sft --torch_dtype float32 --fp16 false"),
    case("fsdp2", "NPROC_PER_NODE=4 swift sft --fsdp fsdp2 --gradient_checkpointing false"),
    case("fsdp file", "NPROC_PER_NODE=4 swift sft --fsdp fsdp.json", {"fsdp.json": _FSDP}),
    case("sequence parallel", "NPROC_PER_NODE=8 swift sft --sequence_parallel_size 4 --deepspeed zero3"),
    case(
        "autotp", "NPROC_PER_NODE=4 swift sft --tuner_type full --deepspeed zero2 --deepspeed_autotp_size 2"
    ),
    case("yaml", "swift sft job.yaml --max_steps 70", {"job.yaml": _YAML}),
    case("yaml under a variable", "NPROC_PER_NODE=2 swift sft job.yaml", {"job.yaml": _YAML}),
    case(
        "json", "swift pt job.json", {"job.json": '{"lora_rank": 4, "target_modules": ["v_proj", "q_proj"]}'}
    ),
    case(
        "abbreviations",
        "swift sft --lora_r 64 --learning_r 3e-4 --weight-decay 0 --no_gradient_checkpointing",
    ),
    case("qlora", "swift sft --quant_method bnb --quant_bits 4"),
    case("frozen layers", "swift sft --tuner_type full --freeze_parameters_ratio 0.5"),
    case("classifier", "swift sft --num_labels 2"),
    case("dpo", "swift rlhf --tuner_type full --ref_model acme/base-7b"),
    case("reward model", "swift rlhf --rlhf_type rm"),
    case("grpo", f"{_GRPO} --per_device_train_batch_size 2 --use_vllm true --vllm_mode colocate"),
    case("packing", "swift sft --packing true --attn_impl flash_attn"),
    case("ignored argument", "swift sft --lora_rnak 4 --ignore_args_error true"),
    case("no model", "swift sft"),
    case("no dataset", "swift sft"),
    case("misspelt argument", "swift sft --lora_rnak 4"),
    case("another program's argument", "swift sft --cutoff_len 4096"),
    case("ambiguous abbreviation", "swift sft --lr 1e-5"),
    case("wrong choice", "swift sft --torch_dtype bf16"),
    case("wrong switch", "swift sft --packing ture --attn_impl flash_attn"),
    case("fp16 beside bfloat16", "swift sft --fp16 true"),
    case("packing without flash attention", "swift sft --packing true"),
    case("padding free without flash attention", "swift sft --padding_free true --attn_impl sdpa"),
    case("lazy packing", "swift sft --packing true --attn_impl flash_attn --lazy_tokenize true"),
    case("lazy streaming", "swift sft --streaming true --lazy_tokenize true --max_steps 9"),
    case("two warm-ups", "swift sft --warmup_ratio 0.1 --warmup_steps 10"),
    case("no bits", "swift sft --quant_method bnb"),
    case("wrong bits", "swift sft --quant_method bnb --quant_bits 2"),
    case("deepspeed with a device map", "CUDA_VISIBLE_DEVICES=0,1 swift sft --deepspeed zero2"),
    case("liger with a device map", "CUDA_VISIBLE_DEVICES=0,1 swift sft --use_liger_kernel true"),
    case("GPUs left over", "CUDA_VISIBLE_DEVICES=0,1,2 NPROC_PER_NODE=2 swift sft"),
    case("fsdp with deepspeed", "NPROC_PER_NODE=2 swift sft --fsdp fsdp2 --deepspeed zero2"),
    case("sharded saving", "NPROC_PER_NODE=2 swift sft --fsdp fsdp2 --save_only_model true"),
    case("misspelt preset", "NPROC_PER_NODE=2 swift sft --deepspeed zero3-offload"),
    case("needless reference", "swift rlhf --ref_model acme/base-7b"),
    case("packed orpo", "swift rlhf --rlhf_type orpo --packing true --attn_impl flash_attn"),
    case("sequence parallel kto", "NPROC_PER_NODE=2 swift rlhf --rlhf_type kto --sequence_parallel_size 2"),
    case("groups do not divide", f"{_GRPO} --per_device_train_batch_size 3"),
    case("rollouts do not divide", f"{_GRPO} --per_device_train_batch_size 3 --generation_batch_size 16"),
    case("evaluated groups", f"{_GRPO} --per_device_train_batch_size 2 --split_dataset_ratio 0.1"),
    case("one generation", f"{_GRPO} --num_generations 1"),
    case("vllm without a mode", f"{_GRPO} --num_generations 4 --use_vllm true"),
    case("mode without vllm", f"{_GRPO} --num_generations 4 --vllm_mode colocate"),
]


def _classes() -> dict[str, type]:
    return {command: named(f"swift.arguments.{name}") for command, name in _CLASSES.items()}


def _stand_in() -> None:
    """Also the other ranks, and the packages and servers that the arguments ask for."""
    parsing.stand_in()
    named("swift.rlhf_trainers.GRPOConfig")
    gpu = property(lambda _: named("torch.device")("cuda"))
    replace("transformers.TrainingArguments.device", gpu)
    replace("transformers.TrainingArguments._setup_devices", gpu)
    replace("transformers.TrainingArguments.world_size", property(lambda _: parsing.world()))
    for name in ("is_torch_bf16_gpu_available", "is_torch_tf32_available"):
        replace(f"transformers.training_args.{name}")
    replace("swift.arguments.sft_args.to_abspath", lambda path, *_: path)
    replace("swift.arguments.sft_args.require_version")
    replace("swift.arguments.sft_args.SwanlabArguments._init_swanlab")
    replace("swift.arguments.rlhf_args.RLHFArguments._init_external_vllm")
    replace("swift.trainers.arguments.TrainArgumentsMixin._init_liger")


def table(checkout: Path) -> dict[str, Any]:
    parsing.go_offline()
    trainer = parsing.actions(named("transformers.TrainingArguments"))
    found = parsing.table_of(_classes(), trainer)
    _stand_in()
    names = ("TrainArguments", *_CLASSES.values())
    presets = {
        path.stem: json.loads(path.read_text()) for path in sorted(checkout.glob("swift/config/*.json"))
    }
    fsdp = {key: value for key, value in presets.pop("fsdp2").items() if not key.startswith("_")}
    return found | {
        "presets": {"deepspeed": presets, "fsdp": {"fsdp2": fsdp}},
        "former": former_arguments(checkout, names, trainer, ()),
        "models": parsing.model_stems(),
    }


def examples(checkout: Path) -> Iterator[Case]:
    return examples_of("swift", checkout)


def parse(case: Case) -> dict[str, Any]:
    args = parsing.parsed(case, _classes())
    trainer, engine = args.training_args, args.deepspeed or {}
    data = parsing.world() // args.sequence_parallel_size // (args.deepspeed_autotp_size or 1)
    values = {
        "parallel.world": parsing.world(),
        "parallel.data": data,
        "batch.micro": trainer.per_device_train_batch_size,
        "batch.accumulation": trainer.gradient_accumulation_steps,
        "batch.global": trainer.per_device_train_batch_size * trainer.gradient_accumulation_steps * data,
        "precision.dtype": "bf16" if trainer.bf16 else "fp16" if trainer.fp16 else "fp32",
        "optimizer.lr": trainer.learning_rate,
        "optimizer.weight_decay": trainer.weight_decay,
        "optimizer.beta1": trainer.adam_beta1,
        "optimizer.beta2": trainer.adam_beta2,
        "optimizer.eps": trainer.adam_epsilon,
        "optimizer.clip_norm": trainer.max_grad_norm,
        "schedule.decay": trainer.lr_scheduler_type.value.partition("_")[0],
        "run.seed": trainer.seed,
        **parsing.objective(args),
    }
    if trainer.max_steps > 0:
        values["run.steps"] = trainer.max_steps
        values["schedule.warmup_end"] = trainer.get_warmup_steps(trainer.max_steps) or None
    else:
        values["run.epochs"] = trainer.num_train_epochs
    if args.max_length != args.model_info.max_model_len:
        values["model.sequence"] = args.max_length
    if case.command[0] == "accelerate":  # its own file has the engine, which ms-swift's arguments do not see
        return values
    zero, fsdp = engine.get("zero_optimization", {}), trainer.fsdp_config if trainer.fsdp else {}
    recomputes = trainer.gradient_checkpointing or fsdp.get("activation_checkpointing")
    resharding = 3 if fsdp.get("reshard_after_forward", True) else 2
    return values | {
        "sharding.stage": resharding if trainer.fsdp else zero.get("stage", 0),
        "offload.optimizer": zero.get("offload_optimizer", {}).get("device", "none"),
        "offload.parameters": zero.get("offload_param", {}).get("device", "none"),
        "recompute.mode": "full" if recomputes else "none",
    }
