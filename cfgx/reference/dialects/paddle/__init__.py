"""Paddle in the reference."""

from __future__ import annotations

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.paddle import probes
from cfgx.reference.examples import OfferedExample, example_texts
from cfgx.reference.schema_building.tables import KeySchemas

_STORY = "stories/5-paddle-gradient-merge"


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    batch_formula="the Trainer's is as Hugging Face's; in the pretraining programs accumulation = "
    "`--global_batch_size` / (`--micro_batch_size` x data)",
    forks={
        "formers": "PaddleFormers",
        "ernie": "PaddleNLP's ERNIE pretraining",
        "gpt": "PaddleNLP's GPT pretraining",
    },
    qualifiers={
        "sharding.stage": dict.fromkeys(
            ("--sharding_degree", "--sharding_parallel_degree", "--sharding_parallel_size"),
            "the ranks that share the state, not the stage",
        ),
        "schedule.warmup_end": {
            "--warmup_ratio": "a share of the run",
            "--warmup_rate": "a share of the steps",
        },
    },
    json_schema=lambda release: KeySchemas(release).table(
        "paddle", "A JSON or YAML of PaddleNLP's arguments."
    ),
    # The train script shows a crash for `check` to find, and the launch script converts without it.
    example=OfferedExample("Paddle to DeepSpeed", _STORY, "deepspeed", without=("run_pretrain_static.py",)),
    codemod_example=lambda target: example_texts(_STORY),
)
