"""TRL: config classes that extend the Trainer's arguments, and a command that launches its scripts."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator
from functools import cached_property
from typing import TYPE_CHECKING, Any

from cfgx.base.values import Position, Unknown
from cfgx.job.launch.front_ends import TRL
from cfgx.schemas.objective import LossKind
from cfgx.syntax.shell.results import Word
from cfgx.translator.arithmetic import compute
from cfgx.translator.front_end import Refusal
from cfgx.translator.huggingface import CONSTRUCTS, stated
from cfgx.translator.huggingface.accelerate import Accelerate, option_key
from cfgx.translator.huggingface.arguments import key_of
from cfgx.translator.huggingface.front_end import TrainerFrontEnd, as_table
from cfgx.translator.huggingface.front_ends import trl_releases
from cfgx.translator.huggingface.own_arguments import read_own_arguments
from cfgx.translator.huggingface.stated import StatedArgument
from cfgx.translator.objective import KIND, TRAINED, kind_named_by
from cfgx.translator.own_code import OwnCode, callee

if TYPE_CHECKING:
    from cfgx.base.files import Source
    from cfgx.job.launch import Launch
    from cfgx.translator.huggingface.job import EngineKind
    from cfgx.translator.reading import Setting

_PRESET = "accelerate_config"
_OF_REWARD_SCRIPTS = ("reward_funcs", "reward_model_name_or_path")
"""TRL's scripts for GRPO and RLOO declare these, and its config classes do not."""
_OF_TORCHRUN = r"nproc_per_node|nnodes|node_rank|master_(?:addr|port)|rdzv_\w+|standalone|max_restarts"


