"""The real TrainingArguments of a job, from its own flags and files."""

from __future__ import annotations

import copy
import dataclasses
import json
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import transformers
from transformers import HfArgumentParser, TrainingArguments

from .. import generated, trainee, verdict
from ..clients import is_unknown
from ..ds_engine import settings
from ..protocol import DEFAULT_HORIZON, STAND_IN_OPTIMIZER, CannotRun, Miniature
from . import launching

if TYPE_CHECKING:
    from cfgx.translator.huggingface.driver_input import TrainerInput

# Nothing is saved, sent or compiled, and the samples come in order.
_QUIET = {
    "report_to": "none",
    "save_strategy": "no",
    "logging_strategy": "no",
    "disable_tqdm": True,
    "remove_unused_columns": False,
    "train_sampling_strategy": "sequential",
    "dataloader_pin_memory": False,
}
_NOT_RUN = (
    "dataloader_",
    "torch_compile",
    "tf32",
    "use_liger",
    "liger_",
    "ddp_backend",
    "full_determinism",
    "label_names",
    "auto_find_batch_size",
    "parallelism_config",
    "torch_empty_cache_steps",
)
_KEPT_OF_FSDP = ("reshard_after_forward", "cpu_offload", "activation_checkpointing", "auto_wrap_policy")
_OF_ANY_LENGTH = ("constant", "constant_with_warmup", "inverse_sqrt")
_NEAREST = {"hybrid_shard": "full_shard", "hybrid_shard_zero2": "shard_grad_op"}


