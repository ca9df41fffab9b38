"""The miniature's command line: the job's own training flags around a small model."""

import importlib.util
import os
from typing import Any

from .. import tiny, verdict
from ..protocol import STAND_IN_OPTIMIZER, CannotRun, Miniature
from ..trace import Trace
from . import cluster, flags, model_flags
from .flags import Flag
from .job import ConfiguredJob

# Names are those of Megatron's parser: its groups, and the attributes that flags set.
_OPTIMIZER_GROUP = "regularization"
_OPTIMIZER = {"optimizer", "lr", "min_lr", "decoupled_lr", "decoupled_min_lr"}
_TRAINING = {
    "calculate_per_token_loss", "clip_grad", "data_parallel_sharding_strategy", "ddp_average_in_collective",
    "distribute_saved_activations", "optimizer_cpu_offload", "optimizer_offload_fraction",
    "overlap_cpu_optimizer_d2h_h2d", "overlap_grad_reduce", "overlap_param_gather", "recompute_activations",
    "recompute_granularity", "recompute_method", "seed", "use_distributed_optimizer", "use_megatron_fsdp",
    "use_precision_aware_optimizer", "use_torch_fsdp2", "use_torch_optimizer_for_cpu_offload",
}  # fmt: skip
_HALF_PRECISION = {
    "accumulate_allreduce_grads_in_fp32", "attention_softmax_in_fp32", "grad_reduce_in_bf16", "hysteresis",
    "loss_scale", "loss_scale_window", "megatron_fsdp_grad_comm_dtype", "megatron_fsdp_main_grads_dtype",
    "min_loss_scale",
}  # fmt: skip
# Every miniature replaces these, so the verdict does not list them.
_REPLACED_GROUPS = {
    "checkpointing", "data and dataloader", "dataloader", "learning rate and weight decay", "logging",
    "network size", "profiling", "tokenizer", "validation",
}  # fmt: skip
_REPLACED = {
    "bf16", "distributed_backend", "expert_model_parallel_size", "fp16", "global_batch_size",
    "initial_loss_scale", "micro_batch_size",
    "num_layers_per_virtual_pipeline_stage", "num_virtual_stages_per_pipeline_rank",
    "pipeline_model_parallel_size", "recompute_modules", "recompute_num_layers", "sequence_parallel",
    "tensor_model_parallel_size", "train_iters", "train_samples",
}  # fmt: skip


def command_line(run: Trace, job: ConfiguredJob) -> list[str]:
    mini, model = run.mini, job.config.model.transformer
    stated = flags.split(run.native["argv"])
    barred = _cannot_run(run, job)
    kept = [flag for flag in stated if _is_kept(flag, mini) and flag.dest not in barred]
    _report_dropped([flag for flag in stated if not model_flags.makes_the_model(flag)], kept)
    shape = model_flags.small(stated, job) if mini.own_model else model_flags.STAND_IN.split()
    chunks = _chunks(mini, model)
    generated = f"""
        {model_flags.PLAIN_KERNELS} {_optimizer(mini, job)} {_recompute(mini, model, chunks)}
        --tensor-model-parallel-size {mini.tensor} --pipeline-model-parallel-size {mini.pipeline}
        --micro-batch-size {mini.micro} --global-batch-size {mini.global_batch} --train-iters {mini.steps}
        --distributed-backend {"nccl" if run.device == "cuda" else "gloo"}
    """.split()
    if mini.dtype != "fp32":
        generated += [f"--{mini.dtype}", "--initial-loss-scale", str(mini.loss_scale)]
    if _splits_experts(mini, model):
        generated += ["--expert-model-parallel-size", "2"]
    if _splits_sequences(mini, model):
        # The other dispatcher gathers pieces of unequal size, which gloo cannot.
        generated += ["--sequence-parallel", "--moe-token-dispatcher-type", "allgather"]
    if chunks > 1:
        generated += ["--num-virtual-stages-per-pipeline-rank", str(chunks)]
    if flags.has(kept, "use_megatron_fsdp"):
        generated += ["--ckpt-format", "fsdp_dtensor"]
    return flags.join(kept) + shape + generated


def set_connections(job: ConfiguredJob) -> None:
    if job.args.use_megatron_fsdp or job.args.use_torch_fsdp2:
        os.environ.pop(cluster.CONNECTIONS, None)
    else:
        os.environ[cluster.CONNECTIONS] = "1"


def _splits_experts(mini: Miniature, model: Any) -> bool:
    return mini.own_model and mini.data > 1 and model.expert_model_parallel_size > 1


def _splits_sequences(mini: Miniature, model: Any) -> bool:
    """Megatron trains experts under tensor parallelism only with it."""
    return bool(mini.own_model and mini.tensor > 1 and model.num_moe_experts and model.sequence_parallel)


