"""LLaMA-Factory under USE_V1=1: a loop of its own, read as the Trainer job that trains the same."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Table, Unknown
from cfgx.schemas.keys import schema
from cfgx.syntax.shell.results import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.huggingface import SCHEMA
from cfgx.translator.huggingface.front_end import TrainerFrontEnd
from cfgx.translator.huggingface.front_ends.llamafactory import KINDS, TRAINED
from cfgx.translator.huggingface.front_ends.llamafactory_files import with_overrides
from cfgx.translator.huggingface.launches import file_named
from cfgx.translator.huggingface.stated import StatedArgument, load_document

if TYPE_CHECKING:
    from cfgx.translator.huggingface.job import EngineKind

_SECTIONS = ("dist_config", "peft_config", "quant_config")
# What its loop always does, in the Trainer's words. The optimizer is torch's AdamW with its defaults.
_FIXED = {"weight_decay": 0.01, "lr_scheduler_type": "constant", "average_tokens_across_devices": True}
_OF_THE_OPTIMIZER = ("name", "weight_decay", "decay_mode", "no_decay", "beta1", "beta2", "eps")


class LlamaFactoryV1(TrainerFrontEnd):
    name = "llamafactory"
    title = "LLaMA-Factory v1"
    model_argument = "model"
    sequence_argument = "cutoff_len"
    renames = {  # noqa: RUF012
        "micro_batch_size": "per_device_train_batch_size",
        "enable_activation_checkpointing": "gradient_checkpointing",
    }
    roles = (
        (
            r"eval_dataset|sample_backend|max_new_tokens|save_\w+|trust_remote_code|dist_timeout",
            "outside",
            "",
        ),
        (r"kernel_config|init_config|flash_attn|batching_workers|mp_\w+|cp_mode|dp_size", "speed", "kernel"),
        (r"dist_config\.(?!dcp_path|config_file)\w+", "speed", "sharding"),
        (r"train_dataset|custom_chat_template|batching_strategy", "data", "data"),
        (r"(?:peft|quant)_config\.\w+|model_class", "model", "model"),
    )

    @cached_property
    def defaults(self) -> dict[str, Any]:
        return self.table.commands["v1"]

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        self.shadowed = tuple(name for name in schema(SCHEMA).child_names("") if name not in self.defaults)
        flat = []
        for each in with_overrides(self, found)[0]:
            if each.name in _SECTIONS and isinstance(table := each.value, Table):
                flat += [StatedArgument(f"{each.name}.{key}", table[key], table.where(key)) for key in table]
            elif each.name in _SECTIONS and each.value is not None:
                hidden = Unknown(f"cannot determine what {each.name} holds", each.position)
            else:
                flat.append(each)
        return flat, hidden

    def trainer_default(self, name: str) -> Any:
        return _FIXED.get(name, super().trainer_default(name))

    def read_own(self) -> None:
        draft, subcommand = self.draft, self.launch.script.shown if self.launch else None
        if subcommand in (*KINDS, "train") and self.launch is not None:
            stage = draft.state("subcommand", subcommand.replace("train", "sft"), self.launch.position)
            draft.put("objective.kind", KINDS[stage.value], stage)
            if stage.value == "sft":
                self.mark_masked_prompts(stage)
        method = self.use("peft_config.name")
        draft.put(
            "objective.trained", compute(lambda name: TRAINED.get(name or "full"), method.value), method
        )
        if method.value == "lora":
            self.put_lora("peft_config.r", "peft_config.target_modules", ("all",))
        if self.is_on("quant_config.name"):
            bits = self.use("quant_config.quantization_bit")
            is_four = bits.value is None and self.value("quant_config.name") == "bnb"
            draft.put(
                "objective.base_bits", 4 if is_four else bits.value, bits, self.use("quant_config.name")
            )
        draft.take("parallel.context", self.use("cp_size"))
        if self.value("dist_config.name") == "fsdpturbo":
            draft.take("parallel.expert", self.use("dist_config.ep_size"))
        if self.value("global_batch_size") is not None:
            draft.take("batch.global", self.use("global_batch_size"))

    def finish(self, engine: EngineKind) -> None:
        draft = self.draft
        draft.put("optimizer.no_decay", "none", draft.default("decay groups", "none"), how="one group")
        if self.value("optim_config") is not None:
            self._leave_open("optim_config", *(f"optimizer.{name}" for name in _OF_THE_OPTIMIZER))
        if self.value("lr_scheduler_config") is not None:
            self._leave_open("lr_scheduler_config", "schedule.warmup", "schedule.decay")
        chosen = self.use("dist_config.name")
        if chosen.value in ("fsdp2", "fsdpturbo"):
            reshards, offloads = (
                self.use("dist_config.reshard_after_forward"),
                self.use("dist_config.offload_params"),
            )
            draft.put("sharding.stage", compute(lambda on: 3 if on else 2, reshards.value), reshards, chosen)
            for key in ("offload.optimizer", "offload.parameters"):
                draft.put(key, compute(lambda on: "cpu" if on else "none", offloads.value), offloads)
            if draft.get("precision.dtype") == "bf16":
                draft.put("precision.weights", "master", chosen)
            return
        # Only FSDP reads `bf16`. Elsewhere the model's own dtype or DeepSpeed's config decides.
        self._leave_open("dist_config.name", "precision.dtype", "precision.weights", "precision.gradients")
        if chosen.value is not None:
            self._leave_open("dist_config.name", "sharding.stage", "offload.optimizer", "offload.parameters")
            self._leave_open("dist_config.name", "optimizer.clip_norm")
            self._read_deepspeed()

    def _read_deepspeed(self) -> None:
        draft, named = self.draft, self.setting("dist_config.config_file")
        source = named.position and file_named(
            self.job, self.launch, Word((str(named.value),), named.position)
        )
        config = load_document(source) if source else None
        if config is None or "optimizer" in config or "scheduler" in config:
            keys = (*(f"optimizer.{name}" for name in _OF_THE_OPTIMIZER), "optimizer.lr", "schedule.decay")
            self._leave_open("dist_config.config_file", *keys)
        if config is None:
            return
        named.value = config  # so that two jobs are compared by what the file holds
        zero = config.get("zero_optimization")
        if isinstance(zero, Table):
            draft.put("sharding.stage", zero.get("stage", 0), named)
            if not any(key.startswith(("offload", "cpu_offload")) for key in zero):
                for key in ("offload.optimizer", "offload.parameters"):
                    draft.put(key, "none", named)
        if config.get("gradient_clipping") == "auto":
            draft.put("optimizer.clip_norm", 1.0, named, how='Accelerate fills gradient_clipping: "auto"')

    def _leave_open(self, name: str, *keys: Any) -> None:
        setting = self.setting(name)
        for key in keys:
            self.draft.put(key, Unknown(f"cannot determine it from {name}", setting.position), setting)
