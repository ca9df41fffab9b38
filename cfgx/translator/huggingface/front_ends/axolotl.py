"""axolotl: a YAML in its own names, from which it builds the Trainer's arguments. It ignores other keys."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.arguments import truth
from cfgx.translator.huggingface.front_end import TrainerFrontEnd, as_table
from cfgx.translator.huggingface.front_ends import axolotl_command
from cfgx.translator.huggingface.stated import StatedArgument
from cfgx.translator.objective import KIND, TRAINED, kind_named_by

if TYPE_CHECKING:
    from cfgx.job.launch import Launch
    from cfgx.translator.huggingface.accelerate import Accelerate
    from cfgx.translator.huggingface.job import EngineKind
    from cfgx.translator.reading import Setting

# These reach the Trainer under the same name.
_PASSED = (
    r"gradient_accumulation_steps|learning_rate|weight_decay|adam_(?:beta[12]|epsilon)|max_(?:grad_norm|steps)"
    r"|optim_(?:args|target_modules)|lr_scheduler_kwargs|warmup_steps|seed|gradient_checkpointing(?:_kwargs)?"
    r"|bf16|fp16|deepspeed|fsdp(?:_config)?|accelerator_config|output_dir|resume_from_checkpoint"
    r"|(?:save|eval)_(?:steps|strategy)|logging_steps|save_(?:total_limit|only_model)"
)
_PASSED_WITHOUT_RL = r"neftune_noise_alpha|dataloader_drop_last|auto_find_batch_size"
_DEGREES: dict[str, PlanKey] = {
    "tensor_parallel_size": "parallel.tensor",
    "sequence_parallel_degree": "parallel.context",
    "context_parallel_size": "parallel.context",
    "expert_parallel_size": "parallel.expert",
}
_OF_ADAPTERS = r"q?lora_\w+|peft(?:_\w+)?"
_UNMASKED_DATA = ("completion", "pretrain")
# Of its plugins, these leave the loss, the optimizer and the weights as they are.
_NEUTRAL_PLUGINS = (
    r"axolotl\.integrations\.(?:liger|cut_cross_entropy|kernels|expert_parallel|swanlab|lm_eval)\.\w+"
)


class Axolotl(TrainerFrontEnd):
    name, title = "axolotl", "axolotl"
    model_argument, sequence_argument = "base_model", "sequence_len"
    renames = {  # noqa: RUF012
        "micro_batch_size": "per_device_train_batch_size",
        "eval_batch_size": "per_device_eval_batch_size",
        "num_epochs": "num_train_epochs",
        "optimizer": "optim",
        "lr_scheduler": "lr_scheduler_type",
        "fsdp_config.offload_params": "fsdp_config.cpu_offload",
        "fsdp_config.fsdp_offload_params": "fsdp_config.cpu_offload",
    }
    roles = (
        (
            r"(?:use_)?(?:wandb|mlflow|comet|trackio|swanlab|otel|tensorboard|gradio|profiler|hub|hf|ray)\w*"
            r"|(?:do_\w+_)?eval\w*|saves?_\w+|(?:num_)?generat\w+|bench_\w+|lm_eval\w+|include_t\w+|debug\w*|strict"
            r"|test_datasets|dynamic_checkpoint|trust_remote_code|dataset_prepared_path|push_dataset_to_hub"
            r"|merge_method|resources_per_worker|fsdp_final_state_dict_type|ddp_timeout",
            "outside",
            "logging",
        ),
        (r"auto_resume_from_checkpoints", "outside", "state"),
        (
            r"(?:xformers|sdp|flex|flash|sage|eager|large_head)_attention|attn_implementation|fl\w+_attn_\w+"
            r"|liger_(?!use_token_scaling)\w+|(?:cut|chunked)_cross_entropy\w*|\w+_kernels?|torch_compile\w*|tf32"
            r"|use_(?:scatter|sonic)moe|experts_implementation|tiled_mlp\w*|\w+_offloading|selective_checkpointing"
            r"|dataloader_(?!drop_last)\w+|dataset_(?:processes|num_proc|keep_in_memory)|ddp\w*|dp_\w+_size|device\w*"
            r"|low_cpu_mem_usage|\w+_memory(?:_limit)?|gc_\w*steps|torch_empty_cache_steps|pad_to_\w+|deepcompile"
            r"|heads_k_stride|ring_attn_func|qlora_sharded_model_loading|experimental_skip_move_to_device|vllm",
            "speed",
            "",
        ),
        (
            r"datasets|pretraining_dataset|val_set_size|streaming|shuffle_\w+|dataset_\w+|tokenizer_\w+"
            r"|chat_template\w*|default_system_message|eot_tokens|skip_prepare_dataset|remove_unused_columns",
            "data",
            "data",
        ),
        (
            rf"{_OF_ADAPTERS}|load_in_[48]bit|bnb_config_kwargs|gptq|qat|\w*model_(?:config|kwargs|type|revision)"
            r"|\w+_of_model|model_quantization\w+|(?:special_)?tokens|resize_\w+|reinit_weights|num_labels",
            "model",
            "model",
        ),
    )

    @property
    def starts_anew(self) -> bool:
        return self.is_on("reinit_weights")

    def shapes_schedule(self) -> bool:
        return super().shapes_schedule() or self._own_schedule() is not None

    def own_launch(self, launch: Launch) -> Launch:
        return launch._replace(arguments=axolotl_command.split(launch, self.defaults).own)

    def read_launcher(self, launcher: Accelerate) -> None:
        if self.launch is not None and self.launch.launcher == self.name:
            command = axolotl_command.split(self.launch, self.defaults)
            if command.launcher == "accelerate":
                launcher.read_launch(self.job, self.launch._replace(options=command.options))
        if precision := launcher.options.pop("mixed_precision", None):
            self.draft.mark(precision, "inert", "axolotl sets the precision from its own bf16 and fp16")

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        sweep = axolotl_command.split(self.launch, self.defaults).sweep if self.launch else None
        self.hidden = hidden = first_unknown((hidden, sweep))
        stated = axolotl_command.overridden(self.draft, found, self.defaults)
        for name, each in stated.items():
            setting = self.state(name, each.spelling, each.value if sweep is None else sweep, each.position)
            if setting.value is None and name != "bf16":  # an empty bf16 is off, and not auto
                self.draft.mark(setting, "inert", "it is empty")
                del self.own[name]
        passed = _PASSED if self.is_on("rl") else f"{_PASSED}|{_PASSED_WITHOUT_RL}"
        arguments = [
            stated[name]._replace(value=self._passed(name), field=self.renames.get(name, name))
            for name in self.own
            if (name in self.renames or re.fullmatch(passed, name)) and not self._builds_itself(name)
        ]
        model = [stated[name] for name in self.own if name == self.model_argument]
        # The Trainer's reader takes a flag's value from its words.
        return [
            each._replace(words=each.words if each.name == "deepspeed" else None) for each in arguments
        ] + model, hidden

    def report_unknown(self, name: str, setting: Setting) -> None:
        own = next((ours for ours, theirs in self.renames.items() if theirs == name), None)
        if own is not None:
            message, hint = f"axolotl ignores {setting.name}", f"Its name for this is {own}."
            self.draft.report(
                "warning", "unknown-setting", message, setting.position, hint, about=(setting.name,)
            )
        elif setting.value is not None:
            super().report_unknown(name, setting)

    def known_names(self) -> list[str]:
        return list(self.defaults)

    def _builds_itself(self, name: str) -> bool:
        """Whether axolotl has code of its own for this optimizer or schedule."""
        if name == "lr_scheduler":
            return self._own_schedule() is not None
        return name == "optimizer" and self.value(name) in self.table.choices["optimizer"]

    def _own_schedule(self) -> Unknown | None:
        is_cosine = self.value("lr_scheduler") == "cosine"
        if self.value("lr_scheduler") in ("one_cycle", "rex"):
            name = "lr_scheduler"
        elif self.is_on("jagged_restart_steps") and not self.is_on("rl"):
            name = "jagged_restart_steps"
        elif self.is_on("lr_quadratic_warmup") and is_cosine and not self.is_on("rl"):
            name = "lr_quadratic_warmup"
        else:
            return None
        reason = f"with {name}: {self.value(name)}, axolotl builds a schedule that cfgx cannot describe"
        return Unknown(reason, self.own[name].position)

    def _has_floor(self) -> bool:
        return self.value("lr_scheduler") == "cosine" and self.value("cosine_min_lr_ratio") not in (None, 0)

    def _passed(self, name: str) -> Any:
        """What the Trainer gets for a key, stated or not."""
        value = self.value(name)
        if name in ("bf16", "fp16"):
            bf16, fp16, pure = (truth(self.value(each)) for each in ("bf16", "fp16", "bfloat16"))
            amp = compute(
                lambda mode, half: mode is True or (mode == "auto" and half is not True), bf16, fp16
            )
            if name == "bf16":
                return compute(lambda *switches: True in switches, amp, pure)
            return compute(lambda half, other: half is True and not other, fp16, amp)
        if isinstance(value, Unknown):
            return value
        if name == "gradient_checkpointing":
            return value in ("offload", "offload_disk") or value
        if name == "warmup_steps":
            return 2 if value == 1 else value
        if name == "lr_scheduler" and self._has_floor():
            return "cosine_with_min_lr"
        if name == "lr_scheduler_kwargs" and self._has_floor():
            floor = self.setting("cosine_min_lr_ratio")
            return as_table({"min_lr_rate": floor.value}, floor.position)
        if name == "optim_args" and isinstance(value, Table):
            return compute(
                lambda *_: ",".join(f"{key}={each}" for key, each in value.items()), *value.values()
            )
        if (
            name == "fsdp_config"
            and isinstance(value, Table)
            and not value.keys() & {"version", "fsdp_version"}
        ):
            version = self.setting("fsdp_version")
            value.put("fsdp_version", 1 if version.value is None else version.value, version.position)
        return value

    def trainer_default(self, name: str) -> Any:
        own = next((ours for ours, theirs in self.renames.items() if theirs == name), name)
        if own == "lr_scheduler" and (unknown := self._own_schedule()) is not None:
            return unknown
        if own == "optimizer" and self._builds_itself(own):
            return Unknown(f"axolotl builds the optimizer {self.value(own)} itself", self.own[own].position)
        if name == "gradient_accumulation_steps" and self._is_empty(name) and "batch_size" in self.own:
            return compute(
                lambda size, micro: size // micro, *map(self.value, ("batch_size", "micro_batch_size"))
            )
        if name == "warmup_steps":
            return self._warmup()
        if name in ("save_strategy", "eval_strategy"):
            has_steps = self.is_on(name.replace("strategy", "steps"))
            return "steps" if has_steps else {"save_strategy": "epoch", "eval_strategy": "no"}[name]
        fixed = {
            "average_tokens_across_devices": False,
            "fsdp": self.is_on("fsdp_config"),
            "logging_steps": Unknown("axolotl derives it from the length of the run"),
            "learning_rate": Unknown("axolotl has no default learning rate"),
        }
        if name in fixed:
            return fixed[name]
        is_passed = own in self.renames or re.fullmatch(_PASSED, own)
        value = self._passed(own) if is_passed else None
        return NotImplemented if value is None else value

    def _is_empty(self, name: str) -> bool:
        return name not in self.own and name in self.draft.settings and self.draft.settings[name].stated

    def _warmup(self) -> Any:
        share, steps = self.value("warmup_ratio"), self.draft.get("run.steps")
        if self.value("rl") in ("grpo", "ebft"):  # the Trainer takes the share, and rounds up
            return 0.03 if share is None else share
        if share == 0:
            return 0
        is_streamed = not self.is_on("rl") and (self.is_on("streaming") or self.is_on("pretraining_dataset"))
        if self.is_on("max_steps") and not is_streamed:
            reason = (
                "axolotl's warm-up is a fraction of the steps that the data gives, which may not be max_steps"
            )
            return Unknown(reason, self.setting("max_steps").position)
        if share is None:
            length = compute(lambda total: min(int(0.03 * total), 100), steps)
        else:
            length = compute(lambda part, total: int(part * total), share, steps)
        return 2 if length == 1 else length

    def steps_in_epoch(self, samples: int, batch: int) -> float | Unknown:
        for name in ("sample_packing", "val_set_size", "batch_size"):
            if self.value(name) not in (None, False):
                return Unknown(f"{name} changes how axolotl counts them", self.setting(name).position)
        return samples / batch

    def read_own(self) -> None:
        draft = self.draft
        if self.is_on("use_ray"):
            draft.take("parallel.world", self.use("ray_num_workers"))
        for name, key in _DEGREES.items():
            if name in self.own:
                draft.put(key, compute(lambda size: size or 1, self.value(name)), self.use(name))
        if self.hidden is None:
            self._read_loss()
            self._read_trained()
        if self.is_on("activation_offloading") or self.value("gradient_checkpointing") in (
            "offload",
            "offload_disk",
        ):
            self._read_offloaded_recompute()

    def _read_loss(self) -> None:
        draft, plugins = self.draft, self.value("plugins")
        is_neutral = isinstance(plugins, list) and all(
            re.fullmatch(_NEUTRAL_PLUGINS, str(each)) for each in plugins
        )
        if is_neutral:
            draft.mark(self.own["plugins"], "speed")
        reward = next(filter(self.is_on, ("reward_model", "process_reward_model")), None)
        if "rl" in self.own:
            kind = compute(lambda name: kind_named_by(name) or "reinforcement", self.value("rl"))
            draft.put(KIND, kind, self.own["rl"])
        elif reward is not None:
            draft.put(KIND, "reward", self.use(reward))
        elif "trainer_cls" in self.own or ("plugins" in self.own and not is_neutral):
            setting = self.setting("trainer_cls" if "trainer_cls" in self.own else "plugins")
            draft.put(KIND, Unknown(f"{setting.name} may bring another loss", setting.position), setting)
        else:
            draft.put(KIND, "next-token", self.setting("rl"))
            sets = self.value("datasets")
            types = (
                [each.get("type") for each in sets if isinstance(each, Table)]
                if isinstance(sets, list)
                else []
            )
            if not self.is_on("train_on_inputs") and any(each not in _UNMASKED_DATA for each in types):
                self.mark_masked_prompts(self.setting("train_on_inputs"))
        if draft.get(KIND) in ("preference", "reward"):
            draft.put("batch.loss_mean", "micro-batch", how="the loss is a mean over each micro-batch")

    def _read_trained(self) -> None:
        draft = self.draft
        if "adapter" in self.own:
            draft.put(TRAINED, compute(lambda _: "adapters", self.value("adapter")), self.use("adapter"))
            if self.value("adapter") in ("lora", "qlora"):
                self.put_lora("lora_r", "lora_target_modules")
                if self.is_on("lora_target_linear"):
                    draft.put("objective.lora_targets", ("all-linear",), self.use("lora_target_linear"))
            for bits in (4, 8):
                if self.is_on(f"load_in_{bits}bit"):
                    draft.put("objective.base_bits", bits, self.use(f"load_in_{bits}bit"))
            return
        self.ignore("no adapter is enabled", _OF_ADAPTERS)
        freezing = ("unfrozen_parameters", "freeze_mm_modules", "lisa_n_layers", "spectrum_top_fraction")
        frozen = [self.own[name] for name in freezing if name in self.own and self.is_on(name)]
        draft.put(TRAINED, "some" if frozen else "all", *(frozen or [self.setting("adapter")]))

    def _read_offloaded_recompute(self) -> None:
        if "adapter" in self.own and self.value("activation_offloading") != "hidden_states":
            switch = self.args["gradient_checkpointing"]
            reason = "with an adapter, axolotl may offload the activations instead of recomputing them"
            self.draft.put("recompute.mode", Unknown(reason, switch.position), switch)

    def finish(self, engine: EngineKind) -> None:
        draft = self.draft
        self._finish_schedule()
        self._finish_precision(engine)
        if self.value("optimizer") == "muon" and self.args["optim"].keys:
            draft.put("optimizer.name", "muon", self.own["optimizer"])
        if "batch_size" in self.own and self._is_empty("gradient_accumulation_steps"):
            draft.link("batch.accumulation", self.use("batch_size"))
        if engine == "fsdp":
            self._finish_fsdp()
        else:
            self.ignore("FSDP is off", "fsdp_version")

    def _finish_schedule(self) -> None:
        draft, chosen = self.draft, self.args["lr_scheduler_type"]
        if "schedule.decay" not in chosen.keys:  # the DeepSpeed config has a scheduler
            return
        if "warmup_steps" in self.own or chosen.value == "constant":
            self.ignore("warmup_steps or the constant schedule decides the warm-up", "warmup_ratio")
        elif "warmup_ratio" in self.own:
            key: PlanKey = "schedule.warmup_end" if draft.has("schedule.warmup_end") else "schedule.warmup"
            draft.put(key, draft.get(key), self.use("warmup_ratio"), how="a fraction of the run")
        if chosen.value == "cosine_with_min_lr" and self._has_floor():
            draft.link("schedule.min_lr", self.use("cosine_min_lr_ratio"))
            if self.is_on("cosine_constant_lr_ratio") and draft.has("schedule.decay_end"):
                share = self.use("cosine_constant_lr_ratio")
                end = compute(lambda total, part: int(total * part), draft.get("run.steps"), share.value)
                draft.put("schedule.decay_end", end, share, how="a fraction of the run")
                draft.put("schedule.runs_on", False, share)
        elif isinstance(chosen.value, str):
            self.ignore("this schedule does not read it", r"cosine_\w+_ratio")

    def _finish_precision(self, engine: EngineKind) -> None:
        draft = self.draft
        if draft.get("precision.dtype") != "bf16":
            return
        if self.value("bf16") == "auto":
            message = "bf16 is auto, and cfgx assumes that the GPU supports bf16"
            hint = "If it does not, axolotl uses fp16: give --set precision.dtype=fp16."
            draft.assume(message, self.setting("bf16").position, hint, about=("precision.dtype",))
        if self.is_on("fp8"):
            draft.put("precision.fp8", True, self.use("fp8"))
        config = self.value("fsdp_config")
        is_second = isinstance(config, Table) and 2 in (config.get("fsdp_version"), config.get("version"))
        # Accelerate makes fp32 copies under FSDP1, and axolotl's own FSDP2 code does not.
        if draft.get(TRAINED) in ("all", "some") and (engine == "ddp" or (engine == "fsdp" and is_second)):
            for key in ("precision.weights", "precision.gradients"):
                draft.put(key, "half", self.args["bf16"], how="axolotl loads the model in bf16")

    def _finish_fsdp(self) -> None:
        draft = self.draft
        if "fsdp_version" in self.own:
            draft.link("sharding.stage", self.use("fsdp_version"))
        for prefix in ("fsdp_config.", "fsdp_config.fsdp_"):
            strategy = draft.settings.get(f"{prefix}sharding_strategy")
            if strategy is not None and strategy.value != "FULL_SHARD":
                strategy.role, strategy.note = None, ""
                reason = f"depending on its release, axolotl follows, ignores or rejects {strategy.name}"
                draft.put("sharding.stage", Unknown(reason, strategy.position), strategy)
            if policy := draft.settings.get(f"{prefix}mixed_precision_policy"):
                draft.mark(policy, "training")
            for name in ("final_state_dict_type", "cpu_offload_pin_memory"):
                if setting := draft.settings.get(prefix + name):
                    draft.mark(setting, "speed")

    def refusals(self) -> Iterator[Refusal]:
        from cfgx.translator.huggingface.front_ends.axolotl_refusals import refusals

        return refusals(self) if self.hidden is None else iter(())


FRONT_END = Axolotl
