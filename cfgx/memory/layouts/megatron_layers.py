"""What Megatron's own layers keep, as its flags choose."""

from __future__ import annotations

from cfgx.frameworks import megatron
from cfgx.frameworks.megatron_stages import expanded
from cfgx.memory.layers import FP32, Layers, Part
from cfgx.models.architecture import MOST_LAYERS, Architecture

_TOKENIZERS = {"GPT2BPETokenizer": 50257, "BertWordPieceLowerCase": 30522, "Llama3Tokenizer": 128256}
_LAYOUT = "--pipeline-model-parallel-layout"
_RECOMPUTED: dict[str, tuple[Part, ...]] = {
    "core_attn": ("scores",),
    "mla_up_proj": ("qkv",),
    "mlp": ("dense",),
    "moe": ("dispatched", "expert inner", "expert activation", "combined", "shared"),
    "moe_act": ("expert activation",),
    "shared_experts": ("shared",),
}
_OFFLOADED: dict[str, tuple[Part, ...]] = {
    "attn_norm": ("attention input",),
    "qkv_linear": ("attention normed", "before qkv"),
    "core_attn": ("qkv", "scores"),
    "attn_proj": ("attention output",),
    "mlp_norm": ("mlp input",),
    "expert_fc1": ("dispatched",),
    "moe_act": ("expert inner",),
}
_CUBLAS_WORKSPACE = 32 * 2**20  # from Hopper on; earlier cards take less
_GROUPED_GEMM_STREAMS, _OVERLAP_STREAMS = 4, 3


