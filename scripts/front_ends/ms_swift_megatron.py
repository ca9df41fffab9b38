"""ms-swift's `megatron sft`, `megatron pt` and `megatron rlhf`."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from scripts.front_ends.case import Case
from scripts.front_ends.swift_parts import parsing
from scripts.front_ends.swift_parts.example_scripts import examples_of
from scripts.front_ends.swift_parts.former import former_arguments
from scripts.front_ends.swift_parts.parsing import case, named, replace

REQUIREMENTS = (*parsing.REQUIREMENTS, "megatron-core==0.17.1")
SOURCE = "."
_CLASSES = {"sft": "MegatronSftArguments", "pt": "MegatronPretrainArguments", "rlhf": "MegatronRLHFArguments"}
_SFT = "NPROC_PER_NODE=8 megatron sft"
_GRPO = "NPROC_PER_NODE=4 megatron rlhf --rlhf_type grpo --vllm_mode colocate"
_TP, _PP = "--tensor_model_parallel_size", "--pipeline_model_parallel_size"
_YAML = "ENV:\n  NPROC_PER_NODE: '4'\ntuner_type: lora\nlr: 2e-5\nsequence_parallel: false\ntrain_iters: 90\n"
CASES = [
    case("defaults", f"{_SFT} --train_iters 100"),
    case("lora", f"{_SFT} --tuner_type lora --num_train_epochs 2 --train_iters 100 --max_length 2048"),
    case("streamed epochs", f"{_SFT} --streaming true --num_train_epochs 2 --train_iters 100"),
    case("layout", f"NNODES=2 {_SFT} {_TP} 2 {_PP} 2 --context_parallel_size 2 --sequence_parallel true"),
    case("switches off", f"{_SFT} {_TP} 2 --sequence_parallel false --use_distributed_optimizer false"),
    case("bare switch", f"{_SFT} --tensor-model-parallel-size=2 --sequence_parallel --global_batch 32"),
    case("experts", f"{_SFT} {_TP} 4 --expert_model_parallel_size 8 --sequence_parallel true"),
    case("virtual stages", f"{_SFT} {_PP} 2 --virtual_pipeline_model_parallel_size 2"),
    case(
        "schedule", f"{_SFT} --train_iters 200 --lr_warmup_fraction 0.05 --min_lr 1e-6 --lr_decay_iters 180"
    ),
    case("no recompute", f"{_SFT} --recompute_granularity none --torch_dtype float32"),
    case("bf16 gradients", f"{_SFT} --use_precision_aware_optimizer true --main_grads_dtype bf16"),
    case("offload", f"{_SFT} --optimizer_cpu_offload true --use_precision_aware_optimizer true"),
    case("muon", f"{_SFT} --optimizer muon"),
    case("fsdp", f"CUDA_DEVICE_MAX_CONNECTIONS=32 {_SFT} --use_megatron_fsdp true"),
    case("packing", "NPROC_PER_NODE=2 megatron pt --packing true --max_length 2048 --packing_length 8192"),
    case("yaml", "megatron sft job.yaml --train_iters 70", {"job.yaml": _YAML}),
    case("dpo", "NPROC_PER_NODE=2 megatron rlhf"),
    case("grpo", f"{_GRPO} --global_batch_size 32"),
    case("no model", _SFT),
    case("no dataset", _SFT),
    case("accumulation", f"{_SFT} --gradient_accumulation_steps 4"),
    case("wrong choice", f"{_SFT} --lr_decay_style cosin"),
    case("wrong number", f"{_SFT} --micro_batch_size two"),
    case("batch does not divide", f"{_SFT} --micro_batch_size 4"),
    case("ranks do not divide", f"{_SFT} {_TP} 3"),
    case("experts do not divide", f"{_SFT} {_PP} 2 --expert_model_parallel_size 8"),
    case("selective with a method", f"{_SFT} --recompute_method uniform --recompute_num_layers 1"),
    case("grouped without padding", f"{_SFT} --group_by_length true"),
    case("uneven stages without a pipeline", f"{_SFT} --decoder_first_pipeline_num_layers 4"),
    case("frozen share in a pipeline", f"{_SFT} {_PP} 2 --freeze_parameters_ratio 0.5"),
    case("one checkpoint", f"{_SFT} --save_total_limit 1"),
    case("limit with async saving", f"{_SFT} --save_total_limit 3 --async_save true"),
    case("overlap without sequence parallelism", f"{_SFT} {_TP} 2 --tp_comm_overlap true"),
    case("fsdp with one connection", f"{_SFT} --use_megatron_fsdp true"),
    case("muon with overlap", f"{_SFT} --optimizer muon --overlap_grad_reduce true"),
    case("groups do not divide", f"{_GRPO} --global_batch_size 12"),
    case("prompts do not divide", f"{_GRPO} --global_batch_size 16"),
]


def _classes() -> dict[str, type]:
    return {command: named(f"swift.megatron.arguments.{name}") for command, name in _CLASSES.items()}


def _stand_in() -> None:
    """Also the other ranks. Megatron still lays them out, and refuses sizes that do not divide."""
    parsing.stand_in()
    replace("swift.megatron.arguments.sft_args.to_abspath", lambda path, **_: path)
    replace("swift.megatron.arguments.sft_args.add_version_to_work_dir", lambda path: path)
    replace("swift.megatron.arguments.sft_args.init_process_group")
    replace("swift.megatron.arguments.megatron_args.require_version")
    replace("swift.megatron.init._patch_mcore_bridge")
    replace("swift.megatron.utils.megatron_lm_utils.set_random_seed")
    replace("megatron.core.parallel_state.create_group")
    replace("torch.distributed.is_initialized")
    replace("torch.distributed.get_world_size", lambda *_, **__: parsing.world())
    replace("torch.distributed.get_rank", lambda *_, **__: 0)


def table(checkout: Path) -> dict[str, Any]:
    parsing.go_offline()
    # It needs Transformer Engine, and the arguments only ask it whether it has the model.
    sys.modules["mcore_bridge"] = sys.modules["mcore_bridge.model"] = bridge = MagicMock()
    bridge.get_model_meta().visual_cls._vision_tower = ["encoder"]
    found = parsing.table_of(_classes(), {})
    _stand_in()
    names = ("MegatronTrainArguments", *_CLASSES.values())
    return found | {
        "former": former_arguments(checkout, names, (), ("finetune", "expert_tensor_parallel_size")),
        "models": parsing.model_stems(),
    }


def examples(checkout: Path) -> Iterator[Case]:
    return examples_of("megatron", checkout)


def parse(case: Case) -> dict[str, Any]:
    args = parsing.parsed(case, _classes())
    strategies = ("no_shard", "optim", "optim_grads", "optim_grads_params")
    by_fsdp = strategies.index(args.data_parallel_sharding_strategy)
    values = {
        "parallel.world": args.world_size,
        "parallel.data": args.data_parallel_size,
        "parallel.tensor": args.tensor_model_parallel_size,
        "parallel.pipeline": args.pipeline_model_parallel_size,
        "parallel.context": args.context_parallel_size,
        "parallel.expert": args.expert_model_parallel_size,
        "parallel.sequence": args.sequence_parallel,
        "parallel.chunks": args.virtual_pipeline_model_parallel_size or 1,
        "batch.micro": args.micro_batch_size,
        "batch.accumulation": args.num_microbatches,
        "batch.global": args.global_batch_size,
        "batch.loss_mean": "token" if args.calculate_per_token_loss else "micro-batch",
        "precision.dtype": "fp16" if args.fp16 else "bf16" if args.bf16 else "fp32",
        "precision.gradients": "fp32" if args.accumulate_allreduce_grads_in_fp32 else "half",
        "precision.fp8": bool(args.fp8),
        "sharding.stage": by_fsdp if args.use_megatron_fsdp else int(args.use_distributed_optimizer),
        "offload.optimizer": "cpu" if args.optimizer_cpu_offload else "none",
        "recompute.mode": args.recompute_granularity or "none",
        "optimizer.name": args.optimizer,
        "optimizer.lr": args.lr,
        "optimizer.weight_decay": args.weight_decay,
        "optimizer.beta1": args.adam_beta1,
        "optimizer.beta2": args.adam_beta2,
        "optimizer.eps": args.adam_eps,
        "optimizer.clip_norm": args.clip_grad,
        "schedule.decay": args.lr_decay_style,
        "run.seed": args.seed,
        **parsing.objective(args),
    }
    if args.lr_decay_style != "constant":
        values["schedule.min_lr"] = args.min_lr
    if args.seq_length != args.model_info.max_model_len:
        values["model.sequence"] = args.seq_length
    if args.num_train_epochs is not None and not args.streaming:
        values["run.epochs"] = args.num_train_epochs
    elif args.train_iters is not None:
        length = args.lr_decay_iters or args.train_iters
        warmup = args.lr_warmup_iters if args.lr_warmup_fraction is None else args.lr_warmup_fraction * length
        values |= {"run.steps": args.train_iters, "schedule.warmup_end": warmup or None}
    return values
