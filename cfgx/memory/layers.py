"""Whose code builds the model's layers, which decides what they keep for the backward pass."""

from __future__ import annotations

from cfgx.memory.facts import MemoryFacts
from cfgx.models.architecture import Architecture

FP32 = 4
USUAL_VOCABULARY = 32000


class Layers:
    """Those of Transformers. A framework that has layers of its own overrides what differs."""

    owner = "Transformers'"
    states_recompute = False
    """Whether the job's settings show all recomputation, so that the model's own code adds none."""
    fuses_rmsnorm = False

    def __init__(self, facts: MemoryFacts) -> None:
        self.facts = facts

    def usual_vocabulary(self) -> int:
        """For a job that leaves the size to its tokenizer's files."""
        return USUAL_VOCABULARY

    def stated_stages(self) -> dict[int, int]:
        """The number of layers of each pipeline stage for which the job states one."""
        return {}

    def has_unread_stages(self) -> bool:
        """Whether the job cuts its stages in a way that `stated_stages` does not give."""
        return False

    def expert_tensor(self) -> int:
        """The ranks that share one expert."""
        return self.facts.tensor

    def keeps_scores(self) -> bool:
        return bool(self.facts.value("attn_implementation") == "eager")

    def mlp_tensors(self, model: Architecture) -> int:
        """How many of the MLP's width are kept. Neither the gate nor the tanh form of GELU is fused."""
        if model.gated:
            return 4
        return 5 if self.facts.plan.model.activation == "gelu-tanh" else 2

    def loss_bytes(self) -> int:
        """What the loss's backward pass adds for each logit: two gradients in fp32."""
        return 2 * FP32

    def recomputed_together(self) -> int:
        return 1

    def recomputes_first_only(self) -> bool:
        """Whether just the first `recomputed_together` layers of each chunk are recomputed."""
        return False

    def splits_saved_inputs(self) -> bool:
        """Whether the tensor-parallel ranks divide the input of a recomputed layer."""
        return False