class Trl(TrainerFrontEnd):
    name, title = "trl", "TRL"
    roles = (
        (
            r"log_\w+|num_completions_to_print|wandb_\w+|\w*eval\w*|dataset_test_split|trust_remote_code",
            "outside",
            "logging",
        ),
        (
            r"vllm_(?!importance|guided|structured)\w+|attn_implementation|(?:torch_)?dtype|dataset_num_proc"
            r"|activation_offloading|padding_free|pad_to_multiple_of|precompute_ref_\w+|ds3_gather_for_generation"
            r"|use_liger\w*|cache_implementation|ignore_bias_buffers",
            "speed",
            "",
        ),
        (
            r"datasets?(?:_\w+)?|streaming|test_split_size|shuffle_dataset|chat_template\w*|\w+_token",
            "data",
            "data",
        ),
        (
            r"lora_\w+|use_(?:peft|rslora|dora|bnb\w+)|load_in_\w+|bnb_\w+|model_\w+|disable_dropout",
            "model",
            "model",
        ),
    )

    launcher: Accelerate
    candidates: list[trl_releases.Candidate]
    """The config classes and releases that the job may run on."""

    @cached_property
    def script(self) -> Source | None:
        if self.launch is None:
            return self.job.source if self.job.kind == "python" else None
        return self.job.script(self.launch)

    @property
    def is_stock(self) -> bool:
        """Whether one of TRL's own scripts takes the arguments."""
        return self.launch is not None and (
            self.launch.launcher == self.name or bool(re.search(f"{TRL.entry}$", self.launch.script.shown))
        )

    @property
    def is_users_script(self) -> bool:
        return not self.is_stock

    def own_launch(self, launch: Launch) -> Launch:
        """Under `trl`, `--config_file` is Accelerate's, and must not be taken for the file of arguments."""
        if launch.launcher != self.name:
            return launch
        renamed = [
            word._replace(parts=(f"--{_PRESET}{word.prefix[13:]}", *word.parts[1:]))
            if re.match(r"--config[-_]file\b", word.prefix)
            else word
            for word in launch.arguments
        ]
        return launch._replace(arguments=renamed)

    def read_launcher(self, launcher: Accelerate) -> None:
        self.launcher = launcher

    def gather(
        self, found: list[StatedArgument], hidden: Unknown | None
    ) -> tuple[list[StatedArgument], Unknown | None]:
        commands, text = self._commands(), self.script.text if self.script else ""
        if self.script is not None and self._is_built_in_code(commands):
            if not CONSTRUCTS.search(text):
                found, hidden = (
                    [],
                    Unknown("the script builds a config that cfgx does not read", Position(self.script.path)),
                )
            elif self.launch is not None and re.search(r"\b(?:HfArgument|Trl)Parser\(", text):
                found, hidden, _ = stated.from_python(self.job, self.script, self.launch)
        names = [each.name for each in found if not re.search(rf"(?m)^\s+{re.escape(each.name)}\s*:", text)]
        self.candidates = trl_releases.candidates(
            self.table,
            commands,
            trl_releases.stated_release(self.job),
            names,
            common=self.script is None or "ModelConfig" in text,
        )
        self.defaults = trl_releases.agreed(self.candidates)
        if self.is_stock and not {"grpo", "rloo"}.isdisjoint(commands):
            self.defaults |= dict.fromkeys(_OF_REWARD_SCRIPTS)
        if self.launch is None or self.launch.launcher == self.name:
            found = self._without_launchers_options(found)
        return found, hidden

    def _commands(self) -> list[str]:
        """The config classes that may take the arguments, by the table's names for them."""
        if self.script is not None:
            used = {callee(node) for node in self._code if isinstance(node, ast.Call)}
            used |= {getattr(node, "id", getattr(node, "attr", "")) for node in self._code}
            names = {name.removesuffix("Config").lower() for name in used if name.endswith("Config")}
            return [name for name in self.table.commands if name in names]
        script = posixpath.basename(self.launch.script.shown) if self.launch else ""
        words = re.findall(r"[a-z]+", script.lower())
        return [name for name in self.table.commands if name in words] or list(TRL.subcommands)

    @cached_property
    def _code(self) -> list[ast.AST]:
        return list(OwnCode(self.script).nodes) if self.script else []

    def _is_built_in_code(self, commands: list[str]) -> bool:
        called = {callee(node).lower() for node in self._code if isinstance(node, ast.Call)}
        return any(f"{command}config" in called for command in commands)

    def _without_launchers_options(self, found: list[StatedArgument]) -> list[StatedArgument]:
        """`trl` hands the arguments that are not its own to its launcher, from the file too."""
        torchruns = [each for each in found if self.launch and re.fullmatch(_OF_TORCHRUN, each.name)]
        if any(each.name == "nproc_per_node" for each in torchruns):
            for each in torchruns:
                self.draft.mark(
                    self.draft.state(each.spelling, each.value, each.position), "outside", topic="launch"
                )
            return [each for each in found if each not in torchruns]
        theirs = {
            each.name: each
            for each in found
            if each.name == _PRESET
            or (
                self.launch is not None
                and key_of(each.name) is None
                and each.name not in self.defaults
                and option_key(each.name)
            )
        }
        options = {name: _word(each) for name, each in theirs.items()}
        config = options.pop(_PRESET, None)
        preset = self.table.presets[_PRESET].get(config.shown) if config else None
        if config is not None:
            named = self.draft.state(theirs[_PRESET].spelling, config.value, config.position)
            self.draft.mark(named, "default", "each of its keys is listed separately")
        if config is not None and preset is not None:
            self.launcher.read_table(as_table(preset, config.position))
        elif config is not None:
            options["config_file"] = config
        if self.launch is not None:
            self.launcher.read_launch(self.job, self.launch._replace(options=options))
        return [each for each in found if each.name not in theirs]

    def state(self, name: str, spelling: str, value: Any, position: Position | None) -> Setting:
        if name == "env" and isinstance(value, dict):
            setting = self.draft.state(spelling, value, position)
            self.draft.mark(setting, "outside", topic="environment")
        elif not self.is_stock and (name not in self.defaults or self.args.program.declares(name)):
            self.args.account_for(self.args.foreign[name])
            setting = self.draft.settings[spelling]
            if name == self.model_argument:
                self.own[name] = setting
        else:
            setting = super().state(name, spelling, value, position)
        return setting

    def default(self, name: str) -> Any:
        if self.hidden is None and self.args.program.declares(name):
            return Unknown(f"the train script has its own default for {name}")
        return super().default(name)

    def trainer_default(self, name: str) -> Any:
        if name in self.args.program.defaults:
            return NotImplemented
        value = self.defaults.get(name, NotImplemented)
        if name != "bf16" or value in (NotImplemented, False):
            return value
        # An older release leaves it to the launcher, so a launcher that says bf16 settles it.
        if self.launcher.value("mixed_precision") == "bf16" and "deepspeed" not in self.args.stated:
            value = True
        fp16 = self.args.value("fp16")
        return False if fp16 is True else compute(lambda on, _: on, value, fp16)

    def steps_in_epoch(self, samples: int, batch: int) -> Unknown | None:
        return Unknown("packing joins the samples") if self.value("packing") not in (None, False) else None

    def read_own(self) -> None:
        draft = self.draft
        self._read_sequence()
        read_own_arguments(self.args, but=[name for name, each in self.own.items() if not each.is_own])
        if "use_peft" in self.defaults and not draft.has(TRAINED) and self.hidden is None:
            self._read_adapters()
        kinds = {_kind_of(each.command) for each in self.candidates}
        if len(kinds) == 1 and (kind := kinds.pop()) and (self.script is None or kind != "next-token"):
            commands = sorted({each.command for each in self.candidates})
            position = self.launch.position if self.launch else Position(self.job.source.path)
            trainer = draft.state("TRL's trainer", " or ".join(commands), position)
            draft.put(KIND, kind, trainer)
            if kind != "next-token":  # DPO and KTO are both of one kind
                draft.mark(trainer, "training", "its loss is not carried over", topic="loss")
            if kind in ("preference", "reward"):
                draft.put("batch.loss_mean", "micro-batch", how="the loss is a mean over each micro-batch")

    def _read_adapters(self) -> None:
        text = self.script.text if self.script else "get_peft_config("
        if not self.is_on("use_peft") and ("get_peft_config(" not in text or "LoraConfig(" in text):
            return  # the script's code decides
        trained = compute(lambda on: "adapters" if on else "all", self.value("use_peft"))
        if self.draft.put(TRAINED, trained, self.use("use_peft")) == "all":
            self.ignore("no adapter is enabled", r"lora_\w+|use_(?:rslora|dora)")
        elif "LoraConfig(" not in text:
            self.put_lora("lora_r", "lora_target_modules")
            for bits in (4, 8):
                if self.is_on(f"load_in_{bits}bit"):
                    self.draft.put("objective.base_bits", bits, self.use(f"load_in_{bits}bit"))

    def _read_sequence(self) -> None:
        names = [name for name in ("max_seq_length", "max_length") if name in self.defaults]
        name = next((name for name in names if name in self.own), names[-1] if names else None)
        if name is None or self.draft.has("model.sequence"):
            return
        if any(
            isinstance(node, ast.Attribute) and node.attr == name and isinstance(node.ctx, ast.Store)
            for node in self._code
        ):
            self.draft.put(
                "model.sequence", Unknown(f"the train script assigns {name} itself"), self.setting(name)
            )
        elif isinstance(self.value(name), int) or name in self.own:
            self.draft.take("model.sequence", self.use(name))

    def finish(self, engine: EngineKind) -> None:
        if self.launch is None and self.script is None and engine == "ddp" and not self.launcher.is_used:
            reason = "a TRL recipe leaves the sharding to Accelerate's config; give the launch script"
            self.draft.put("sharding.stage", Unknown(reason, Position(self.job.source.path)))

    def refusals(self) -> Iterator[Refusal]:
        from cfgx.translator.huggingface.front_ends.trl_refusals import refusals

        return refusals(self)


def _kind_of(command: str) -> LossKind | None:
    return "preference" if command in ("onlinedpo", "nashmd", "xpo") else kind_named_by(command)


def _word(each: StatedArgument) -> Word:
    position = each.position or Position("")
    if each.words is not None:
        return each.words[0] if each.words else Word((), position)
    return Word((each.value if isinstance(each.value, Unknown) else str(each.value),), position)


FRONT_END = Trl
