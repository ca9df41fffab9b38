"""ms-swift's `swift sft`, `swift pt` and `swift rlhf`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from cfgx.base.files import Source
from cfgx.base.values import Table, Unknown
from cfgx.syntax.shell import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface.front_end import TrainerFrontEnd, as_table
from cfgx.translator.huggingface.launches import argument_file, file_named
from cfgx.translator.huggingface.stated import StatedArgument, load_document
from cfgx.translator.ms_swift.arguments import MsSwift
from cfgx.translator.ms_swift.objective import read_loss, read_trained

if TYPE_CHECKING:
    from cfgx.translator.huggingface.job import EngineKind
    from cfgx.translator.reading import Setting

_USUAL_BATCH = 16
_ADAM_PLUGINS = (None, "default", "lorap", "multimodal")


class Swift(MsSwift, TrainerFrontEnd):
    name = "ms_swift"
    newest_trainer = "5.16.1"
    model_argument = "model"
    sequence_argument = "max_length"

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        for each in found:
            if each.spelling == "ENV":
                self.state_variables(each.value, each.position)
        found = [each for each in found if each.spelling != "ENV" and each.value is not None]
        named = argument_file(self.job, self.launch) if self.launch else None
        if named and self.launch and named[0] is not self.launch.arguments[0]:
            found.sort(key=lambda each: each.words is None)  # the file of --config wins over the flags
        self.identify((each.spelling, each.position) for each in found)
        latest: dict[str, StatedArgument] = {}
        for each in map(self._resolved, found):
            if (earlier := latest.get(each.name)) and earlier.spelling != each.spelling:
                setting = self.draft.state(earlier.spelling, earlier.value, earlier.position)
                self.draft.mark(setting, "inert", f"{each.spelling} overrides it")
            latest[each.name] = each
        if "fsdp" in latest:
            latest |= self._fsdp(latest["fsdp"])
        return list(latest.values()), self.hidden if hidden is None else hidden

    def _resolved(self, each: StatedArgument) -> StatedArgument:
        name, value = self.resolve(each.spelling, each.value)
        self.is_open |= any(
            isinstance(word.parts[0], Unknown) for word in (each.words or ())[1:] if word.parts
        )
        return each._replace(field=name, value=value, words=each.words if value is each.value else None)

    def _fsdp(self, switch: StatedArgument) -> dict[str, StatedArgument]:
        """`--fsdp` names a preset or a file, which gives both of the Trainer's arguments."""
        text, config = switch.value, None
        if preset := self.table.presets["fsdp"].get(text) if isinstance(text, str) else None:
            config = as_table(preset, switch.position)
        elif isinstance(text, Table):
            config = text
        elif isinstance(text, str) and switch.position and text.lstrip().startswith("{"):
            config = load_document(Source(switch.position.path, text))
        elif isinstance(text, str) and switch.position and text.endswith(".json"):
            source = file_named(self.job, self.launch, Word((text,), switch.position))
            if source is None:
                unknown = Unknown(f"the file {text} of {switch.spelling} is not found", switch.position)
                return {"fsdp": switch._replace(value=unknown)}
            config = load_document(source)
        if config is None:  # before 3.12 it is the Trainer's own argument
            return {}
        section = config.get("fsdp_config", Table(switch.position))
        return {
            "fsdp": switch._replace(value=config.get("fsdp", "full_shard auto_wrap"), words=None),
            "fsdp_config": StatedArgument(
                f"{switch.spelling} (config)", section, switch.position, None, "fsdp_config"
            ),
        }

    def stated(self, *names: str) -> list[Setting]:
        settings = self.args.settings | self.own
        return [settings[name] for name in names if name in settings]

    def trainer_default(self, name: str) -> Any:
        if name in ("bf16", "fp16"):
            return self.precision_default(name)
        if name == "learning_rate":
            return self.learning_rate()
        if name == "gradient_accumulation_steps":
            return self._accumulation()
        return super().trainer_default(name)

    def _accumulation(self) -> Any:
        method, world = self.value("rlhf_type"), self.draft.get("parallel.world")
        if method == "grpo":
            return 1
        if world is None:
            return Unknown("ms-swift derives the gradient accumulation from the number of GPUs")
        micro = self.args.value("per_device_train_batch_size")
        return compute(lambda size, ranks, _: math.ceil(_USUAL_BATCH / size / ranks), micro, world, method)

    def read_own(self) -> None:
        read_loss(self)
        read_trained(self, self.tuner(), ("adapters",))
        if "sequence_parallel_size" in self.own:
            self.draft.take("parallel.context", self.use("sequence_parallel_size"))
        if "deepspeed_autotp_size" in self.own and self.args.is_set("deepspeed"):
            self.draft.take("parallel.tensor", self.use("deepspeed_autotp_size"))
        self.ignore(
            "DeepSpeed is off", "" if self.args.is_set("deepspeed") else "deepspeed_autotp_size|zero_hpz.*"
        )

    def finish(self, engine: EngineKind) -> None:
        draft, dtype = self.draft, self.model_dtype()
        self.mark_negatives()
        if draft.plan.precision.dtype != "fp32":
            self.credit_dtype()
        # It gives fp16 weights and adapters an fp32 copy, but updates a bf16 model as it is.
        if engine == "ddp" and draft.plan.precision.dtype == "bf16" and self.tuner() == "full":
            weights = compute(lambda loaded: "half" if loaded == "bfloat16" else "autocast", dtype)
            draft.put("precision.weights", weights, *self.stated("torch_dtype"), how="as the model is loaded")
        plugin = "galore" if self.is_on("use_galore") else self.value("optimizer")
        if plugin not in _ADAM_PLUGINS and self.hidden is None:
            draft.put("optimizer.name", plugin, *self.stated("optimizer", "use_galore"))

    def refusals(self) -> Iterator[Refusal]:
        from cfgx.translator.huggingface.front_ends.ms_swift_refusals import refusals

        return refusals(self)


FRONT_END = Swift
