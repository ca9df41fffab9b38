"""The jobs that are measured. `files` is what cfgx reads, and `run` what the engine is given."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

LLAMA = {
    "model_type": "llama", "hidden_size": 256, "intermediate_size": 768, "num_hidden_layers": 4,
    "num_attention_heads": 4, "vocab_size": 1024, "max_position_embeddings": 256,
}  # fmt: skip
GPT2 = {
    "model_type": "gpt2", "n_embd": 256, "n_layer": 4, "n_head": 4, "vocab_size": 1024, "n_positions": 256,
    "attn_pdrop": 0, "resid_pdrop": 0, "embd_pdrop": 0,
}  # fmt: skip
MIXTRAL = {**LLAMA, "model_type": "mixtral", "num_key_value_heads": 2, "num_local_experts": 4}
SHORT, LONG = 8, 128


class Case(NamedTuple):
    engine: str
    name: str
    files: dict[str, str]
    run: dict[str, Any]
    given: Mapping[str, str] = {}


def _run(kind="states", **more):
    return {
        "kind": kind,
        "world": 2,
        "model": LLAMA,
        "micro": 1,
        "sequence": SHORT,
        "accumulation": 2,
        **more,
    }


def _deepspeed(stage, *offload, dtype="bf16", accumulation=2, gradients=None, bucket=100_000):
    # Buckets and the threshold shrink with the model, which the defaults would dwarf.
    zero = {"stage": stage, "reduce_bucket_size": bucket} | {
        f"offload_{what}": {"device": "cpu"} for what in offload
    }
    zero |= {"stage3_param_persistence_threshold": 1000} if stage == 3 else {}
    config = {
        "train_micro_batch_size_per_gpu": 1,
        "gradient_accumulation_steps": accumulation,
        "optimizer": {"type": "AdamW", "params": {"lr": 1e-4}},
        "zero_optimization": zero,
        "fp16": {"enabled": dtype == "fp16", "loss_scale": 8},
        "bf16": {"enabled": dtype == "bf16"},
        **({"data_types": {"grad_accum_dtype": gradients}} if gradients else {}),
    }
    words = [f"stage {stage}", dtype, *(f"offload_{what}" for what in offload)]
    words += [f"{gradients} gradients"] * bool(gradients) + ["no accumulation"] * (accumulation == 1)
    words += ["large bucket"] * (bucket > 100_000)
    run = _run(config=config, accumulation=accumulation)
    return Case("deepspeed", ", ".join(words), {"ds.json": json.dumps(config)}, run)


_GPT = """
    --num-layers 4 --hidden-size 256 --num-attention-heads 4 --max-position-embeddings 256
    --tokenizer-type NullTokenizer --vocab-size 1000 --train-iters 2 --lr 1e-4 --transformer-impl local
    --hidden-dropout 0 --attention-dropout 0
"""
_AS_LLAMA = """
    --swiglu --ffn-hidden-size 768 --normalization RMSNorm --position-embedding-type rope
    --disable-bias-linear --untie-embeddings-and-output-weights --group-query-attention --num-query-groups 2
"""
_SHARDED = "--use-distributed-optimizer"
_FSDP = """
    --bf16 --use-megatron-fsdp --ckpt-format fsdp_dtensor --megatron-fsdp-main-grads-dtype fp32
    --data-parallel-sharding-strategy
