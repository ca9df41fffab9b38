"""Whole weights, in the files that ColossalAI and Transformers read and write."""

import json
from pathlib import Path

import deepspeed
import torch
import torch.distributed as dist


def whole_weights(model):
    """The state dict of an engine's model, or of any other. At stage 3 only rank 0 gets it."""
    if not isinstance(model, deepspeed.DeepSpeedEngine):
        return model.state_dict()
    if model.zero_optimization_partition_weights():
        return model._zero3_consolidated_16bit_state_dict()
    return model.module.state_dict()


def without_lora(model):
    module = model.module if isinstance(model, deepspeed.DeepSpeedEngine) else model
    return module.get_base_model() if hasattr(module, "get_base_model") else module


def name_without_lora(name):
    return name.removeprefix("base_model.model.").replace(".base_layer.", ".")


def save_model(
    model,
    checkpoint,
    shard=False,
    gather_dtensor=True,
    prefix=None,
    size_per_shard=1024,
    use_safetensors=False,
    use_async=False,
):
    """The whole weights, in one file or, with `shard`, in a folder."""
    weights, module = whole_weights(model), without_lora(model)
    if dist.is_initialized() and dist.get_rank() != 0:
        return
    weights = {name_without_lora(name): each for name, each in weights.items()}
    safe, path = use_safetensors or use_async, Path(checkpoint)
    if not shard:
        write_weights(weights, path, safe)
        return
    stem, suffix = ("model", "safetensors") if safe else ("pytorch_model", "bin")
    stem, parts, room = f"{stem}.{prefix}" if prefix else stem, [], 0
    for name, each in weights.items():
        if not parts or each.nbytes > room:
            parts.append({})
            room = size_per_shard * 2**20
        parts[-1][name], room = each, room - each.nbytes
    files = {f"{stem}-{number:05}.{suffix}": part for number, part in enumerate(parts, 1)}
    for file, part in files.items():
        write_weights(part, path / file, safe)
    index = {
        "metadata": {"total_size": sum(each.nbytes for each in weights.values())},
        "weight_map": {name: file for file, part in files.items() for name in part},
    }
    (path / f"{stem}.{suffix}.index.json").write_text(json.dumps(index, indent=2))
    if hasattr(getattr(module, "config", None), "save_pretrained"):
        module.config.architectures = [type(module).__name__]
        module.config.save_pretrained(path)
        if getattr(module, "generation_config", None):
            module.generation_config.save_pretrained(path)


def write_weights(weights, path, safe):
    path.parent.mkdir(parents=True, exist_ok=True)
    # Copies, since under ZeRO each weight is a view of one large tensor.
    weights = {name: each.detach().to("cpu", copy=True).contiguous() for name, each in weights.items()}
    if not safe:
        return torch.save(weights, path)
    from safetensors.torch import save_file

    return save_file(weights, path, {"format": "pt"})


def read_weights(path):
    """From one file, an index of shards, or a folder that holds either."""
    if path.is_dir():
        found = [*path.glob("*.index.json"), *path.glob("*.safetensors"), *path.glob("*model.bin")]
        return read_weights(found[0] if found else path / "pytorch_model.bin")
    if path.name.endswith(".index.json"):
        files = sorted(set(json.loads(path.read_text())["weight_map"].values()))
        return {name: each for file in files for name, each in read_weights(path.parent / file).items()}
    if path.suffix != ".safetensors":
        return torch.load(path, map_location="cpu")
    from safetensors.torch import load_file

    return load_file(path)


def put_weights(model, weights, strict):
    """Loads into an engine's model and its fp32 copy, or into any other model."""
    module = without_lora(model)
    own = {name_without_lora(name): name for name in module.state_dict()}
    weights = {own.get(name_without_lora(name), name): each for name, each in weights.items()}
    parameters = dict(module.named_parameters(remove_duplicate=False))
    tied = {id(each): weights[name] for name, each in parameters.items() if name in weights}
    weights.update({name: tied[id(each)] for name, each in parameters.items() if id(each) in tied})
    with deepspeed.zero.GatheredParameters(list(module.parameters()), modifier_rank=0):
        adapters = {name: each for name, each in parameters.items() if ".lora_" in name}
        result = module.load_state_dict({**adapters, **weights}, strict=strict)
    if hasattr(getattr(model, "optimizer", None), "refresh_fp32_params"):
        model.optimizer.refresh_fp32_params()
    return result


def load_model(model, checkpoint, strict=True, low_cpu_mem_mode=True, num_threads=1):
    path = Path(checkpoint)
    is_sharded = path.is_dir() or path.name.endswith(".index.json")  # such a one may hold other weights too
    missing = put_weights(model, read_weights(path), strict and not is_sharded).missing_keys
    if strict and missing:
        raise RuntimeError(f"{checkpoint} lacks {', '.join(missing)}")


class GeneralCheckpointIO:
    """Saves and loads a model that is not boosted."""

    load_model = staticmethod(load_model)
    save_model = staticmethod(save_model)
