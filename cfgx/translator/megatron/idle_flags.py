"""Flags that only tune a feature, in a job that has the feature off."""

from __future__ import annotations

import re

from cfgx.translator.megatron.arguments import MegatronArguments


def mark_idle_flags(args: MegatronArguments) -> None:
    draft, plan = args.draft, args.draft.plan

    def off(*names: str) -> bool:
        return all(args.value(name) in (False, None) for name in names)

    rules = (
        (
            not draft.has("model.experts"),
            r"(?:no-|disable-|create-)?moe-|expert-|topk$|mlp-type|use-tutel|enable-expert-tensor",
            "the model has no experts",
        ),
        (not draft.has("precision.fp8"), r"(?:no-)?fp8-|first-last-layers-bf16", "fp8 is off"),
        (plan.optimizer.name in ("adam", "sgd"), r"muon-", f"the optimizer is {plan.optimizer.name}"),
        (
            plan.model.positions in ("learned", "none") and off("--multi-latent-attention"),
            r"rotary-|(?:no-|use-)?rope-",
            "the model has no rotary positions",
        ),
        (
            off("--deepspeed"),
            r"deepspeed[_-]|zero-|no-pipeline-parallel|remote-device|partition-activations",
            "DeepSpeed is off without --deepspeed",
        ),
        (
            plan.recompute.mode == "none",
            r"deepspeed-activation-|partition-activations|conti\w+-checkpointing|checkpoint-in-cpu"
            r"|synchronize-each-layer|recompute-modules",
            "activation recomputation is not turned on",
        ),
        (off("--mos", "--kd"), r"kd-|[\w-]+-teacher$", "distillation is off"),
        (
            plan.model.family == "gpt",
            r"mask-prob|short-seq-prob|bert-no-binary-head|sample-rate",
            "a GPT model does not use it",
        ),
        (
            plan.parallel.pipeline == 1,
            r"decoder-(?:first|last)-pipeline|account-for-",
            "the job has no pipeline parallelism",
        ),
    )
    for flag in args.flags:
        setting = draft.settings[flag.name]
        if flag.key is None or setting.keys or setting.role is not None:
            continue
        for is_off, pattern, note in rules:
            if is_off and re.match(pattern, flag.key.name[2:]):
                draft.mark(setting, "inert", note)
                break
