"""ColossalAI's Booster in the reference."""

from __future__ import annotations

from cfgx.reference.dialects import DialectReference
from cfgx.reference.dialects.colossalai import probes
from cfgx.reference.examples import OfferedExample, example_texts
from cfgx.reference.schema_building.tables import KeySchemas
from cfgx.reference.schema_building.values import Json


def _json_schema(release: str | None) -> Json:
    holds = "Keyword arguments, each set under the name of its plugin, optimizer, scheduler or function."
    # Other dialects' files hold a script's own settings too, but this one holds only ColossalAI's classes.
    return KeySchemas(release, number_as_text=None).table("colossalai", holds) | {
        "additionalProperties": False
    }


def _codemod_example(target: str) -> dict[str, str]:
    return example_texts("stories/3-scheduler-save" if target == "colossalai" else "colossalai")


REFERENCE = DialectReference(
    probes=probes.PROBES,
    sweep=probes.sweep,
    plainest=probes.PLAINEST,
    schedulers=probes.SCHEDULERS,
    batch_formula="the loader's `batch_size` x data x the loop's backward passes for each step; a pipeline "
    "cuts `batch_size` into `num_microbatches`",
    keys_note="`OWNER.NAME` is an argument of that class or function.",
    keeps_table_order=True,
    holders=(r"colossalai\.(?:[a-z_]+\.)+(?=\w)",),
    qualifiers={
        "batch.micro": {
            "prepare_dataloader.batch_size": "a pipeline cuts it into `num_microbatches` parts",
            "microbatch_size": "with a pipeline",
        },
        "batch.accumulation": {"num_microbatches": "with a pipeline; it divides the loader's batch"},
        "parallel.context": {"sp_size": "in the modes all_to_all and ring_attn"},
        "sharding.stage": {"shard_param_frac": "1 is stage 3, 0 is stage 2", "TorchDDPPlugin": "stage 0"},
        "precision.loss_scale": {"initial_scale": "where a dynamic scale starts"},
        "schedule.decay_start": {"total_steps": "times `pct_start`"},
    },
    json_schema=_json_schema,
    example=OfferedExample("Booster to DeepSpeed", "colossalai", "deepspeed"),
    codemod_example=_codemod_example,
)
