"""LLaMA-Factory: `llamafactory-cli train`, and its `src/train.py` under another launcher."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.job.launch.front_ends import is_enabled
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.front_end import TrainerFrontEnd
from cfgx.translator.huggingface.front_ends.llamafactory_files import with_overrides
from cfgx.translator.huggingface.front_ends.llamafactory_releases import EarlierRelease, earlier_release
from cfgx.translator.huggingface.stated import StatedArgument

if TYPE_CHECKING:
    from cfgx.translator.huggingface.job import EngineKind

KINDS = {
    "pt": "next-token",
    "sft": "next-token",
    "rm": "reward",
    "ppo": "reinforcement",
    "dpo": "preference",
    "kto": "preference",
}
TRAINED = {"full": "all", "freeze": "some", "lora": "adapters", "oft": "adapters"}
# The first of these that is on builds the optimizer.
_OPTIMIZERS = {
    "use_galore": "galore",
    "use_apollo": "apollo",
    "use_badam": "badam",
    "use_adam_mini": "adam-mini",
    "use_muon": "muon",
}
# An argument, its values, and the arguments that are read only then.
_READ_ONLY_WITH: tuple[tuple[str, tuple[object, ...], str], ...] = (
    ("finetuning_type", ("lora",), r"lora_(?:rank|alpha|dropout|target)"),
    ("finetuning_type", ("oft",), r"oft_\w+|module_dropout"),
    ("finetuning_type", ("lora", "oft"), r"additional_target|create_new_adapter"),
    ("finetuning_type", ("freeze", "lora"), r"freeze_(?:trainable|extra)_\w+"),
    ("stage", ("dpo", "kto"), r"pref_\w+|dpo_\w+|kto_\w+|simpo_gamma|ld_alpha"),
    ("stage", ("ppo",), r"ppo_\w+|reward_model\w*"),
    ("use_galore", (True,), r"galore_\w+"),
    ("use_apollo", (True,), r"apollo_\w+"),
    ("use_badam", (True,), r"badam_\w+"),
)
_GENERATION = r"do_sample|temperature|top_[pk]|num_beams|max_length|max_new_tokens|\w+_penalty"
_FREEZES = ("freeze_vision_tower", "freeze_multi_modal_projector", "freeze_language_model")
_MEGATRON_DEGREES: dict[str, PlanKey] = {
    "tensor_model_parallel_size": "parallel.tensor",
    "pipeline_model_parallel_size": "parallel.pipeline",
    "context_parallel_size": "parallel.context",
    "expert_model_parallel_size": "parallel.expert",
}


class LlamaFactory(TrainerFrontEnd):
    name = "llamafactory"
    title = "LLaMA-Factory"
    newest_trainer = "5.8.0"
    sequence_argument = "cutoff_len"
    shadowed = ("overwrite_output_dir",)
    roles = (
        (r"eval_\w+|compute_accuracy|predict_with_generate", "outside", "eval"),
        (r"generation_\w+|skip_special_tokens", "outside", "eval"),
        (r"plot_loss|\w*swanlab\w*|\w*profile\w+", "outside", "logging"),
        (r"print_param_status|include_effective_tokens_per_second", "outside", "logging"),
        (r"export_\w+|overwrite_output_dir|pissa_convert|offload_folder", "outside", "checkpoint"),
        (r"vllm_\w+|sglang_\w+|infer_\w+|use_kv_cache", "outside", "inference"),
        (r"\w+_hub_token|cache_dir|trust_remote_code|ray_\w+|master_\w+", "outside", "runtime"),
        (r"overwrite_cache|preprocessing_num_workers|data_shared_file_system", "outside", "runtime"),
        (r"flash_attn|use_unsloth\w*|enable_liger_kernel|use_v1_kernels|use_reentrant_gc", "speed", "kernel"),
        (r"low_cpu_mem_usage|use_fast_tokenizer|upcast_\w+|fp8_\w+", "speed", "kernel"),
        (r"disable_gradient_checkpointing|overlap_\w+|\w+_fusion", "speed", "kernel"),
        (r"dataset\w*|media_dir|tokenized_path|streaming|buffer_size|mix_strategy", "data", "data"),
        (r"interleave_probs|max_samples|val_size|(?:image|video|audio)_\w+", "data", "data"),
        (r"template|tool_format|default_system|\w+_thinking|split_special_tokens", "data", "data"),
        (r"(?:neat_)?packing|preprocessing_batch_size", "data", "data"),
        (r"train_on_prompt|mask_history|ignore_pad\w+|use_\w+_loss", "training", "loss"),
        (r"stage|pref_\w+|dpo_\w+|kto_\w+", "training", "loss"),
        (r"finetuning_type|lora_\w+|oft_\w+|use_(?:rslora|dora|llama_pro)|pissa_\w+", "model", "model"),
        (r"freeze_\w+|adapter_\w+|\w*quantization\w*|rope_scaling|shift_attn", "model", "model"),
        (r"resize_vocab|add\w+|model_revision|train_from_scratch", "model", "model"),
    )

    on_megatron = False
    """Whether Megatron trains in the Trainer's place, through mcore_adapter or Megatron Bridge."""
    misplaced: list[StatedArgument]
    """The flags after a file of arguments."""
    earlier: EarlierRelease | None = None

    @property
    def command(self) -> str:
        return "megatron" if self.on_megatron else ""

    @property
    def starts_anew(self) -> bool:
        return self.is_on("train_from_scratch")

    def variant(self, found: list[StatedArgument]) -> TrainerFrontEnd:
        names = {each.name for each in found}
        is_of_v1 = "train_dataset" in names and "model_name_or_path" not in names
        is_of_v1 |= self.launch is not None and self.launch.script.shown in KINDS
        if not is_of_v1 and self.switch("USE_V1") is not True:
            return self
        from cfgx.translator.huggingface.front_ends.llamafactory_v1 import LlamaFactoryV1

        return LlamaFactoryV1(self.job, self.draft, self.launch)

    def switch(self, name: str) -> bool | Unknown:
        return is_enabled(self.launch.environment if self.launch else {}, name)

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        found, self.misplaced = with_overrides(self, found)
        script = self.job.script(self.launch) if self.launch else None
        if script is not None and re.search(r"run_exp\(\s*(?!callbacks\b)[^\s)]", script.text):
            return [], Unknown(f"{script.path} passes arguments of its own to LLaMA-Factory")
        switches = [self.switch(name) for name in ("USE_MCA", "USE_MEGATRON_BRIDGE")]
        self.on_megatron = True in switches or any(each.name in _MEGATRON_DEGREES for each in found)
        self._read_release(found)
        if self.on_megatron and hidden is None:
            hidden = Unknown(
                "LLaMA-Factory hands this job to Megatron, with defaults that cfgx does not know"
            )
        return found, first_unknown([hidden, *switches, self.switch("USE_V1")])

    def _read_release(self, found: list[StatedArgument]) -> None:
        self.earlier = earlier = earlier_release(self.job, self.launch, found)
        if earlier is not None:
            message = f"read as LLaMA-Factory {earlier.release}, {earlier.reason}"
            self.draft.report("info", "release", message, earlier.position)
            self.defaults, self.newest_trainer = self.defaults | earlier.defaults, earlier.trainer

    def default(self, name: str) -> Any:
        is_seen = self.on_megatron and "model_name_or_path" in self.own
        return self.defaults.get(name) if is_seen else super().default(name)

    @cached_property
    def defaults(self) -> dict[str, Any]:
        # KTransformers' fork of Transformers adds it to the Trainer's arguments.
        return super().defaults | {"kt_config": None}

    def read_own(self) -> None:
        draft = self.draft
        if self.switch("USE_RAY") is True and self.switch("FORCE_TORCHRUN") is False:
            draft.take("parallel.world", self.use("ray_num_workers"))
        for name, key in _MEGATRON_DEGREES.items() if self.on_megatron else ():
            draft.take(key, self.use(name))
        if self.is_on("use_hyper_parallel"):
            draft.take("parallel.context", self.use("hyper_parallel_cp_size"))
        for name, values, pattern in _READ_ONLY_WITH:
            if not isinstance(value := self.value(name), Unknown) and value not in values:
                self.ignore(f"{name} is {str(value).lower()}, so it is not read", pattern)
        if self.value("quantization_bit") is None:
            self.ignore("quantization_bit is not set", r"quantization_(?:method|type)|double_quantization")
        self._read_stage()
        self._read_method()

    def _read_stage(self) -> None:
        draft, stage = self.draft, self.use("stage")
        kind = compute(
            lambda name: KINDS.get(name) or Unknown(f"{name} is not a stage", stage.position), stage.value
        )
        draft.put("objective.kind", kind, stage)
        # Two stages can have one kind of loss, so the name is compared too.
        draft.mark(stage, "model", stage.note, topic="loss")
        if stage.value == "sft" and not self.is_on("train_on_prompt"):
            self.mark_masked_prompts(stage)
        if stage.value in ("dpo", "kto", "rm"):
            draft.put("batch.loss_mean", "micro-batch", how=f"LLaMA-Factory's {stage.value} trainer")
        elif stage.value == "ppo" or self._is_multimodal():
            draft.put("batch.loss_mean", Unknown("LLaMA-Factory averages this loss in its own way"))
        for name, setting in self.own.items():
            if re.fullmatch(_GENERATION, name) and stage.value != "ppo":
                draft.mark(setting, "outside", topic="eval")
        if "packing" in self.own and self.value("packing") is (stage.value == "pt"):
            draft.mark(self.own["packing"], "default", "it has the default value")
        if stage.value == "pt" and self.is_on("packing"):
            length = self.use("cutoff_len")
            shorter = compute(lambda tokens: tokens - 1, length.value)
            draft.put(
                "model.sequence", shorter, length, how="`packing: true` shortens the sequence by one token"
            )

    def _is_multimodal(self) -> bool:
        template = self.value("template")
        return isinstance(template, str) and template in self.table.presets["template"]

    def _read_method(self) -> None:
        draft, method = self.draft, self.use("finetuning_type")
        unknown = Unknown(f"{method.value} is not a finetuning_type", method.position)
        trained = compute(lambda name: TRAINED.get(name, unknown), method.value)
        frozen = [name for name in _FREEZES if self.value(name) is not False]
        if trained == "all" and frozen and self._is_multimodal():
            reason = f"{frozen[0]} is on, which freezes weights only if the model has such a part"
            is_meant = any(name in self.own and self.is_on(name) for name in frozen)
            trained = "some" if is_meant else Unknown(reason, method.position)
        draft.put("objective.trained", trained, method)
        draft.mark(method, "model", method.note, topic="model")
        if (
            method.value == "lora"
            and self.is_on("adapter_name_or_path")
            and not self.is_on("create_new_adapter")
        ):
            unknown = Unknown(
                "the job continues an adapter, which has its own", self.own["adapter_name_or_path"].position
            )
            for key in ("objective.lora_rank", "objective.lora_targets"):
                draft.put(key, unknown)
        elif method.value == "lora":
            self.put_lora("lora_rank", "lora_target", ("all",))
            if "lora_alpha" in self.own and self.value("lora_alpha") == 2 * (
                draft.plan.objective.lora_rank or 0
            ):
                draft.mark(
                    self.own["lora_alpha"],
                    "default",
                    "it has the default value, which is twice the LoRA rank",
                )
        if self.value("quantization_bit") is not None:
            draft.take("objective.base_bits", self.use("quantization_bit"))

    def schedule_keywords(self, stated: Table, warmup: Any) -> Table:
        if self.args.value("lr_scheduler_type") != "warmup_stable_decay":
            return stated
        rest = compute(lambda steps, warm: steps - warm, self.draft.get("run.steps"), warmup)
        filled = Table(stated.position or self.args["lr_scheduler_type"].position)
        filled["num_stable_steps"] = compute(lambda steps: steps // 3, rest)
        filled["num_decay_steps"] = compute(lambda steps: steps - steps // 3, rest)
        filled.update(stated)
        return filled

    def finish(self, engine: EngineKind) -> None:
        draft = self.draft
        if self.on_megatron:
            draft.put("recompute.mode", self.hidden)
            return
        off = self.use("disable_gradient_checkpointing")
        if off.value is not True and draft.get("recompute.mode") != "full":
            draft.put("recompute.mode", compute(lambda _: "full", off.value), off)
            if flag := self.args.settings.get("gradient_checkpointing"):
                draft.mark(flag, "inert", "only disable_gradient_checkpointing turns it off")
        draft.link("recompute.mode", off)
        if self.is_on("fp8"):
            draft.take("precision.fp8", self.use("fp8"))
        if self.is_on("use_hyper_parallel"):
            draft.put(
                "sharding.stage",
                Unknown("HyperParallel shards the model", self.own["use_hyper_parallel"].position),
            )
        if self.value("pure_bf16") is not False and "pure_bf16" in self.own:
            self._read_pure_bf16(engine)
        chosen = next(
            (name for name in _OPTIMIZERS if name in self.own and self.value(name) is not False), None
        )
        if chosen is not None and "optimizer.type" not in draft.settings:  # DeepSpeed's would win
            draft.put(
                "optimizer.name", compute(lambda _: _OPTIMIZERS[chosen], self.value(chosen)), self.own[chosen]
            )

    def _read_pure_bf16(self, engine: EngineKind) -> None:
        """The weights stay as they are loaded, unless an engine or PEFT makes fp32 copies."""
        draft, switch = self.draft, self.own["pure_bf16"]
        is_mixed = draft.get("precision.dtype") == "bf16"
        if is_mixed and engine != "ddp":
            return
        if engine in ("deepspeed", "unseen"):
            reason = "pure_bf16 loads the model in bf16, and DeepSpeed is not told to train in bf16"
            draft.put("precision.dtype", Unknown(reason, switch.position), switch)
            return
        draft.put("precision.dtype", compute(lambda _: "bf16", switch.value), self.use("pure_bf16"))
        if self.value("finetuning_type") != "lora":
            for key in ("precision.weights", "precision.gradients"):
                draft.put(key, compute(lambda _: "half", switch.value), switch)

    def refusals(self) -> Iterator[Refusal]:
        from cfgx.translator.huggingface.front_ends.llamafactory_refusals import refusals

        # They are confirmed only on the release of the table.
        return (each._replace(severity="warning") if self.earlier else each for each in refusals(self))


FRONT_END = LlamaFactory
