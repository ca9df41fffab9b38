"""Megatron's wrapper, optimizer, scheduler and micro-batch loop around a model of torch's layers."""

from functools import partial

import torch
from megatron.core import parallel_state
from megatron.core.distributed import (
    DistributedDataParallel,
    DistributedDataParallelConfig,
    finalize_model_grads,
)
from megatron.core.enums import ModelType
from megatron.core.optimizer import OptimizerConfig, get_megatron_optimizer
from megatron.core.optimizer_param_scheduler import OptimizerParamScheduler
from megatron.core.pipeline_parallel import get_forward_backward_func
from megatron.core.transformer import TransformerConfig

MICRO, ACCUMULATION, STEPS = 4, 2, 8


class Net(torch.nn.Sequential):
    def __init__(self, config):
        super().__init__(torch.nn.Linear(8, 16), torch.nn.LayerNorm(16), torch.nn.Linear(16, 4))
        self.config, self.model_type = config, ModelType.encoder_or_decoder

    def set_input_tensor(self, tensor):
        pass


def batches():
    generator = torch.Generator().manual_seed(parallel_state.get_data_parallel_rank())
    while True:
        inputs = torch.randn(MICRO, 8, generator=generator)
        yield inputs, 3 * inputs[:, :4]


def squared_error(targets, outputs):
    total = (outputs - targets).square().sum()
    return total, torch.tensor(MICRO, dtype=torch.int), {"loss": total.detach().clone()}


def forward_step(data, model):
    inputs, targets = next(data)
    return model(inputs), partial(squared_error, targets)


def main():
    torch.distributed.init_process_group("gloo")
    parallel_state.initialize_model_parallel(tensor_model_parallel_size=1)
    torch.manual_seed(0)
    config = TransformerConfig(num_layers=1, hidden_size=16, num_attention_heads=1)
    model = DistributedDataParallel(config, DistributedDataParallelConfig(), Net(config))
    settings = OptimizerConfig(lr=0.05, min_lr=0.005, weight_decay=0.2, adam_beta2=0.95, bf16=False)
    optimizer = get_megatron_optimizer(settings, [model])
    samples = MICRO * ACCUMULATION * parallel_state.get_data_parallel_world_size()
    scheduler = OptimizerParamScheduler(
        optimizer, 0.01, 0.05, 0.005, 2 * samples, 6 * samples, "cosine", 0.2, 0.8, 5 * samples, "linear"
    )
    data, run = batches(), get_forward_backward_func()
    for _ in range(STEPS):
        model.zero_grad_buffer()
        optimizer.zero_grad()
        run(
            forward_step_func=forward_step,
            data_iterator=data,
            model=model,
            num_microbatches=ACCUMULATION,
            seq_length=1,
            micro_batch_size=MICRO,
            forward_only=False,
        )
        finalize_model_grads([model])
        updated, norm, _ = optimizer.step()
        assert norm > 1
        if updated:
            scheduler.step(increment=samples)


if __name__ == "__main__":
    main()
