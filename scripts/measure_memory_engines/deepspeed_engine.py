"""DeepSpeed's engine around a Llama."""

import deepspeed

from cfgx.runtime.drivers import deepspeed as driver

from .census import Census, state_of
from .torch_engine import batch, build


def prepare(device):
    driver.prepare(device)


def _on_host(zero):
    """What the ZeRO optimizers allocate on `self.device`, which offload makes the CPU."""
    if getattr(zero, "cpu_offload", False):
        yield from state_of(zero.optimizer, zero.single_partition_of_fp32_groups)
        yield from zero.param_buffer_of_bit16_for_cpu_offload_groups
        yield from zero.accumulated_grads_in_cpu
        yield zero.temp_grad_buffer_for_cpu_offload
    if getattr(zero, "offload_optimizer", False):
        yield from state_of(zero.optimizer, zero.fp32_partitioned_groups_flat)
        yield zero.grad_partitions_flat_buffer
    if getattr(zero, "offload_param", False):
        yield from zero.param_groups_fp16_flat_cpu_memory


def measure(case):
    model = build(case)
    engine = deepspeed.initialize(model=model, model_parameters=model.parameters(), config=case["config"])[0]
    census = Census(lambda: _on_host(engine.optimizer))
    census.watch_update(getattr(engine.optimizer, "optimizer", engine.optimizer))

    def backward(last):
        engine.backward(engine(**batch(case)).loss)
        if not last:
            engine.step()

    return census.train(case["accumulation"], backward, engine.step)
