"""Megatron in the reference."""

from __future__ import annotations

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.megatron import probes
from cfgx.reference.dialects.megatron.json_schema import flags_schema
from cfgx.reference.examples import OfferedExample, example_texts

_ENTRY_POINT = """\
from megatron.training import pretrain
from my_job import datasets, forward_step, model_provider, model_type

if __name__ == "__main__":
    pretrain(datasets, model_provider, model_type, forward_step)
"""

_MEGATRON_DEEPSPEED = {
    "run.sh": """\
deepspeed --num_gpus 8 pretrain_gpt.py \\
  --num-layers 24 --hidden-size 1024 --num-attention-heads 16 \\
  --seq-length 1024 --max-position-embeddings 1024 \\
  --micro-batch-size 8 --global-batch-size 64 --train-iters 5000 --lr 1.5e-4 --fp16 \\
  --deepspeed --deepspeed_config ds_config.json --zero-stage 2
""",
    "ds_config.json": """\
{
  "train_batch_size": 64,
  "train_micro_batch_size_per_gpu": 8,
  "gradient_clipping": 1.0,
  "fp16": {"enabled": true},
  "zero_optimization": {"stage": 2, "offload_optimizer": {"device": "cpu"}}
}
""",
}


def _codemod_example(target: str) -> dict[str, str]:
    if target == "megatron":
        return _MEGATRON_DEEPSPEED
    return example_texts("megatron") | {"pretrain_gpt.py": _ENTRY_POINT}


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    schedulers=probes.SCHEDULERS,
    batch_formula="`--global-batch-size` is stated; accumulation = it / (`--micro-batch-size` x data)",
    batch_example=probes.BATCH_EXAMPLE,
    forks={"mds": "Megatron-DeepSpeed"},
    declares_types=True,
    holders=(r"args\.",),
    qualifiers={
        "parallel.chunks": {"--num-layers-per-virtual-pipeline-stage": "layers / (stages x chunks)"},
        "parallel.pipeline": {"--encoder-pipeline-model-parallel-size": "further stages, for the encoder"},
        "sharding.stage": {
            "--use-distributed-optimizer": "stage 1",
            "--use-megatron-fsdp": "stage 1, 2 or 3, by `--data-parallel-sharding-strategy`",
            "--use-custom-fsdp": "stage 1, 2 or 3, by `--data-parallel-sharding-strategy`",
            "--use-torch-fsdp2": "stage 3",
            "--deepspeed": "it leaves the stage to the JSON",
        },
        "precision.loss_scale": {"--loss-scale": "a fixed scale"},
        "schedule.warmup_end": {
            "--lr-warmup-fraction": "a share of the steps up to the end of the decay",
            "--warmup": "a share of the steps up to the end of the decay",
        },
    },
    embedded={"deepspeed": "in Megatron-DeepSpeed's JSON"},
    json_schema=flags_schema,
    example=OfferedExample("Megatron to ColossalAI", "megatron", "colossalai"),
    codemod_example=_codemod_example,
)