class TrainerSetup:
    """A job's arguments and configs, made runnable on this machine."""

    def __init__(self, native: TrainerInput) -> None:
        self.native = native
        self.folder = Path(tempfile.mkdtemp(dir=os.environ.get("CFGX_RUN_FOLDER")))
        entry = native.get("entry")
        self.entry = generated.load(entry) if entry else None
        self.trainer_class = self.entry.Trainer if self.entry else transformers.Trainer
        if self.entry and not trainee.current().is_own:
            generated.override(self.entry, ADDITIONS={})
        self.fields = self._parse(native)
        self.original: settings.Config | None = native.get("deepspeed")
        self.config = None if self.original is None else settings.runnable(self.original)
        self.unknown: list[str] = [*native.get("unknown", ()), *verdict.unknown]
        self.unknown += settings.unknown_sections(self.original or {})
        self.shared_ranks: int = native.get("shared_ranks", 1)
        self._drop_tensor_parallelism()
        self.steps: int | None = self.fields["max_steps"] if self.fields["max_steps"] > 0 else None
        if self.steps is None:
            self._assume_length()
        if self.fields["fsdp"]:
            self._use_fsdp2()

    def model(self) -> Any:
        """A new model, as a train script gets it that entry.py starts."""
        model = trainee.current().model()
        if self.entry and hasattr(self.entry, "scale_new_weights"):
            self.entry.scale_new_weights(model)
        if self.fields["fsdp"] and self.native.get("fsdp_version") != 2 and hasattr(model, "cls"):
            raise CannotRun("its FSDP1 needs a GPU, and FSDP2 cannot stand in for it on a BERT")
        return model

    @staticmethod
    def _parse(native: TrainerInput) -> dict[str, Any]:
        defaults = HfArgumentParser(TrainingArguments).parse_args(native["flags"])
        names = {field.name for field in dataclasses.fields(TrainingArguments) if field.init}
        fields = {name: value for name, value in vars(defaults).items() if name in names}
        stated = copy.deepcopy(native["fields"])
        if open_names := [name for name, value in stated.items() if is_unknown(value)]:
            raise CannotRun(f"{open_names[0]} is not known")
        return {
            name: value for name, value in (fields | stated).items() if not name.startswith(_NOT_RUN)
        } | _QUIET

    def _drop_tensor_parallelism(self) -> None:
        config = self.config or {}
        size = settings.section(config, "tensor_parallel").get("autotp_size") or 1
        config.pop("tensor_parallel", None)
        if size > 1:
            verdict.gap("AutoTP was not run under the Trainer; each replica had one rank")
            config.pop(settings.GLOBAL, None)
            self.shared_ranks *= size

    def _assume_length(self) -> None:
        """The job counts epochs. Its schedule is known only where it does not depend on the run's length."""
        fields, section = self.fields, settings.section(self.config or {}, "scheduler")
        total = settings.section(section, "params").get("total_num_steps")
        fields["max_steps"] = total if isinstance(total, int) else DEFAULT_HORIZON
        by_share = 0 < fields["warmup_steps"] < 1 and (section or fields["lr_scheduler_type"] != "constant")
        by_length = total == "auto" if section else fields["lr_scheduler_type"] not in _OF_ANY_LENGTH
        own = self.trainer_class.create_scheduler is not transformers.Trainer.create_scheduler
        if (by_share or by_length) and not own and not isinstance(total, int):
            self.unknown.append("schedule")
            verdict.gap("its data decides the number of steps; give --set run.steps=N to check the schedule")

    def _use_fsdp2(self) -> None:
        """The job's wrapping may name classes that the small model lacks, and FSDP1 runs only on a GPU."""
        fields = self.fields
        stated = {key.removeprefix("fsdp_"): value for key, value in (fields["fsdp_config"] or {}).items()}
        config = fields["fsdp_config"] = {key: stated[key] for key in _KEPT_OF_FSDP if key in stated}
        if config.get("auto_wrap_policy") == "SIZE_BASED_WRAP":
            del config["auto_wrap_policy"]
        if self.native.get("fsdp_version") == 2:
            return
        verdict.note("its FSDP1 ran as FSDP2, with the nearest strategy")
        options = [] if fields["fsdp"] is True else fields["fsdp"]
        options = options.split() if isinstance(options, str) else list(options)
        if isinstance(config.get("reshard_after_forward"), str):
            options.append(config.pop("reshard_after_forward").lower())
        fields["fsdp"] = (
            None if "no_shard" in options else [_NEAREST.get(o, o) for o in reversed(options)] or True
        )
        if str(stated.get("use_orig_params")).lower() == "false":
            verdict.gap("FSDP1's flat parameters, which are all decayed, were not run")

    def stand_in(self, optimizer: bool, schedule: bool) -> None:
        config = self.config or {}
        if optimizer:
            beta1, beta2 = STAND_IN_OPTIMIZER["betas"]
            self.fields |= {
                "optim": "adamw_torch",
                "optim_args": None,
                "adam_beta1": beta1,
                "adam_beta2": beta2,
            }
            self.fields |= {
                "learning_rate": STAND_IN_OPTIMIZER["lr"],
                "adam_epsilon": STAND_IN_OPTIMIZER["eps"],
            }
            self.fields["weight_decay"] = STAND_IN_OPTIMIZER["weight_decay"]
            config.pop("optimizer", None)
        if optimizer or schedule:
            self.fields |= {"lr_scheduler_type": "constant", "lr_scheduler_kwargs": None}
            config.pop("scheduler", None)
            plain = {"create_scheduler": transformers.Trainer.create_scheduler}
            self.trainer_class = type("Trainer", (self.trainer_class,), plain)

    def arguments(self, mini: Miniature | None) -> Any:
        """Call it once, with the process group's variables set."""
        fields, path = self.fields, str(self.folder / "ds_config.json")
        self.stand_in("optimizer" in self.unknown, "schedule" in self.unknown)
        if mini is not None:
            self.stand_in(mini.stand_in_optimizer, mini.stand_in_schedule)
            self._shrink(mini)
        if self.config is not None:
            Path(path).write_text(json.dumps(self.config))
        by_launcher = self.config is not None and self.native.get("deepspeed_from_launcher")
        if launcher := self.native.get("accelerate"):
            launching.set_environment(launcher, path if by_launcher else None, self.folder)
            if mini is not None:
                launching.shrink(mini)
        fields["deepspeed"] = path if self.config is not None and not by_launcher else None
        args = TrainingArguments(**fields | {"output_dir": str(self.folder)})
        if args.deepspeed_plugin is not None and self.config is None:
            self._fit_generated_config(args.deepspeed_plugin.deepspeed_config, mini)
        return args

    def _shrink(self, mini: Miniature) -> None:
        self.fields |= {
            "per_device_train_batch_size": mini.micro,
            "gradient_accumulation_steps": mini.accumulation,
        }
        options = self.fields.get("accelerator_config") or {}
        if options.get("split_batches"):
            self.fields["per_device_train_batch_size"] *= mini.world
        self.fields["accelerator_config"] = {"split_batches": bool(options.get("split_batches"))}
        if mini.dtype == "fp32":
            self.fields |= dict.fromkeys(("fp16", "bf16", "fp16_full_eval", "bf16_full_eval"), False)
        if self.config is not None:
            had_fp16 = "fp16" in self.config
            settings.shrink(self.config, mini)
            if mini.dtype == "fp16" and not had_fp16:
                self.config["fp16"]["enabled"] = "auto"
            self._avoid_defect(self.config, mini)

    def _fit_generated_config(self, config: settings.Config, mini: Miniature | None) -> None:
        """Accelerate made it from the launcher's options, with buffers for a real model."""
        self.original = copy.deepcopy(config)
        config.update(settings.runnable(config))
        if mini is not None:
            if mini.dtype == "fp16":
                settings.shrink(config, mini)
            self._avoid_defect(config, mini)

    @staticmethod
    def _avoid_defect(config: settings.Config, mini: Miniature) -> None:
        if defect := settings.stage_0_defect(config, mini):
            verdict.gap(f"at ZeRO stage 0 DeepSpeed {defect}; the {mini.dtype} run used stage 1 instead")
            settings.use_stage_1(config)
