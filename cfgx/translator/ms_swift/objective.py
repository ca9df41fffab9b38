"""The loss that an ms-swift job computes, and the weights that it trains."""

from __future__ import annotations

from typing import Any

from cfgx.base.values import Unknown, first_unknown
from cfgx.translator.arithmetic import compute
from cfgx.translator.ms_swift.arguments import MsSwift
from cfgx.translator.ms_swift.roles import ADAPTER_OPTIONS, FREEZING, TOWERS
from cfgx.translator.objective import KIND, TRAINED, kind_named_by

_FROZEN = ("freeze_parameters", "freeze_parameters_regex", "freeze_parameters_ratio")
_GENERATION = r"temperature|top_[kp]|max_new_tokens|repetition_penalty|num_beams|stop_words"


def read_loss(front: MsSwift) -> None:
    draft = front.draft
    if front.command == "rlhf":
        method = front.setting("rlhf_type")
        draft.put(KIND, compute(lambda name: kind_named_by(name) or "other", method.value), method)
        draft.mark(method, "training", "this method's loss is not carried over", topic="loss")
        return
    front.ignore("only evaluation generates text", _GENERATION)
    task, labels = front.value("task_type"), front.value("num_labels")
    if task is None:
        task = compute(lambda _: "causal_lm" if labels is None else "seq_cls", front.model_may_be("own task"))
    kind = compute(lambda name, _: "next-token" if name == "causal_lm" else "other", task, labels)
    draft.put(KIND, kind, *front.stated("task_type", "num_labels"), how=f"by ms-swift's {front.command}")
    scale = front.setting("loss_scale")
    if kind != "other" and scale.value != "all":
        note = "only some tokens are scored, such as the responses, and the output's batches mask none"
        draft.mark(scale, "training", note, topic="loss")
    elif kind != "other" and scale.stated:
        draft.mark(scale, "default", "every token is scored", topic="loss")


def read_trained(front: MsSwift, tuner: Any, adapters: tuple[str, ...]) -> None:
    """`adapters` are the arguments that name trained adapters, whose own config then holds."""
    draft, choice = front.draft, front.use("tuner_type")
    if tuner == "full":
        front.ignore("no adapter is trained", ADAPTER_OPTIONS)
        draft.put(TRAINED, _trained_in_full(front), choice)
        return
    draft.put(TRAINED, compute(lambda _: "adapters", tuner), choice)
    _read_quantization(front)
    if tuner != "lora":
        draft.mark(choice, "training", "this tuner is not carried over")
        return
    front.ignore("LoRA freezes the whole model", FREEZING)
    front.put_lora("lora_rank", "target_modules")
    if loaded := front.stated(*adapters):
        unknown = Unknown(f"the adapter of {loaded[0].name} has its own config", loaded[0].position)
        draft.put("objective.lora_rank", unknown)
        draft.put("objective.lora_targets", unknown)
    elif front.value("target_regex") is not None:
        reason = "a regular expression chooses the modules"
        draft.put("objective.lora_targets", Unknown(reason, front.place("target_regex")))
    # Other programs have other defaults, so these count even where they are not stated.
    for name in ("lora_alpha", "lora_dropout"):
        draft.mark(front.setting(name), "training", "an option of LoRA, which is not carried over")


def _trained_in_full(front: MsSwift) -> Any:
    if any(map(front.is_on, _FROZEN)):
        return "some"
    doubt = first_unknown(map(front.value, _FROZEN))
    towers = [front.value(name) for name in ("freeze_llm", "freeze_vit", "freeze_aligner")]
    if doubt is not None or all(each is False for each in towers):
        return "all" if doubt is None else doubt
    is_multimodal = front.is_multimodal()
    if is_multimodal is False:
        front.ignore("the model has no vision or audio tower", TOWERS if towers[0] is False else "")
    if is_multimodal is False and front.job.model is None:
        message = "cfgx assumes that the model is text-only; ms-swift would freeze a vision or audio tower"
        front.draft.assume(message, front.place("model"), "Give its config.json with --model.")
    return compute(lambda frozen, *_: "some" if frozen else "all", is_multimodal, *towers)


def _read_quantization(front: MsSwift) -> None:
    bits = front.value("quant_bits")
    if front.value("quant_method") is None:
        front.ignore("no --quant_method is given", r"quant_bits|hqq_axis")
    elif isinstance(bits, int | Unknown):
        front.draft.put("objective.base_bits", bits, front.use("quant_bits"))
