"""ms-swift's `megatron sft`, `megatron pt` and `megatron rlhf`, as the flags that Megatron would need."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from cfgx.base.values import Position, Unknown, first_unknown
from cfgx.schemas.key_types import PlanKey
from cfgx.schemas.keys import schema
from cfgx.syntax.shell import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import Refusal
from cfgx.translator.megatron.arguments import MegatronArguments
from cfgx.translator.megatron.flags import MegatronFlag
from cfgx.translator.megatron.release import LATEST
from cfgx.translator.ms_swift.arguments import MsSwift

# These mean what Megatron's flags of the same name do.
_SAME = """micro_batch_size global_batch_size calculate_per_token_loss train_iters seed
    tensor_model_parallel_size pipeline_model_parallel_size context_parallel_size sequence_parallel
    expert_model_parallel_size expert_tensor_parallel_size pipeline_model_parallel_layout
    num_layers_per_virtual_pipeline_stage num_virtual_stages_per_pipeline_rank
    use_distributed_optimizer use_megatron_fsdp data_parallel_sharding_strategy
    optimizer_cpu_offload optimizer_offload_fraction
    recompute_granularity recompute_method recompute_num_layers
    optimizer lr weight_decay clip_grad adam_beta1 adam_beta2 adam_eps sgd_momentum
    lr_decay_style lr_decay_iters lr_warmup_iters lr_warmup_fraction lr_warmup_init min_lr
    lr_wsd_decay_style lr_wsd_decay_iters bf16 fp16 fp8_format accumulate_allreduce_grads_in_fp32"""
_FLAGS = {name: f"--{name.replace('_', '-')}" for name in _SAME.split()} | {
    "virtual_pipeline_model_parallel_size": "--num-virtual-stages-per-pipeline-rank",
    "main_grads_dtype": "--grad-reduce-in-bf16",
}
# Where one of these is off, Megatron is given no flag. The stated value still decides this key.
_DECIDED_WHEN_OFF: Mapping[str, PlanKey] = {
    "use_distributed_optimizer": "sharding.stage",
    "recompute_granularity": "recompute.mode",
    "calculate_per_token_loss": "batch.loss_mean",
    "bf16": "precision.dtype",
    "fp16": "precision.dtype",
}
EPOCHS = ("num_train_epochs", "max_epochs")


class MegatronSwift(MsSwift):
    name = "ms_swift_megatron"
    shadowed = ("loss_scale",)
    renames: ClassVar[Mapping[str, str]] = {
        "max_length": "seq_length",
        "logging_steps": "log_interval",
        "save_steps": "save_interval",
        "eval_steps": "eval_interval",
        "output_dir": "save",
        "virtual_pipeline_model_parallel_size": "num_virtual_stages_per_pipeline_rank",
    }

    def megatron_arguments(self, loose: list[Word]) -> MegatronArguments:
        """Call it once its own arguments are stated."""
        flags = {name: flag for name in _FLAGS if name in self.defaults and (flag := self._flag(name))}
        for setting in self.own.values():
            setting.schema = self.name  # so that none is taken for Megatron's flag of the same name
        args = MegatronArguments(self.draft, list(flags.values()), loose, LATEST, self.hidden)
        args.states_model = False
        for name, flag in flags.items():
            setting = self.draft.settings[flag.name]
            if name in self.own and name != "main_grads_dtype":
                self.own[name] = setting
            elif name not in self.own:
                setting.stated, setting.position, setting.note = False, None, f"{self.title}'s default"
        return args

    def link_switches(self) -> None:
        """Call it once the Plan's keys are put."""
        self.credit_dtype()
        for name, key in _DECIDED_WHEN_OFF.items():
            if name in self.own and not self.own[name].keys:
                self.draft.link(key, self.use(name))

    def _flag(self, name: str) -> MegatronFlag | None:
        value, position = self.effective(name), self.place(name) or Position("")
        if value is None or value is False:
            return None
        flag = MegatronFlag(self.own[name].name if name in self.own else f"--{name}", position)
        flag.respell(_FLAGS[name])
        if schema("megatron")[_FLAGS[name]].nargs != 0:
            flag.words = [Word((value if isinstance(value, Unknown) else str(value),), position)]
        elif value is not True:
            flag.condition = (
                value if isinstance(value, Unknown) else Unknown(f"{flag.name} is not valid", position)
            )
        return flag

    def effective(self, name: str) -> Any:
        """The value that ms-swift goes on with, after its own derived defaults and overrides."""
        value = self.value(name)
        match name:
            case "lr" if value is None:
                return self.learning_rate()
            case "bf16" | "fp16" if value is None:
                other = self.value("fp16" if name == "bf16" else "bf16")
                default = self.precision_default(name)
                return False if other is True and isinstance(default, Unknown) else default
            case "calculate_per_token_loss" if value is None:
                return compute(lambda kind: kind == "next-token", self.draft.get("objective.kind"))
            case "recompute_granularity" if value == "none":
                return None
            case "use_distributed_optimizer":
                return compute(
                    lambda on, optimizer: on and "muon" not in optimizer, value, self.value("optimizer")
                )
            case "main_grads_dtype":
                inputs = (value, self.value("accumulate_allreduce_grads_in_fp32"))
                return compute(lambda dtype, in_fp32: dtype == "bf16" and not in_fp32, *inputs)
            case "virtual_pipeline_model_parallel_size" if "pipeline_model_parallel_layout" in self.own:
                return None
            case "train_iters" if self.counts_epochs() is not False:
                return first_unknown([self.counts_epochs()])
        return value

    def counts_epochs(self) -> Any:
        """Epochs win over --train_iters, unless the data set is streamed and so has no length."""
        return bool(self.stated(*EPOCHS)) and compute(lambda streams: not streams, self.value("streaming"))

    def refusals(self) -> Iterator[Refusal]:
        from cfgx.translator.megatron.ms_swift_refusals import refusals

        return refusals(self)