class MegatronLayers(Layers):
    """Those of Megatron's own models, which fuse more than Transformers does."""

    owner = "Megatron's"
    states_recompute = True
    fuses_rmsnorm = True

    def usual_vocabulary(self) -> int:
        if size := _TOKENIZERS.get(str(self.facts.value("--tokenizer-type"))):
            return size
        has_merges = self.facts.states("^--merge-file$")
        return _TOKENIZERS["GPT2BPETokenizer"] if has_merges else super().usual_vocabulary()

    def stated_stages(self, depth: int) -> dict[int, int]:
        facts, stages = self.facts, self.facts.pipeline
        if layout := expanded(facts.value(_LAYOUT)):
            chunks = layout.split("|")
            return {stage: "".join(chunks[stage::stages]).count("t") for stage in range(stages)}
        counts = {}
        ends = {0: ("first", "embedding"), stages - 1: ("last", "loss")}
        as_layers = [
            at for at, (_, part) in ends.items() if facts.switch(f"--account-for-{part}-in-pipeline-split")
        ]
        for stage, (end, _) in ends.items():
            if count := facts.number(f"--decoder-{end}-pipeline-num-layers", 0):
                counts[stage] = int(count)
            elif stage in as_layers:
                counts[stage] = max(0, (depth + len(as_layers)) // stages - 1)
        return counts

    def has_unread_stages(self) -> bool:
        return self.facts.states(_LAYOUT) and not expanded(self.facts.value(_LAYOUT))

    def warm_up_chunks(self) -> float:
        facts = self.facts
        group = facts.number("--microbatch-group-size-per-virtual-pipeline-stage", facts.pipeline)
        chunks = facts.plan.parallel.chunks or 1
        return (chunks - 1) * group + facts.switch("--overlap-moe-expert-parallel-comm")

    def expert_tensor(self) -> int:
        return int(self.facts.number("--expert-tensor-parallel-size", self.facts.tensor)) or 1

    def predicted_ahead(self) -> int:
        return min(MOST_LAYERS, int(self.facts.number("--mtp-num-layers", 0)))

    def predicting_layers(self) -> int:
        ahead = self.predicted_ahead()
        return min(ahead, 1) if self.facts.switch("--mtp-use-repeated-layer") else ahead

    def keeps_scores(self) -> bool:
        facts = self.facts
        if not facts.half or facts.value("--attention-backend") in ("unfused", "local"):
            return True
        return not self._on_engine() and not facts.states("flash")

    def copies_attention_output(self) -> bool:
        """FlashAttention takes the batch first, and Megatron's layers take the sequence first."""
        facts = self.facts
        is_flash = facts.value("--attention-backend") == "flash" or not self._on_engine()
        return is_flash and (facts.plan.batch.micro or 1) > 1

    def keeps_fp8_inputs(self) -> bool:
        return bool(self.facts.plan.precision.fp8) and self._on_engine()

    def mlp_tensors(self, model: Architecture) -> int:
        if not model.gated:
            return 2
        return 3 if self._fuses_gate() else 4 + self.facts.has("--glu-linear-offset")

    def weighs_inside_experts(self, model: Architecture) -> bool:
        return not (model.gated and self._fuses_gate())

    def routed_copies(self) -> tuple[int, int]:
        """Each rank of a split expert takes all of its tokens. Only the deterministic sum keeps its terms."""
        facts, ranks = self.facts, self.expert_tensor()
        if not facts.switch("--deterministic-mode") or facts.switch("--moe-permute-fusion"):
            return ranks, 0
        return ranks, ranks if self._gathers_all_tokens() else 1

    def loss_bytes(self) -> int:
        """The loss works in place, but torch.compile gives the natively fused one a second fp32 tensor."""
        facts = self.facts
        size = 2 if facts.half else FP32
        if facts.switch("--cross-entropy-loss-fusion") and facts.value("--cross-entropy-fusion-impl") != "te":
            return size + FP32
        return size

    def deferred_losses(self) -> int:
        facts = self.facts
        if not facts.switch("--defer-embedding-wgrad-compute"):
            return 0
        earlier = facts.accumulation - 1
        return min(earlier, int(facts.number("--wgrad-deferral-limit", 0)) or earlier)

    def recomputed_together(self) -> int:
        facts = self.facts
        return int(facts.number("--recompute-num-layers", facts.number("--checkpoint-num-layers", 1))) or 1

    def recomputes_first_only(self) -> bool:
        return bool(self.facts.value("--recompute-method") == "block")

    def splits_saved_inputs(self) -> bool:
        return self.facts.states("distribute-(saved|checkpointed)-activations|^--partition-activations")

    def recomputed_parts(self, model: Architecture, has_experts: bool) -> set[Part]:
        modules = self._modules("--recompute-modules") or ["core_attn"]
        parts = {part for module in modules for part in _RECOMPUTED.get(module, ())}
        # Elsewhere the norm is fused into the matrix that follows it, and is not recomputed.
        if "layernorm" in modules and model.kv_rank:
            parts.add("attention normed")
        if "layernorm" in modules and has_experts:
            parts.add("mlp normed")
        return parts

    def offloaded_parts(self) -> set[Part]:
        if not self.facts.switch("--fine-grained-activation-offloading"):
            return set()
        return {part for module in self._modules("--offload-modules") for part in _OFFLOADED.get(module, ())}

    def workspace(self, model: Architecture, sequence: int, stage: int) -> float:
        facts = self.facts
        if facts.states("^--(cuda-graph-impl|enable-cuda-graph|external-cuda-graph)$"):
            facts.assume("What CUDA graphs hold beyond an ordinary step is not counted.")
        # torch has one for each of two threads. Transformer Engine, which a router also uses, has its own.
        workspaces = 2 + (self._on_engine() or model.experts > 0)
        if facts.switch("--tp-comm-overlap"):
            workspaces += _OVERLAP_STREAMS
        if model.experts and facts.switch("--moe-grouped-gemm"):
            workspaces += _GROUPED_GEMM_STREAMS
        return (
            workspaces * _CUBLAS_WORKSPACE
            + self._reused_buffers(model, sequence, stage)
            + self._gradient_placeholders(model, stage == facts.pipeline - 1)
        )

    def _reused_buffers(self, model: Architecture, sequence: int, stage: int) -> float:
        facts, size = self.facts, 2 if self.facts.half else FP32
        tokens = (facts.plan.batch.micro or 1) * sequence / facts.context
        whole = size * tokens * model.hidden
        own = whole / facts.tensor if facts.plan.parallel.sequence else whole
        gathered = whole if own < whole else 0
        if model.experts and self._gathers_all_tokens():
            gathered = max(gathered, own * facts.expert * self.expert_tensor())
        exchanged = 4 * own if facts.pipeline > 1 else 0  # one received and one sent, in each direction
        loads_mask = not facts.switch("--no-create-attention-mask-in-dataloader")
        mask = tokens * sequence if loads_mask and stage in (0, facts.pipeline - 1) else 0
        makes_scores = self.keeps_scores() and not self._on_engine()
        scores = size * tokens * sequence * model.heads / facts.tensor if makes_scores else 0
        return gathered + exchanged + mask + scores

    def _gradient_placeholders(self, model: Architecture, is_last: bool) -> float:
        """A matrix that adds to its gradient in place hands autograd a stand-in, one for each shape."""
        facts = self.facts
        if not self._on_engine() or facts.switch("--no-gradient-accumulation-fusion"):
            return 0
        attention = 2 * (model.heads + model.kv_heads) * model.head_size
        mlp = (3 if model.gated else 2) * (model.expert_ffn if model.experts else model.ffn)
        return facts.weight * model.hidden * (attention + mlp + model.vocab * is_last) / facts.tensor

    def _on_engine(self) -> bool:
        """Whether the layers are Transformer Engine's."""
        facts = self.facts
        if chosen := facts.value("--transformer-impl"):
            return bool(chosen != "local")
        return facts.does(megatron.TRANSFORMER_ENGINE_BY_DEFAULT) and not facts.has("--deepspeed")

    def _fuses_gate(self) -> bool:
        return not self.facts.switch("--no-bias-swiglu-fusion")

    def _gathers_all_tokens(self) -> bool:
        return self.facts.value("--moe-token-dispatcher-type") in (None, "allgather")

    def _modules(self, flag: str) -> list[str]:
        value = self.facts.value(flag)
        return [str(each) for each in value] if isinstance(value, list | tuple) else str(value or "").split()
