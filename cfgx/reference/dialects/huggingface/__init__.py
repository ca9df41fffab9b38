"""The Hugging Face Trainer in the reference."""

from __future__ import annotations

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.huggingface import probes
from cfgx.reference.examples import OfferedExample
from cfgx.reference.schema_building.tables import KeySchemas
from cfgx.reference.schema_building.values import Json
from cfgx.schemas.keys import schema

_ACCELERATE = "accelerate"


def _arguments_schema(release: str | None) -> Json:
    holds = "A YAML or JSON of Trainer arguments."
    return KeySchemas(release).table("huggingface", holds, without=(_ACCELERATE,))


def _accelerate_schema() -> Json:
    section = KeySchemas(release=None).nested(schema("huggingface")[_ACCELERATE])
    return {"title": "Accelerate", **section, "type": "object"}


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    schedulers=probes.SCHEDULERS,
    batch_formula="`--per_device_train_batch_size` x `--gradient_accumulation_steps` x data",
    keys_note="On a command line an argument takes two dashes. `accelerate.NAME` is a key of "
    "Accelerate's YAML.",
    holders=(r"training_args\.",),
    qualifiers={
        "batch.micro": {"split_batches": "it divides the stated batch among the ranks"},
        "optimizer.momentum": {"optim_args": "as `momentum=`, for SGD"},
        "sharding.stage": {"fsdp": "stage 2 or 3"},
        "schedule.warmup_end": {"warmup_ratio": "a share of the run"},
    },
    embedded={"deepspeed": "in the DeepSpeed JSON"},
    json_schema=_arguments_schema,
    other_schemas={_ACCELERATE: _accelerate_schema},
    written_schemas={"ds_config.json": "deepspeed"},
    example=OfferedExample("Trainer to DeepSpeed", "huggingface", "deepspeed"),
)
