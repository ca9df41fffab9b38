"""Each plugin as a DeepSpeed config."""

import torch.distributed as dist

from ..settings import zero_config
from .ranks import get_dist_logger, not_migrated, prepare_dataloader


class Plugin:
    """A DeepSpeed config, and what the script may expect of the model that is trained with it."""

    is_ddp = False
    """Whether each rank sees whole gradients after `backward`, and batch norm spans the ranks."""
    broadcast_buffers = False
    cast_inputs = True
    force_outputs_fp32 = False
    zero_grad_discards = True
    prepare_dataloader = staticmethod(prepare_dataloader)

    def __init__(self, config):
        self.config, self.logger = config, get_dist_logger()
        self.rank, self.world_size = dist.get_rank(), dist.get_world_size()

    def support_no_sync(self):
        return self.config["zero_optimization"]["stage"] < 2


class DPPluginBase(Plugin):
    """A plugin that has no pipeline."""


class TorchDDPPlugin(DPPluginBase):
    """Stage 0."""

    is_ddp = True

    def __init__(self, broadcast_buffers=True, **options):
        super().__init__(zero_config(0, "fp32", **options))
        self.broadcast_buffers = broadcast_buffers


class LowLevelZeroPlugin(DPPluginBase):
    """Stage 1 or 2."""

    def __init__(
        self,
        stage=1,
        precision="fp16",
        initial_scale=2**32,
        *,
        cpu_offload=False,
        reduce_bucket_size_in_m=12,
        cast_inputs=True,
        **options,
    ):
        options.update(initial_scale=initial_scale, bucket_size_in_m=reduce_bucket_size_in_m)
        super().__init__(zero_config(stage, precision, cpu_offload, **options))
        self.stage, self.precision, self.cast_inputs = stage, precision, cast_inputs


class GeminiPlugin(DPPluginBase):
    """Stage 3, or 2 if no weight is sharded. DeepSpeed offloads all or nothing, so a fraction means all."""

    zero_grad_discards = False

    def __init__(
        self,
        *,
        placement_policy="static",
        shard_param_frac=1.0,
        offload_optim_frac=0.0,
        offload_param_frac=0.0,
        precision="fp16",
        force_outputs_fp32=False,
        **options,
    ):
        if placement_policy != "static":
            shard_param_frac = 1
            offload_optim_frac = offload_param_frac = placement_policy != "cuda"
        parameters = offload_param_frac > 0 and shard_param_frac == offload_optim_frac == 1
        stage = 3 if shard_param_frac > 0 else 2
        super().__init__(zero_config(stage, precision, offload_optim_frac > 0, parameters, **options))
        self.force_outputs_fp32 = force_outputs_fp32
        self.tp_size, self.tp_group, self.dp_size = 1, None, self.world_size


class HybridParallelPlugin(Plugin):
    """Its `zero_stage`, with every rank data parallel."""

    tp_size = pp_size = sp_size = 1
    stage_manager = None
    enable_pipeline_parallelism = False

    def __init__(
        self,
        tp_size,
        pp_size,
        *,
        precision="fp16",
        zero_stage=0,
        cpu_offload=False,
        zero_bucket_size_in_m=12,
        broadcast_buffers=True,
        **options,
    ):
        # At stage 0 DeepSpeed's 16-bit optimizers take an empty first step, and mis-scale fp16 gradients.
        stage = zero_stage or int(precision != "fp32")
        options.update(tp_size=tp_size, pp_size=pp_size, bucket_size_in_m=zero_bucket_size_in_m)
        super().__init__(zero_config(stage, precision, cpu_offload and zero_stage > 0, **options))
        self.precision, self.zero_stage, self.dp_size = precision, zero_stage, self.world_size
        self.is_ddp = zero_stage == 0
        self.broadcast_buffers = broadcast_buffers
        self.dp_group = self.mixed_dp_group = dist.group.WORLD
        self.tp_group = self.pp_group = self.sp_group = dist.new_subgroups(1)[0]


class MoeHybridParallelPlugin(HybridParallelPlugin):
    """Expert parallelism needs DeepSpeed's own MoE layers."""

    def __init__(self, *_args, **_options):
        not_migrated("MoeHybridParallelPlugin")


class TorchFSDPPlugin(DPPluginBase):
    """It rebuilt the optimizer without its groups, so stage 3 would not train the same."""

    def __init__(self, *_args, **_options):
        not_migrated("TorchFSDPPlugin")
