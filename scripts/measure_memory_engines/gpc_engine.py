"""ColossalAI's legacy engine around a Llama."""

import torch
from colossalai import legacy
from colossalai.legacy.zero import ZeroInitContext
from colossalai.nn.optimizer import HybridAdam

from cfgx.runtime.drivers import gpc as driver
from cfgx.runtime.drivers.gpc import jobs, models
from cfgx.runtime.drivers.standins.colossalai import GPU

from .census import Census, ddp_buckets, state_of
from .torch_engine import batch, build, device_of


def prepare(device):
    driver.prepare(device)


def _on_host(engine, adam):
    """Sharded tensors lose the index of a CPU device, so the placement that the engine chose decides."""
    if not getattr(engine.model, "cpu_offload", False):
        return []
    sharded = [parameter.colo_attr for parameter in engine.model.parameters()]
    tensors = [tensor for each in sharded for tensor in (each.sharded_data_tensor, each.saved_grad)]
    tensors += engine.optimizer.master_params.values()
    moments = state_of(adam)[len(adam.state) :]
    return [*(tensor.payload for tensor in tensors), *moments]


def measure(case):
    stated = {}
    exec(case["text"], stated)
    config = {name: value for name, value in stated.items() if name in ("fp16", "zero", "clip_grad_norm")}
    jobs._launch(config)
    model = build(case)
    if "zero" in config:
        device = torch.device("cuda", 0) if device_of(case) == "cuda" else GPU
        with ZeroInitContext(device, config["zero"]["model_config"]["shard_strategy"], shard_param=True):
            models.hand_to_zero(model)
    adam = (HybridAdam if "zero" in config else torch.optim.AdamW)(model.parameters())
    engine = legacy.initialize(model, adam, lambda loss: loss)[0]
    census = Census(lambda: _on_host(engine, adam), lambda: ddp_buckets(engine.model))
    census.watch_update(adam)
    return census.train(
        1,
        lambda last: engine.backward(engine(**batch(case))["loss"]),
        lambda: (engine.step(), engine.zero_grad()),
    )
