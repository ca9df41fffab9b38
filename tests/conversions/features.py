"""The table of the smoke matrix: one source job for each dialect and feature.

Each job warms up, decays its rate and its weights, and clips. It is in fp32, the sharpest comparison, unless
its feature needs 16 bits in some framework.
"""

from typing import NamedTuple

from tests.conversions.sources import (
    CHECKPOINTED_MODEL,
    CLIP,
    NAIVE,
    booster,
    deepspeed,
    gpc,
    gpc_parallel,
    gpc_zero,
    megatron,
    zero,
)


class Feature(NamedTuple):
    title: str
    key: str  # of the Plan
    fact: str  # the same, as a driver reads it back from the framework
    value: object


FEATURES = {
    "accumulation": Feature("Accumulation", "batch.accumulation", "accumulation", 4),
    "zero-1": Feature("ZeRO 1", "sharding.stage", "stage", 1),
    "zero-2": Feature("ZeRO 2", "sharding.stage", "stage", 2),
    "zero-3": Feature("ZeRO 3", "sharding.stage", "stage", 3),
    "optimizer-offload": Feature("Optimizer offload", "offload.optimizer", "offload_optimizer", "cpu"),
    "parameter-offload": Feature("Parameter offload", "offload.parameters", "offload_parameters", "cpu"),
    "recompute": Feature("Recompute", "recompute.mode", "recompute", "full"),
    "tensor-2": Feature("Tensor 2", "parallel.tensor", "tensor", 2),
    "pipeline-2": Feature("Pipeline 2", "parallel.pipeline", "pipeline", 2),
    "fp16": Feature("fp16", "precision.dtype", "dtype", "fp16"),
    "bf16": Feature("bf16", "precision.dtype", "dtype", "bf16"),
}

FP16, BF16 = {"fp16": {"enabled": True}}, {"bf16": {"enabled": True}}
FSDP = (
    "--use-megatron-fsdp --ckpt-format fsdp_dtensor --megatron-fsdp-main-grads-dtype fp32 "
    "--data-parallel-sharding-strategy"
)
MEGATRON_OFFLOAD = "--use-distributed-optimizer --optimizer-cpu-offload --use-precision-aware-optimizer"
FULL_RECOMPUTE = "--recompute-granularity full --recompute-method uniform --recompute-num-layers 1"
HYBRID_ADAM = "HybridAdam(model.parameters(), lr=2e-4, betas=(0.9, 0.95), weight_decay=0.1)"


def gemini(arguments, **script):
    plugin = f"GeminiPlugin({arguments}, max_norm=1.0, enable_gradient_accumulation=True)"
    return booster(plugin, optimizer=HYBRID_ADAM, **script)


def low_level(arguments, **script):
    return booster(f"LowLevelZeroPlugin({arguments}, max_norm=1.0)", **script)


def hybrid(arguments, **script):
    return booster(f"HybridParallelPlugin({arguments}, max_norm=1.0)", **script)


_GPC_STAGES = "The `zero` of a gpc.config always shards the gradients too, and runs only in 16 bits."

# A sentence in place of a job says why the dialect cannot state the feature.
JOBS = {
    "megatron": {
        "accumulation": megatron(),
        "zero-1": megatron("--use-distributed-optimizer"),
        "zero-2": megatron(f"--bf16 {FSDP} optim_grads"),
        "zero-3": megatron(f"--bf16 {FSDP} optim_grads_params"),
        "optimizer-offload": megatron(f"--bf16 {MEGATRON_OFFLOAD}"),
        "parameter-offload": "Megatron has no flag that offloads parameters.",
        "recompute": megatron(FULL_RECOMPUTE),
        "tensor-2": megatron("--tensor-model-parallel-size 2"),
        "pipeline-2": megatron("--pipeline-model-parallel-size 2"),
        "fp16": megatron("--fp16"),
        "bf16": megatron("--bf16 --use-distributed-optimizer"),
    },
    "deepspeed": {
        "accumulation": deepspeed(),
        "zero-1": deepspeed(zero(1)),
        "zero-2": deepspeed(BF16, zero(2)),
        "zero-3": deepspeed(BF16, zero(3)),
        "optimizer-offload": deepspeed(FP16, zero(2, "offload_optimizer")),
        "parameter-offload": deepspeed(FP16, zero(3, "offload_optimizer", "offload_param")),
        "recompute": deepspeed(model=CHECKPOINTED_MODEL),
        "tensor-2": deepspeed(zero(1), {"tensor_parallel": {"autotp_size": 2}}),
        "pipeline-2": deepspeed(zero(1), stages=2),
        "fp16": deepspeed(FP16, zero(1)),
        "bf16": deepspeed(BF16, zero(1)),
    },
    "colossalai": {
        "accumulation": booster(),
        "zero-1": low_level('stage=1, precision="fp32"'),
        "zero-2": low_level('stage=2, precision="bf16"'),
        "zero-3": gemini('precision="bf16"'),
        "optimizer-offload": low_level('stage=1, precision="fp16", cpu_offload=True', optimizer=HYBRID_ADAM),
        "parameter-offload": gemini('precision="fp16", offload_optim_frac=1.0, offload_param_frac=1.0'),
        "recompute": booster(model=CHECKPOINTED_MODEL),
        "tensor-2": hybrid('tp_size=2, pp_size=1, precision="fp32"'),
        "pipeline-2": hybrid('tp_size=1, pp_size=2, precision="fp32", num_microbatches=4', batch=8),
        "fp16": hybrid('tp_size=1, pp_size=1, precision="fp16"'),
        "bf16": low_level('stage=1, precision="bf16"'),
    },
    # In fp32 the legacy engine clips each micro-batch, stage and shard by itself, so those jobs are in fp16.
    # Under `zero` it does not clip at all.
    "colossalai-gpc": {
        "accumulation": gpc(NAIVE, CLIP, "gradient_accumulation = 4"),
        "zero-1": _GPC_STAGES,
        "zero-2": gpc_zero("cuda", bf16=True, shard_parameters=False),
        "zero-3": gpc_zero("cuda"),
        "optimizer-offload": gpc_zero("cpu"),
        "parameter-offload": gpc_zero("cpu"),
        "recompute": gpc(CLIP, model=CHECKPOINTED_MODEL),
        "tensor-2": gpc(NAIVE, CLIP, gpc_parallel(tensor=2)),
        "pipeline-2": gpc(NAIVE, CLIP, gpc_parallel(pipeline=2), "NUM_MICRO_BATCHES = 4", batch=8),
        "fp16": gpc(NAIVE, CLIP),
        "bf16": gpc_zero("cuda", bf16=True),
    },
}

# Where the target is known to lack a feature. Its nearest setting must still train the same.
TARGET_LACKS = {
    ("megatron", "parameter-offload"): JOBS["megatron"]["parameter-offload"],
    ("colossalai-gpc", "zero-1"): _GPC_STAGES,
}


class Defect(NamedTuple):
    """A fault of the target framework, which the output avoids with a nearby setting."""

    description: str
    file: str  # the test that reproduces it
    test: str


DEFECTS = {
    ("colossalai-gpc", "megatron", "zero-3"): Defect(
        "This job is in fp16, on which Megatron-FSDP crashes, so the output uses the distributed optimizer.",
        "tests/smoke/test_megatron_driver.py",
        "test_settings_that_megatron_accepts_and_crashes_on",
    ),
}
