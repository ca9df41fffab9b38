"""Models of Transformers, alone and under torch's own DDP and FSDP2."""

import importlib

import torch
import torch.distributed as dist
import transformers
from torch.distributed import fsdp

from .census import Census, ddp_buckets

DTYPES = {"fp32": torch.float32, "fp16": torch.float16, "bf16": torch.bfloat16}


def prepare(device):
    """Import once what every case would."""
    importlib.import_module("torch._dynamo")
    for name in ("AutoModelForCausalLM", "LlamaForCausalLM", "GPT2LMHeadModel"):
        getattr(transformers, name)


def device_of(case):
    return case.get("device", "cpu")


def backend(case):
    return "nccl" if device_of(case) == "cuda" else "gloo"


def build(case):
    config = transformers.AutoConfig.for_model(**case["model"], use_cache=False)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=case.get("attention")
    ).train()


def batch(case):
    tokens = torch.randint(case["model"]["vocab_size"], (case["micro"], case["sequence"])).to(device_of(case))
    return {"input_ids": tokens, "labels": tokens}


def measure(case):
    return {"count": _count, "activations": _activations, "states": _states}[case["kind"]](case)


def _count(case):
    with torch.device("meta"):
        model = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(**case["model"])
        )
    model.tie_weights()
    return {"parameters": sum(parameter.numel() for parameter in model.parameters())}


def _activations(case):
    model, census = build(case).to(device_of(case), DTYPES[case["dtype"]]), Census()
    if case["recompute"]:
        model.gradient_checkpointing_enable()
    with census.saving(model):
        loss = model(**batch(case)).loss
    assert loss.requires_grad
    return census.result


def _states(case):
    dist.init_process_group(backend(case))
    model = build(case).to(device_of(case))
    if sharded := case["wrapper"] == "fsdp":
        policy = fsdp.MixedPrecisionPolicy(torch.bfloat16, torch.float32)
        mesh = dist.init_device_mesh(device_of(case), (case["world"],))
        for part in (*model.model.layers, model):
            fsdp.fully_shard(part, mesh=mesh, mp_policy=policy)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer, census = torch.optim.AdamW(model.parameters()), Census(unseen=lambda: ddp_buckets(model))
    census.watch_update(optimizer)

    def backward(last):
        with torch.autocast(device_of(case), torch.bfloat16, enabled=not sharded):
            loss = model(**batch(case)).loss
        loss.backward()

    return census.train(case["accumulation"], backward, lambda: (optimizer.step(), optimizer.zero_grad()))
