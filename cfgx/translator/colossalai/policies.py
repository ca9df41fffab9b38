"""Which layouts ColossalAI's policies have for which Transformers classes: 0.5.0, with Transformers 4.51."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cfgx.frameworks import colossalai
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.plan import Plan

TENSOR: PlanKey = "parallel.tensor"
PIPELINE: PlanKey = "parallel.pipeline"
SEQUENCE: PlanKey = "parallel.sequence"
CONTEXT: PlanKey = "parallel.context"
EXPERT: PlanKey = "parallel.expert"


class Pairing(NamedTuple):
    """A job, and the written model/config.json, which is empty where the model is the user's to build."""

    plan: Plan
    config: Mapping[str, Any]

    @property
    def model_type(self) -> str:
        return str(self.config.get("model_type", ""))

    def size(self, key: PlanKey) -> int:
        return int(self.plan.get(key) or 1)

    def has_window(self) -> bool:
        return bool(self.config.get("use_sliding_window"))

    def balances_experts(self) -> bool:
        return bool(self.config.get("output_router_logits")) and self.config.get("router_aux_loss_coef") != 0

    def heads_divide(self, ranks: int) -> bool:
        return (self.plan.model.kv_heads or self.plan.model.heads or ranks) % ranks == 0

    def splits_context_by_heads(self) -> bool:
        return self.heads_divide(self.size(TENSOR) * self.size(CONTEXT))

    def has_odd_rows(self, *config_keys: str) -> bool:
        return any((self.config.get(name) or 0) % self.size(TENSOR) for name in config_keys)

    def lacks_ring_attention(self) -> bool:
        return self.plan.precision.dtype == "fp32" or self.size(EXPERT) > 1


class Gap(NamedTuple):
    """Kinds of parallelism that crash, or that drop a trait of the model, in the jobs that `when` picks."""

    kinds: tuple[PlanKey, ...]
    why: str
    when: Callable[[Pairing], bool] = lambda job: True


_UNEVEN_HEADS = Gap(
    (TENSOR,),
    "ColossalAI needs an equal share of the key and value heads for each tensor rank",
    lambda job: not job.heads_divide(job.size(TENSOR)),
)
_NO_RING = Gap(
    (CONTEXT,),
    "the heads do not divide among the context ranks, and ring attention needs a dense model in 16 bits",
    lambda job: not job.splits_context_by_heads() and job.lacks_ring_attention(),
)
_EXPERT_RANKS = Gap(
    (EXPERT,),
    "ColossalAI splits experts only in 16 bits and over the data-parallel ranks",
    lambda job: job.plan.precision.dtype == "fp32" or job.size("parallel.data") % job.size(EXPERT) != 0,
)

GAPS: dict[str, tuple[Gap, ...]] = {
    "gpt2": (Gap((CONTEXT,), "ColossalAI's GPT-2 policy cannot split attention by heads"),),
    "llama": (_UNEVEN_HEADS, _NO_RING),
    "mistral": (
        _UNEVEN_HEADS,
        Gap((SEQUENCE, CONTEXT), "ColossalAI's Mistral policy does not split sequences"),
    ),
    "qwen2": (
        _UNEVEN_HEADS,
        Gap(
            (TENSOR,),
            "ColossalAI's Qwen2 policy needs a vocabulary that divides among the tensor ranks",
            lambda job: job.has_odd_rows("vocab_size"),
        ),
        Gap(
            (PIPELINE, SEQUENCE, CONTEXT),
            "ColossalAI's Qwen2 forward pass would drop the sliding window",
            Pairing.has_window,
        ),
        Gap(
            (SEQUENCE, CONTEXT),
            "ColossalAI's Qwen2 pipeline builds the wrong mask for a split sequence",
            lambda job: job.size(PIPELINE) > 1,
        ),
        Gap(
            (CONTEXT,),
            "ColossalAI's Qwen2 policy splits the context only by whole heads, and not together with tensor "
            "parallelism",
            lambda job: job.size(TENSOR) > 1 or not job.splits_context_by_heads(),
        ),
    ),
    "mixtral": (
        _UNEVEN_HEADS,
        _EXPERT_RANKS,
        Gap(
            (TENSOR,),
            "ColossalAI's Mixtral policy needs a vocabulary and experts that divide among the tensor ranks",
            lambda job: job.has_odd_rows("vocab_size", "num_local_experts"),
        ),
        Gap((SEQUENCE, CONTEXT), "ColossalAI's Mixtral attention crashes on a split sequence"),
        Gap(
            (PIPELINE,),
            "ColossalAI's pipeline would drop the balancing loss of all but the last stage's routers",
            Pairing.balances_experts,
        ),
    ),
}
"""By `model_type`. Any other class has no policy, unless it is in `_OTHER_POLICIES`."""

_OTHER_POLICIES = ("bert", "bloom", "cohere", "falcon", "gptj", "opt", "t5")
_OF_ANY_MODEL = (
    _EXPERT_RANKS,
    _NO_RING,
    Gap(
        (CONTEXT,),
        "ColossalAI splits the context only of a model with rotary positions",
        lambda job: job.plan.model.positions not in (None, "rope"),
    ),
)


def missing_layouts(job: Pairing, release: str | None) -> dict[PlanKey, str]:
    """Each kind of parallelism that ColossalAI lacks for this model, with the first reason."""
    missing: dict[PlanKey, str] = {}
    for gap in _gaps(job, release):
        if gap.when(job):
            missing = dict.fromkeys(gap.kinds, gap.why) | missing
    return missing


def _gaps(job: Pairing, release: str | None) -> tuple[Gap, ...]:
    if not job.config or job.model_type in _OTHER_POLICIES:
        return _OF_ANY_MODEL
    added = colossalai.LATER_POLICIES.get(job.model_type)
    if job.model_type in GAPS and (added is None or added.holds_in(release)):
        return GAPS[job.model_type]
    why = f"ColossalAI has no policy for {job.config['architectures'][0]}"
    return (Gap((TENSOR, PIPELINE, SEQUENCE, CONTEXT, EXPERT), why),)