def _is_optimizer_setting(flag: Flag) -> bool:
    return flag.dest in _OPTIMIZER or flag.group == _OPTIMIZER_GROUP


def _is_kept(flag: Flag, mini: Miniature) -> bool:
    if flag.dest in _TRAINING:
        return True
    if flag.dest in _HALF_PRECISION:
        return mini.dtype != "fp32"
    return _is_optimizer_setting(flag) and not mini.stand_in_optimizer


def _report_dropped(stated: list[Flag], kept: list[Flag]) -> None:
    dropped = [
        flag
        for flag in stated
        if flag not in kept
        and flag.group not in _REPLACED_GROUPS
        and flag.dest not in _REPLACED | _HALF_PRECISION
        and not _is_optimizer_setting(flag)
    ]
    if dropped:
        verdict.left_out(f"{flags.names(dropped)}, since Megatron's miniature runs on plain kernels")


def _cannot_run(run: Trace, job: ConfiguredJob) -> set[str]:
    """Say what the miniature leaves out, and return the flags that have to go with it."""
    args, model, optimizer = job.args, job.config.model.transformer, job.config.optimizer
    needs_package = optimizer.optimizer not in ("adam", "sgd") and not run.mini.stand_in_optimizer
    if needs_package and not importlib.util.find_spec("emerging_optimizers"):
        raise CannotRun(f"Megatron's {optimizer.optimizer} optimizer needs the package emerging-optimizers")
    if model.sequence_parallel and not _splits_sequences(run.mini, model):
        verdict.left_out(
            "sequence parallelism, which Megatron accepts at full size but its plain layers refuse"
        )
    states = [
        getattr(optimizer, f"{x}_dtype") for x in ("main_grads", "main_params", "exp_avg", "exp_avg_sq")
    ]
    no_mesh = args.use_torch_fsdp2 and run.device != "cuda"
    for feature, present in {
        "context parallelism": model.context_parallel_size > 1,
        "mixture of experts": model.num_moe_experts and not run.mini.own_model,
        "expert parallelism": model.expert_model_parallel_size > 1 and not _splits_experts(run.mini, model),
        "weight sharding among tensor-parallel ranks": model.gtp_weight_remat_size > 1,
        "fp8 or fp4 arithmetic": model.fp8 or model.fp4,
        "optimizer state below fp32": any(dtype.itemsize < 4 for dtype in states),
        "activation offload": model.cpu_offloading or model.fine_grained_activation_offloading,
        "muP scaling": model.use_mup,
        "freezing of all layers": args.freeze_all_layers,
        "FSDP version 2": args.use_megatron_fsdp and args.megatron_fsdp_version == 2,
        "--use-torch-fsdp2, which needs a GPU,": no_mesh,
    }.items():
        if present:
            verdict.gap(f"Megatron's {feature} was not run in the miniature.")
    barred = {
        "use_torch_fsdp2": no_mesh,
        # Without offload it is a feature of Transformer Engine's Adam.
        "use_precision_aware_optimizer": not optimizer.optimizer_cpu_offload,
        "distribute_saved_activations": run.mini.tensor == 1,
    }
    return {dest for dest, is_barred in barred.items() if is_barred}


def _chunks(mini: Miniature, model: Any) -> int:
    if not model.virtual_pipeline_model_parallel_size or mini.pipeline == 1:
        return 1
    if tiny.LAYERS % (2 * mini.pipeline) or mini.accumulation % mini.pipeline:
        verdict.left_out("the pipeline's interleaving, for which the miniature is too small")
        return 1
    return 2


def _optimizer(mini: Miniature, job: ConfiguredJob) -> str:
    peak, floor = job.config.optimizer.lr, job.config.optimizer.min_lr
    if not mini.stand_in_optimizer:
        return f"--lr {peak} --min-lr {floor}"
    adam = STAND_IN_OPTIMIZER
    return f"""
        --lr {adam["lr"]} --min-lr {adam["lr"] * floor / peak if peak else 0} --adam-eps {adam["eps"]}
        --adam-beta1 {adam["betas"][0]} --adam-beta2 {adam["betas"][1]} --weight-decay {adam["weight_decay"]}
    """


def _recompute(mini: Miniature, model: Any, chunks: int) -> str:
    if model.recompute_granularity == "full":
        layers = tiny.LAYERS // (mini.pipeline * chunks)
        return f"--recompute-num-layers {min(model.recompute_num_layers, layers)}"
    if model.recompute_granularity != "selective":
        return ""
    # The other modules are those of models, or of kernels, that the miniature does not have.
    others = [module for module in model.recompute_modules if module not in ("core_attn", "mlp")]
    if others:
        verdict.left_out(f"the recomputation of {', '.join(others)}")
    modules = [module for module in model.recompute_modules if module not in others]
    return f"--recompute-modules {' '.join(modules or ['core_attn'])}"