"""
_DEEP = "--num-layers 48 --hidden-size 128"  # a fraction is rounded to whole tensors, so it needs many
_OFFLOAD = f"--bf16 {_SHARDED} --optimizer-cpu-offload --use-precision-aware-optimizer"
_EXPERTS = "--bf16 --num-experts 4 --ffn-hidden-size 256 --disable-bias-linear"
_FULL = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"


def _megatron(name, flags, kind="states", world=2):
    micro, sequence = (2, LONG) if kind == "activations" else (1, SHORT)
    batch = f"--micro-batch-size {micro} --global-batch-size {2 * world} --seq-length {sequence}"
    words = f"{_GPT} {batch} {flags}".split()
    script = f"torchrun --nproc_per_node {world} pretrain_gpt.py {' '.join(words)}\n"
    return Case(
        "megatron",
        name,
        {"run.sh": script},
        _run(kind, flags=words, world=world, micro=micro, sequence=sequence),
    )


_BOOSTER = """
import colossalai
from colossalai.booster import Booster, plugin
from colossalai.nn.optimizer import HybridAdam
colossalai.launch_from_torch()
booster = Booster(plugin=plugin.{}({}))
model = build_model()
model, optimizer, *_ = booster.boost(model, HybridAdam(model.parameters()))
"""


def _booster(plugin, accumulation=1, **arguments):
    shown = [f"{name}={value}" for name, value in arguments.items()]
    if plugin != "TorchDDP":
        arguments = {"precision": "bf16", **arguments}
    if plugin == "Gemini":
        arguments |= {"min_chunk_size_m": 0.25, "search_range_m": 1.5, "hidden_dim": 256}
    script = _BOOSTER.format(f"{plugin}Plugin", ", ".join(f"{k}={v!r}" for k, v in arguments.items()))
    run = _run(plugin=f"{plugin}Plugin", arguments=arguments, accumulation=accumulation)
    if plugin == "Gemini":  # the last chunk's unused end must be a small share
        run["model"] = {**LLAMA, "num_hidden_layers": 12}
    given = {"batch.micro": "1", "batch.accumulation": str(accumulation)}
    return Case("colossalai", ", ".join([plugin, *shown]), {"train.py": script}, run, given)


def _gpc(name, text):
    imports = "from colossalai.legacy.amp import AMP_TYPE\n"
    imports += "from colossalai.legacy.zero.shard_utils import TensorShardStrategy\n"
    text = f"{imports}BATCH_SIZE = 1\nNUM_EPOCHS = 1\nclip_grad_norm = 1.0\n{text}\n"
    return Case("gpc", name, {"config.py": text}, _run(text=text))


def _gpc_zero(policy, reuse=False):
    model = (
        f"shard_strategy=TensorShardStrategy(), tensor_placement_policy={policy!r}, reuse_fp16_shard={reuse}"
    )
    model += ", reduce_scatter_bucket_size_mb=0"
    text = f"zero = dict(model_config=dict({model}), optimizer_config=dict(initial_scale=8))"
    return _gpc(f"zero, {policy}" + ", reuse_fp16_shard" * reuse, text)


def _trainer(wrapper):
    flags = "--output_dir out --bf16 --per_device_train_batch_size 1 --gradient_accumulation_steps 2"
    sharding = " --fsdp 'full_shard auto_wrap'" * (wrapper == "fsdp")
    script = f"torchrun --nproc_per_node 2 train.py {flags}{sharding}\n"
    return Case(
        "torch", f"{wrapper.upper()}, bf16 over fp32 weights", {"run.sh": script}, _run(wrapper=wrapper)
    )


def _transformers(model, dtype="bf16", recompute=False):
    config = {"train_micro_batch_size_per_gpu": 2, "bf16": {"enabled": dtype == "bf16"}}
    mode = "full" if recompute else "none"
    run = _run(
        "activations",
        world=1,
        model=model,
        micro=2,
        sequence=LONG,
        dtype=dtype,
        recompute=recompute,
        attention="sdpa",
    )
    name = f"{model['model_type']}, {dtype}, recompute {mode}"
    return Case("torch", name, {"ds.json": json.dumps(config)}, run, {"recompute.mode": mode})


STATES = [
    *(_deepspeed(stage) for stage in range(4)),
    *(_deepspeed(stage, "optimizer") for stage in (1, 2, 3)),
    _deepspeed(3, "param"),
    _deepspeed(3, "optimizer", "param"),
    _deepspeed(2, "optimizer", accumulation=1),
    *(_deepspeed(stage, dtype="fp16") for stage in (0, 2)),
    *(_deepspeed(stage, dtype="fp32") for stage in range(4)),
    *(_deepspeed(stage, gradients="fp32") for stage in (1, 2, 3)),
    _deepspeed(3, bucket=5_000_000),
    _megatron("bf16", "--bf16"),
    _megatron("fp16", "--fp16 --loss-scale 8"),
    _megatron("fp32", ""),
    _megatron("distributed optimizer, bf16", f"--bf16 {_SHARDED}"),
    _megatron("distributed optimizer, bf16 gradients", f"--bf16 {_SHARDED} --grad-reduce-in-bf16"),
    _megatron("distributed optimizer, fp16", f"--fp16 --loss-scale 8 {_SHARDED}"),
    _megatron("distributed optimizer, fp32", _SHARDED),
    *(
        _megatron(f"FSDP {kind}", f"{_FSDP} {kind}")
        for kind in ("optim", "optim_grads", "optim_grads_params")
    ),
    _megatron("CPU offload", _OFFLOAD),
    _megatron("CPU offload of half", f"{_OFFLOAD} --optimizer-offload-fraction 0.5 {_DEEP}"),
    _megatron("tensor 2, Llama's shape", f"--bf16 --tensor-model-parallel-size 2 {_AS_LLAMA}"),
    _megatron("pipeline 2", "--bf16 --pipeline-model-parallel-size 2"),
    _megatron(
        "4 experts, expert 2, distributed optimizer", f"{_EXPERTS} --expert-model-parallel-size 2 {_SHARDED}"
    ),
    _booster("TorchDDP"),
    *(_booster("LowLevelZero", stage=stage, cpu_offload=on) for on in (False, True) for stage in (1, 2)),
    _booster("LowLevelZero", 2, stage=1),
    _booster("LowLevelZero", stage=2, master_weights=False),
    _booster("LowLevelZero", stage=2, precision="fp32"),
    _booster("Gemini"),
    _booster("Gemini", enable_async_reduce=False),
    _booster("Gemini", shard_param_frac=0),
    _booster("Gemini", offload_optim_frac=0.5),
    _booster("Gemini", offload_optim_frac=1),
    _booster("Gemini", offload_optim_frac=1, offload_param_frac=1),
    _booster("Gemini", 2, enable_gradient_accumulation=True),
    _booster("Gemini", master_weights=False),
    _booster("HybridParallel", tp_size=1, pp_size=1),
    _booster("HybridParallel", tp_size=2, pp_size=1),
    _booster("HybridParallel", 2, tp_size=1, pp_size=2, microbatch_size=1),
    *(_booster("HybridParallel", tp_size=1, pp_size=1, zero_stage=stage) for stage in (1, 2)),
    _gpc("fp32", "parallel = dict(pipeline=1)"),
    _gpc("naive fp16", "fp16 = dict(mode=AMP_TYPE.NAIVE, initial_scale=8)"),
    _gpc_zero("cuda"),
    _gpc_zero("cuda", reuse=True),
    _gpc_zero("cpu"),
    _trainer("ddp"),
    _trainer("fsdp"),
]
_RECOMPUTE = {"none": "", "selective": "--recompute-activations", "full": _FULL}
ACTIVATIONS = [
    *(_transformers(model, recompute=on) for model in (LLAMA, GPT2) for on in (False, True)),
    _transformers(LLAMA, "fp32"),
    _transformers(MIXTRAL),
    *(
        _megatron(f"{shape}, bf16, recompute {mode}", f"--bf16 {flags} {recompute}", "activations", 1)
        for shape, flags in (("GPT", ""), ("Llama's shape", _AS_LLAMA))
        for mode, recompute in _RECOMPUTE.items()
    ),
    _megatron("GPT, bf16, tensor 2", "--bf16 --tensor-model-parallel-size 2", "activations"),
]
