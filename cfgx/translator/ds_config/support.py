"""Which layouts DeepSpeed 0.20.3 and FSDP2 have for which classes of Transformers 4.51 and 5.27."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.translator.output import Output


class FamilySupport(NamedTuple):
    """Each gap comes with its reason; an empty one is no gap. ZeRO 1 to 3 take every family."""

    no_tensor: str = ""
    no_pipeline: str = ""
    no_fsdp: str = ""
    leaf: str = ""
    """A class whose children differ from rank to rank in what runs, which ZeRO-3 does not know by itself."""


_WHOLE_EXPERTS = "AutoTP does not split the experts, which hold most of the weights"
_BERT = FamilySupport(
    no_tensor="Transformers has no tensor-parallel plan for BERT",
    no_pipeline="the written pipeline has neither BERT's padding mask nor its heads",
    no_fsdp="Accelerate's FSDP2 cannot shard the bias that BERT's head shares with its decoder",
)
FAMILIES = {
    "gpt2": FamilySupport(no_tensor="AutoTP rejects GPT-2"),
    "gpt_neox": FamilySupport(),
    "llama": FamilySupport(),
    "mistral": FamilySupport(),
    "qwen2": FamilySupport(),
    "qwen3": FamilySupport(),
    "mixtral": FamilySupport(no_tensor="with Transformers 5, AutoTP does not split Mixtral's experts"),
    "qwen3_moe": FamilySupport(no_tensor=_WHOLE_EXPERTS),
    "deepseek_v3": FamilySupport(
        no_tensor="AutoTP rejects DeepSeek-V3's tensor-parallel plan", leaf="DeepseekV3MoE"
    ),
    "megatron-bert": _BERT,
    "bert": _BERT,
}
_LEAVES = "zero_optimization.leaf_module.classes"


def missing_layouts(output: Output, config: Mapping[str, Any]) -> dict[PlanKey, str]:
    """Why the engine cannot run the job's kinds of parallelism. `config` is the stock model's, or empty."""
    plan = output.plan
    missing: dict[PlanKey, str] = {
        "parallel.context": "sequence parallelism under DeepSpeed needs the model's own attention"
    }
    if plan.objective.kind not in (None, "next-token"):
        missing["parallel.pipeline"] = f"the written pipeline has no {plan.objective.kind} loss"
    support = FAMILIES.get(config.get("model_type", ""))
    if support is None:
        return _for_other_class(output, config) | missing
    missing["parallel.expert"] = "DeepSpeed's expert parallelism would replace the model's own router"
    if why := support.no_pipeline or _trait_against_pipeline(config):
        missing["parallel.pipeline"] = why
    if support.no_tensor:
        missing["parallel.tensor"] = support.no_tensor
    elif plan.parallel.pipeline != 1 and "parallel.pipeline" not in missing:
        missing["parallel.tensor"] = "AutoTP does not work inside a DeepSpeed pipeline"
    elif (plan.model.kv_heads or plan.model.heads or 0) % (plan.parallel.tensor or 1):
        missing["parallel.tensor"] = "AutoTP cannot give each rank an equal share of the key and value heads"
    return missing


def of_family(config: Mapping[str, Any]) -> FamilySupport:
    return FAMILIES.get(config.get("model_type", ""), FamilySupport())


def _for_other_class(output: Output, config: Mapping[str, Any]) -> dict[PlanKey, str]:
    """A model without a class is the user's and may split itself, and what ran on DeepSpeed stays."""
    if not config or output.reading.dialect in ("deepspeed", "huggingface"):
        return {}
    name = config["architectures"][0]
    missing: dict[PlanKey, str] = {"parallel.tensor": f"AutoTP is not known to split {name}"}
    if config.get("tie_word_embeddings", True) or _trait_against_pipeline(config):
        missing["parallel.pipeline"] = (
            f"splitting {name} into a sequence of layers could untie its embeddings or drop a loss"
        )
    return missing


def _trait_against_pipeline(config: Mapping[str, Any]) -> str:
    if config.get("output_router_logits") and config.get("router_aux_loss_coef") != 0:
        return "a DeepSpeed pipeline would drop the routers' balancing loss"
    if config.get("use_sliding_window"):
        return "the generated pipeline does not support a sliding window that differs between layers"
    return ""


def highest_stage(output: Output, config: Mapping[str, Any]) -> int:
    """Without leaf modules, ZeRO-3 hangs when ranks choose different experts."""
    has_experts = bool(config) and (output.plan.model.experts or 1) > 1
    return 2 if has_experts and not _has_leaves(output) else 3


def add_leaves(output: Output, zero: dict[str, Any], config: Mapping[str, Any]) -> None:
    """Name in the `zero_optimization` section what stage 3 has to gather whole."""
    leaf = of_family(config).leaf
    if leaf and zero["stage"] == 3 and _has_leaves(output):
        zero["leaf_module"] = {"classes": [leaf]}


def _has_leaves(output: Output) -> bool:
    release = output.release if output.target == "deepspeed" else None
    return schema("deepspeed")[_LEAVES].exists_in(release)
