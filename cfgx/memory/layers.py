"""Whose code builds the model's layers, which decides what they keep for the backward pass."""

from __future__ import annotations

from typing import Literal

from cfgx.memory.facts import MemoryFacts
from cfgx.models.architecture import Architecture

FP32 = 4
USUAL_VOCABULARY = 32000

Part = Literal[
    "attention input", "attention normed", "before qkv", "qkv", "scores", "attention output",
    "mlp input", "mlp normed", "dense",
    "dispatched", "expert inner", "expert activation", "combined", "shared",
    "other",
]  # fmt: skip
"""What a layer keeps for its backward pass, in the order in which it is made."""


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

    def stated_stages(self, depth: int) -> dict[int, int]:
        """The number of layers of each pipeline stage for which the job states one."""
        return {}

    def has_unread_stages(self) -> bool:
        """Whether the job cuts its stages in a way that `stated_stages` does not give."""
        return False

    def warm_up_chunks(self) -> float:
        """The forward passes that interleaving adds before a stage's first backward pass."""
        return ((self.facts.plan.parallel.chunks or 1) - 1) * self.facts.pipeline

    def predicted_ahead(self) -> int:
        """The further tokens of multi-token prediction. Each passes one more layer, and the head."""
        return 0

    def predicting_layers(self) -> int:
        """How many of those layers have weights of their own."""
        return 0

    def expert_tensor(self) -> int:
        """The ranks that share one expert."""
        return self.facts.tensor

    def keeps_scores(self) -> bool:
        return bool(self.facts.value("attn_implementation") == "eager")

    def copies_attention_output(self) -> bool:
        """Whether the projection keeps a copy of what a fused attention keeps too."""
        return False

    def keeps_fp8_inputs(self) -> bool:
        return False

    def mlp_tensors(self, model: Architecture) -> int:
        """How many of the MLP's width are kept. Neither the gate nor the tanh form of GELU is fused."""
        if model.gated:
            return 4
        return 5 if self.facts.plan.model.activation == "gelu-tanh" else 2

    def weighs_inside_experts(self, model: Architecture) -> bool:
        """Whether multiplying by the router's scores keeps one more tensor of an expert's width."""
        return False

    def routed_copies(self) -> tuple[int, int]:
        """How often a routed token is kept before its expert, and after it."""
        return 1, 1

    def loss_bytes(self) -> int:
        """What the loss's backward pass adds for each logit: two gradients in fp32."""
        return 2 * FP32

    def deferred_losses(self) -> int:
        """The earlier micro-batches whose gradient of the logits is still held."""
        return 0

    def recomputed_together(self) -> int:
        return 1

    def recomputes_first_only(self) -> bool:
        """Whether just the first `recomputed_together` layers of each chunk are recomputed."""
        return False

    def splits_saved_inputs(self) -> bool:
        """Whether the tensor-parallel ranks divide the input of a recomputed layer."""
        return False

    def recomputed_parts(self, model: Architecture, has_experts: bool) -> set[Part]:
        """Those of selective recompute."""
        return {"scores"}

    def offloaded_parts(self) -> set[Part]:
        """Those that wait on the host."""
        return set()

    def workspace(self, model: Architecture, sequence: int, stage: int) -> float:
        """The bytes that kernels and reused buffers hold for the whole run, where they are known."""
        return 0
