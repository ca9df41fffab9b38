"""A script that starts DeepSpeed's engine itself."""

from __future__ import annotations

from cfgx.memory.facts import MemoryFacts
from cfgx.memory.layouts.ds_config import DeepSpeedLayout
from cfgx.memory.layouts.layout import Changes, StateLayout, spell_loop
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.deepspeed.job import DeepSpeedJob

_BATCH: dict[PlanKey, str] = {
    "batch.micro": "train_micro_batch_size_per_gpu: {}",
    "batch.accumulation": "gradient_accumulation_steps: {}",
}


def choose(facts: MemoryFacts) -> StateLayout:
    return OwnScript(facts)


class OwnScript(DeepSpeedLayout):
    """The user's script builds the model, and perhaps the optimizer."""

    def spell(self, changes: Changes) -> list[str]:
        words = super().spell(changes)
        own_optimizer = self.facts.reading.as_job(DeepSpeedJob).driver_input.get("optimizer")
        if changes.get("offload.optimizer") == "cpu" and own_optimizer:
            words.append("DeepSpeedCPUAdam as the script's optimizer")
        batch = [text.format(changes[key]) for key, text in _BATCH.items() if key in changes]
        return [*batch, *spell_loop({key: changes[key] for key in changes.keys() - _BATCH.keys()}), *words]
