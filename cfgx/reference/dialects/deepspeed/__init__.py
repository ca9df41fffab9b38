"""DeepSpeed in the reference."""

from __future__ import annotations

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.deepspeed import probes
from cfgx.reference.dialects.deepspeed.json_schema import config_schema
from cfgx.reference.examples import OfferedExample, example_texts


def _codemod_example(target: str) -> dict[str, str]:
    return example_texts("stories/2-offload-optimizer" if target == "deepspeed" else "deepspeed")


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    schedulers=probes.SCHEDULERS,
    batch_formula="`train_batch_size` = `train_micro_batch_size_per_gpu` x `gradient_accumulation_steps` x "
    "data; two give the third. Under AutoTP it counts all ranks for data, so the real batch is that / tensor",
    keys_note="In `optimizer.params.TYPE.NAME` and `scheduler.params.TYPE.NAME`, `TYPE` is the section's "
    "`type`; the config says `optimizer.params.NAME`.",
    holders=(r"config\.",),
    qualifiers={
        "recompute.mode": {"activation_checkpoint_interval": "whole layers of a PipelineModule"},
        "precision.loss_scale": {"initial_scale_power": "as a power of 2", "loss_scale": "a fixed scale"},
        "schedule.warmup_end": {"warmup_num_steps": "logarithmic unless `warmup_type` is linear"},
        "schedule.start_lr": {"warmup_min_ratio": "a share of the peak"},
        "schedule.min_lr": {"cos_min_ratio": "a share of the peak", "warmup_min_lr": "of WarmupDecayLR"},
    },
    json_schema=config_schema,
    written_schemas={"ds_config.json": "deepspeed"},
    example=OfferedExample("DeepSpeed to Megatron", "deepspeed", "megatron"),
    codemod_example=_codemod_example,
)
