"""How a key's value relates to the Plan key that it sets, where the two are not simply the same.

A test reads the probes, and fails on a key that converts its value and has no words here.
"""

from __future__ import annotations

from cfgx.schemas.descriptions import PLAN, describe
from cfgx.schemas.keys import Key

_PIPELINE_PARTS = "a pipeline cuts it into `{}` parts"
# By the end of the key's name, so that one line serves every class with that argument.
QUALIFIERS = {
    "batch.micro": {
        "BATCH_SIZE": _PIPELINE_PARTS.format("NUM_MICRO_BATCHES"),
        "prepare_dataloader.batch_size": _PIPELINE_PARTS.format("num_microbatches"),
        "microbatch_size": "with a pipeline",
        "split_batches": "it divides the stated batch among the ranks",
    },
    "batch.accumulation": {
        "NUM_MICRO_BATCHES": "with a pipeline; it divides `BATCH_SIZE`",
        "num_microbatches": "with a pipeline; it divides the loader's batch",
    },
    "parallel.chunks": {"--num-layers-per-virtual-pipeline-stage": "layers / (stages x chunks)"},
    "parallel.pipeline": {"--encoder-pipeline-model-parallel-size": "further stages, for the encoder"},
    "optimizer.momentum": {"optim_args": "as `momentum=`, for SGD"},
    "parallel.context": {"sp_size": "in the modes all_to_all and ring_attn"},
    "sharding.stage": {
        "--use-distributed-optimizer": "stage 1",
        "--use-megatron-fsdp": "stage 1, 2 or 3, by `--data-parallel-sharding-strategy`",
        "--use-custom-fsdp": "stage 1, 2 or 3, by `--data-parallel-sharding-strategy`",
        "--use-torch-fsdp2": "stage 3",
        "shard_param_frac": "1 is stage 3, 0 is stage 2",
        "TorchDDPPlugin": "stage 0",
        "zero": "stage 3, and 16-bit weights with it",
        "fsdp": "stage 2 or 3",
        "--deepspeed": "it leaves the stage to the JSON",
        **dict.fromkeys(
            ("--sharding_degree", "--sharding_parallel_degree", "--sharding_parallel_size"),
            "the ranks that share the state, not the stage",
        ),
    },
    "recompute.mode": {"activation_checkpoint_interval": "whole layers of a PipelineModule"},
    "precision.loss_scale": {
        "initial_scale_power": "as a power of 2",
        "initial_scale": "where a dynamic scale starts",
        "loss_scale": "a fixed scale",
        "--loss-scale": "a fixed scale",
    },
    "schedule.warmup_end": {
        "--lr-warmup-fraction": "a share of the steps up to the end of the decay",
        "--warmup": "a share of the steps up to the end of the decay",
        "warmup_ratio": "a share of the run",
        "--warmup_ratio": "a share of the run",
        "--warmup_rate": "a share of the steps",
        "warmup_num_steps": "logarithmic unless `warmup_type` is linear",
    },
    "schedule.decay_start": {"total_steps": "times `pct_start`"},
    "schedule.start_lr": {"warmup_min_ratio": "a share of the peak"},
    "schedule.min_lr": {"cos_min_ratio": "a share of the peak", "warmup_min_lr": "of WarmupDecayLR"},
}
_COUNTED = ("steps", "samples", "tokens")


def qualifier(name: str, key: Key | None, plan_key: str) -> str:
    """A few words on how the setting `name` gives `plan_key`; none where it gives it as it stands."""
    for ending, words in QUALIFIERS.get(plan_key, {}).items():
        if f".{key.name if key else name}".endswith(f".{ending}"):
            return words
    unit = describe(key.schema, key.name)[0] if key else ""
    wanted = describe(PLAN, plan_key)[0]
    return f"in {unit}" if unit != wanted and unit in _COUNTED and wanted in _COUNTED else ""
