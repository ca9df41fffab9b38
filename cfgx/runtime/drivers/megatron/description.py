"""A job's own model as Megatron builds it on one rank: at full size on the meta device, and then small."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import torch
from megatron.core import parallel_state, tensor_parallel
from megatron.core.process_groups_config import ProcessGroupCollection
from megatron.training import global_vars
from megatron.training.models.gpt import GPTModelBuilder
from megatron.training.vocab_utils import calculate_padded_vocab_size

from .. import shrinking
from ..own_samples import LOGITS_SAMPLES
from ..protocol import ModelReport, pack
from . import cluster, flags, model_flags, objectives
from .job import ConfiguredJob, configure, current_job, refusals
from .weights import MegatronWeights

if TYPE_CHECKING:
    from cfgx.translator.megatron.driver_input import MegatronInput

_ONE_RANK = f"{model_flags.PLAIN_KERNELS} --micro-batch-size 1 --train-iters 1 --lr 1".split()
_ON_META = ["--use-cpu-initialization", "--no-initialization"]


def describe(native: MegatronInput) -> ModelReport:
    """After the full-size stage, whose job it describes."""
    job, stated, is_bert = current_job(), flags.split(native["argv"]), native.get("family") == "bert"
    model_flags.demand_buildable(stated, native.get("family"))
    device = "cuda" if torch.cuda.is_available() else "cpu"
    os.environ.update({"WORLD_SIZE": "1", cluster.CONNECTIONS: "1"})
    backend = "nccl" if device == "cuda" else "gloo"
    torch.distributed.init_process_group(backend, store=torch.distributed.HashStore(), rank=0, world_size=1)
    parallel_state.initialize_model_parallel(create_gloo_process_groups=False)
    tensor_parallel.model_parallel_cuda_manual_seed(0)

    few = _configured([*model_flags.with_few_experts(stated, job), *_ON_META], stated)
    with torch.device("meta"):
        outline = _build(few, is_bert)
    report = ModelReport(shapes=MegatronWeights([outline]).shapes(), hints=_hints(job))
    report.traits = _traits(job, stated, is_bert)
    if job.args.padded_vocab_size is None and job.args.pad_vocab_size and report.traits["model.vocab"]:
        report.padding = [job.args.vocab_size, job.args.make_vocab_size_divisible_by]
    report.frequencies = _frequencies(outline)
    model = job.config.model.transformer
    report.balances = bool(
        model.num_moe_experts and (_any(model.moe_aux_loss_coeff) or model.moe_z_loss_coeff)
    )

    small = _build(_configured(model_flags.small(stated, job), []), is_bert).to(device).eval()
    weights = MegatronWeights()
    weights.load([small])
    batch = objectives.MegatronTrainee(weights, job.args, is_bert=is_bert, ragged=False).batch(LOGITS_SAMPLES)
    with torch.no_grad():
        logits = objectives.logits(small, {key: value.to(device) for key, value in batch.items()})
    report.logits, report.tensors = pack(logits.tolist()), len(weights.shapes())
    return report


def _any(coefficients: float | list[float]) -> bool:
    return any(coefficients) if isinstance(coefficients, list) else bool(coefficients)


def _configured(argv: list[str], stated: list[flags.Flag]) -> ConfiguredJob:
    global_vars.unset_global_variables()
    with refusals():
        return configure([*argv, *(cluster.missing_shape(stated) if stated else ()), *_ONE_RANK])


def _build(job: ConfiguredJob, is_bert: bool) -> Any:
    groups, config = ProcessGroupCollection.use_mpu_process_groups(), job.config.model
    if is_bert:
        return objectives.bert_model(job.args, config.transformer, pg_collection=groups)
    config.vocab_size, config.should_pad_vocab = shrinking.VOCABULARY, False
    return GPTModelBuilder(config).build_model(groups)


def _vocabulary(args: Any, stated: list[flags.Flag]) -> int | None:
    """The rows of the embedding, where the flags give the tokenizer's size."""
    if not flags.has(stated, "vocab_size", "padded_vocab_size"):
        return None
    if args.padded_vocab_size or not args.pad_vocab_size:
        return int(args.padded_vocab_size or args.vocab_size)
    unit, ranks = args.make_vocab_size_divisible_by, args.tensor_model_parallel_size
    return int(calculate_padded_vocab_size(args.vocab_size, unit, ranks, logging_enabled=False))


def _traits(job: ConfiguredJob, stated: list[flags.Flag], is_bert: bool) -> dict[str, Any]:
    model = job.config.model.transformer
    window = model.window_size[0] + 1 if model.window_size else None
    return model_flags.sizes(model).traits(model.multi_latent_attention) | {
        "objective.kind": "masked-lm" if is_bert else "next-token",
        "model.layers": model.num_layers,
        "model.sequence": job.args.seq_length
        if flags.has(stated, "seq_length", "encoder_seq_length")
        else None,
        "model.vocab": _vocabulary(job.args, stated),
        "model.norm_eps": model.layernorm_epsilon,
        **shrinking.window_traits(window, model_flags.windowed(model)),
    }


def _hints(job: ConfiguredJob) -> dict[str, Any]:
    model = job.config.model.transformer
    activation = model.activation_func.__name__
    by_softmax = model.moe_router_score_function == "softmax"
    return {
        "model.activation": "gelu-tanh"
        if activation == "gelu" and model.bias_activation_fusion
        else activation,
        "model.parallel_residual": False,
        "model.router": model.moe_router_score_function,
        "model.router_normalized": not model.moe_router_pre_softmax
        if by_softmax
        else model.moe_router_topk > 1,
        "model.router_scale": model.moe_router_topk_scaling_factor or 1.0,
        "model.router_bias_rate": model.moe_router_bias_update_rate
        if model.moe_router_enable_expert_bias
        else 0.0,
    }


def _frequencies(model: Any) -> list[float]:
    """The angles at position 1, which hold every kind of scaling."""
    rotary = next((each for each in model.modules() if hasattr(each, "inv_freq")), None)
    if rotary is None:
        return []
    angles = rotary.get_emb(2)
    angles = (angles[0] if isinstance(angles, tuple) else angles)[1].flatten()
    return list((angles[::2] if rotary.rotary_interleaved else angles[: len(angles) // 2]).tolist())
