"""ColossalAI's Booster around a Llama."""

import contextlib

import colossalai
import torch
from colossalai.booster import Booster, plugin
from colossalai.nn.optimizer import HybridAdam

from cfgx.runtime.drivers import colossalai as driver

from .census import Census, ddp_buckets, state_of
from .torch_engine import backend, batch, build


def prepare(device):
    driver.prepare(device)


def _on_host(model, optimizer, adam):
    manager = getattr(model, "chunk_manager", None)
    if manager is None:
        stepped = [parameter for group in adam.param_groups for parameter in group["params"]]
        masters = getattr(optimizer, "_master_param_groups_of_current_rank", {}).values()
        return (
            state_of(adam, [*stepped, *(p for group in masters for p in group)])
            if getattr(optimizer, "_cpu_offload", False)
            else []
        )
    chunks = [chunk for group in manager.chunk_groups.values() for chunk in group]
    chunks += [chunk.grad_chunk for chunk in chunks if chunk.grad_chunk is not None]
    offloaded = [
        fake
        for fake, chunk in optimizer.param_to_chunk16.items()
        if model.grads_device[chunk.get_tensors()[0]].index is None
    ]
    moments = [value for fake in offloaded for value in adam.state.get(fake, {}).values()]
    return [*(chunk.cpu_shard for chunk in chunks), *moments]


def measure(case):
    colossalai.launch_from_torch(backend=backend(case))
    model, accumulation = build(case), case["accumulation"]
    chosen = getattr(plugin, case["plugin"])(**case["arguments"])
    booster = Booster(plugin=chosen)
    adam = (
        HybridAdam(model.parameters())
        if case["plugin"] == "GeminiPlugin"
        else torch.optim.AdamW(model.parameters())
    )
    model, optimizer, *_ = booster.boost(model, adam)
    census = Census(lambda: _on_host(model, optimizer, adam), lambda: ddp_buckets(model))
    census.watch_update(adam)

    def backward(last):
        if getattr(chosen, "pp_size", 1) > 1:
            whole = batch({**case, "micro": case["micro"] * accumulation})
            booster.execute_pipeline(iter([whole]), model, lambda output, _: output.loss, optimizer)
            return
        local = not last and case["arguments"].get("stage") == 1
        with booster.no_sync(model, optimizer) if local else contextlib.nullcontext():
            booster.backward(model(**batch(case)).loss, optimizer)

    calls = 1 if getattr(chosen, "pp_size", 1) > 1 else accumulation
    return census.train(calls, backward, lambda: (optimizer.step(), optimizer.zero_grad()))
