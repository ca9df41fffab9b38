"""What a whole Megatron job needs on a CPU, beyond the device: its own layers for Transformer Engine's.

The flags are changed as they are parsed, so the job's files stay as they are. None of them changes what is
computed. The smoke driver chooses its flags itself, and does not load this.
"""

import sys
from typing import Any

from megatron.training import argument_utils, arguments

from . import megatron, megatron_sequences

_FUSIONS = (
    "apply_rope_fusion", "bias_dropout_fusion", "bias_swiglu_fusion", "cross_entropy_loss_fusion",
    "gradient_accumulation_fusion", "masked_softmax_fusion", "moe_grouped_gemm", "moe_permute_fusion",
    "moe_router_fusion", "tp_comm_overlap",
)  # fmt: skip


def install() -> None:
    megatron.install()
    validate, configure = arguments.validate_args, argument_utils.pretrain_cfg_container_from_args

    def validate_args(args: Any, *rest: Any, **named: Any) -> Any:
        _use_plain_layers(args)
        return validate(args, *rest, **named)

    def container(*args: Any, **named: Any) -> Any:
        config = configure(*args, **named)
        config.ddp.gradient_reduce_div_fusion = False  # gloo cannot scale while it sums
        return config

    arguments.validate_args = validate_args
    argument_utils.pretrain_cfg_container_from_args = container


def _use_plain_layers(args: Any) -> None:
    if args.transformer_impl == "transformer_engine":
        if args.rank == 0:
            print("cfgx: Megatron's own layers stand in for Transformer Engine's", file=sys.stderr)
        args.transformer_impl = "local"
        args.reset_attention_mask = False  # Transformer Engine's causal kernel does not look at the mask
        if args.sequence_parallel and args.tensor_model_parallel_size > 1:
            megatron_sequences.split_norms()
            megatron_sequences.split_latent_projection()
    for name in _FUSIONS:
        setattr(args, name, False)
    args.no_persist_layer_norm = True
    args.distributed_backend = "gloo"
    if args.moe_token_dispatcher_type == "alltoall" and args.tensor_model_parallel_size > 1:
        args.moe_token_dispatcher_type = "allgather"  # the other gathers unequal pieces, which gloo cannot
